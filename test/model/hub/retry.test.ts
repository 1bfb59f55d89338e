import { setTimeout as sleep } from "node:timers/promises";
import { beforeEach, expect, test, vi } from "vitest";
import { MAX_TRIES, RateLimitError, requestedPauseMs, retry, TransientError } from "../../../src/model/hub/retry.js";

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
  await expect(retry(attempt, 10, { progress: () => attempt.mock.calls.length })).rejects.toThrow("dropped");
  expect(attempt).toHaveBeenCalledTimes(MAX_TRIES);
});

test.each([
  [{ ratelimit: '"resolvers";r=0;t=55' }, 56_000],
  [{ ratelimit: '"api";r=7;t=200, "resolvers"; r=0; t=8', "retry-after": "3" }, 9000],
  [{ ratelimit: '"resolvers";r=2997;t=213' }, 0],
  [{ "retry-after": "3" }, 3000],
])("the headers %j ask for %i ms", (headers, ms) => {
  expect(requestedPauseMs(new Headers(headers))).toBe(ms);
});

test.each([
  [301_000, [301_000, 301_000]],
  [1e9, []],
])("a rate limit of %i ms is waited out and told of, within a bound", async (ms, expected) => {
  const onRateLimit = vi.fn();
  await expect(retry(() => Promise.reject(new RateLimitError("429", ms)), 10, { onRateLimit })).rejects.toThrow("429");
  expect(pauses()).toEqual(expected);
  expect(onRateLimit.mock.calls.flat()).toEqual(expected);
});
