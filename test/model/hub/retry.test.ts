import { setTimeout as sleep } from "node:timers/promises";
import { beforeEach, expect, test, vi } from "vitest";
import { MAX_TRIES, retry, TransientError } from "../../../src/model/hub/retry.js";

vi.mock("node:timers/promises", () => ({ setTimeout: vi.fn() }));

beforeEach(() => {
  vi.mocked(sleep).mockClear();
});

const pauses = (): unknown[] => vi.mocked(sleep).mock.calls.map(([ms]) => ms);

test.each([
  [0, [10, 20, 40]],
  [25, [25, 25, 40]],
  [1e9, [60_000, 60_000, 60_000]],
])("pauses double, within reason, when the server asks for %i ms", async (retryAfterMs, expected) => {
  await expect(retry(() => Promise.reject(new TransientError("busy", retryAfterMs)), 10)).rejects.toThrow("busy");
  expect(pauses()).toEqual(expected);
});

test("other errors are not retried", async () => {
  await expect(retry(() => Promise.reject(new Error("disk full")), 10)).rejects.toThrow("disk full");
  expect(pauses()).toEqual([]);
});

test("progress earns more tries, up to a limit", async () => {
  const attempt = vi.fn(() => Promise.reject(new TransientError("dropped")));
  await expect(retry(attempt, 10, () => attempt.mock.calls.length)).rejects.toThrow("dropped");
  expect(attempt).toHaveBeenCalledTimes(MAX_TRIES);
});
