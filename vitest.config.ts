import { defineConfig } from "vitest/config";

/** These replace modules, or the timer that all responses share, so each needs a process of its own. */
const MOCKING = [
  "test/api/keep-alive.test.ts",
  "test/http/uploads.test.ts",
  "test/model/hub/{retry,repo-cache}.test.ts",
  "test/engine/onnx/runtime.test.ts",
  "test/engine/outside/vllm/vllm.test.ts",
];

/** These are slow, or drive other people's programs: `npm run test:integration`. */
const INTEGRATION = ["test/**/*.integration.test.ts"];

/** These hold today's build to the released ones: `npm run test:release`. */
const RELEASE = ["test/release/*.test.ts"];

const shared = {
  setupFiles: ["test/support/seed-properties.ts"],
  // The first test to need real weights downloads and converts them.
  testTimeout: 120_000,
  hookTimeout: 300_000,
  expect: { requireAssertions: true, poll: { timeout: 30_000, interval: 25 } },
};

export default defineConfig({
  test: {
    globalSetup: ["test/support/global-setup.ts"],
    maxWorkers: 2,
    projects: [
      // Loading the modules and the tokenizer anew for each file would take longer than most tests do.
      {
        test: {
          ...shared,
          name: "core",
          include: ["test/**/*.test.ts"],
          exclude: [...MOCKING, ...INTEGRATION, ...RELEASE],
          isolate: false,
        },
      },
      { test: { ...shared, name: "mocking", include: MOCKING } },
      { test: { ...shared, name: "integration", include: INTEGRATION, isolate: false } },
      {
        test: {
          ...shared,
          name: "release",
          include: RELEASE,
          globalSetup: ["test/release/support/build-releases.ts"],
          setupFiles: ["test/release/support/matchers.ts"],
        },
      },
    ],
  },
});
