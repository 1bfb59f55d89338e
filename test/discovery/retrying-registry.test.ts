import { expect, onTestFinished, test, vi } from "vitest";
import { RetryingRegistry } from "../../src/discovery/retrying-registry.js";
import { instanceIn } from "./support/instances.js";

test("a lasting outage is warned of at once and then each minute, and its end is logged", async () => {
  let now = performance.now();
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  let attempts = 0;
  const server = {
    name: "the registry",
    async hold(_, onListed) {
      now += 31_000;
      if (++attempts <= 4) throw new Error("connection refused");
      onListed();
    },
  };
  const levels = [];
  const logger = Object.fromEntries(["debug", "info", "warn"].map((level) => [level, () => levels.push(level)]));

  await new RetryingRegistry([server], logger).register(instanceIn("space", "a")).listed;

  expect(levels).toEqual(["warn", "debug", "warn", "debug", "info"]);
});
