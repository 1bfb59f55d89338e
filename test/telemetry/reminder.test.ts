import { expect, onTestFinished, test, vi } from "vitest";
import { Reminder } from "../../src/telemetry/reminder.js";

test("a lasting fault is due once a minute, and a new one at once", () => {
  const clock = vi.spyOn(performance, "now");
  onTestFinished(() => clock.mockRestore());
  const reminder = new Reminder();
  const isDueAt = (seconds, fault) => {
    clock.mockReturnValue(1000 * seconds);
    return reminder.isDue(fault);
  };
  expect([isDueAt(1, "a"), isDueAt(2, "b"), isDueAt(59, "a"), isDueAt(62, "a")]).toEqual([true, true, false, true]);
});
