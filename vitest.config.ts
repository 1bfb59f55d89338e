import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: ["test/support/global-setup.ts"],
    setupFiles: ["test/support/seed-properties.ts"],
    // The first test to need real weights downloads and converts them.
    testTimeout: 120_000,
    hookTimeout: 300_000,
    expect: { requireAssertions: true, poll: { timeout: 30_000, interval: 25 } },
    maxWorkers: 2,
  },
});
