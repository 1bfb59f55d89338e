import { afterEach, expect, test, vi } from "vitest";
import { createProgressDisplay } from "../../src/telemetry/progress-display.js";

afterEach(() => vi.restoreAllMocks());

test.each([10, 55, 200])("a task of %i characters leaves the amount on a terminal's line", (length) => {
  const write = vi.fn();
  vi.spyOn(process, "stderr", "get").mockReturnValue({ isTTY: true, columns: 80, write });
  createProgressDisplay()({ task: "x".repeat(length), done: 5e8, total: 1e9 });
  const line = write.mock.calls[0][0].replace("\r\x1b[2K", "");
  expect(line).toMatch(/^x{10}.* 50% of 1000 MB$/);
  expect(line.length).toBeLessThan(80);
});
