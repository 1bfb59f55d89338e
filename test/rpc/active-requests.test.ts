import { expect, test } from "vitest";
import { Code } from "../../src/common/stator-error.js";
import { ActiveRequests } from "../../src/rpc/active-requests.js";

/** Opens requests until one is refused. */
function fill(requests, claimantOf, places = 1, bytes = 0) {
  const opened = [];
  for (;;) {
    const request = requests.open(claimantOf());
    try {
      request.take(places, bytes);
      opened.push(request);
    } catch (error) {
      request.end();
      return { opened, error };
    }
  }
}

test("a connection gets nine tenths of the places, and its key's other connections half of the rest", () => {
  const requests = new ActiveRequests("the gateway", 1000);
  const [connection, key] = [{}, {}];
  const first = fill(requests, () => ({ connection, key }));
  expect([first.opened.length, first.error.code]).toEqual([900, Code.ResourceExhausted]);
  expect(first.error.message).toMatch(/limit of 1000 requests, but for 100 .* others than this connection/);
  expect(fill(requests, () => ({ connection: {}, key })).opened).toHaveLength(50);
  expect(fill(requests, () => ({ connection: {}, key: {} })).opened).toHaveLength(50);
  for (const request of first.opened) request.end();
  expect(requests.size).toBe(100);
  expect(fill(requests, () => ({ connection })).opened).toHaveLength(810);
});

test("memory is shared in the same way, and a request that could never fit is bad input", () => {
  const requests = new ActiveRequests("the gateway", 1000, 10_000);
  const connection = {};
  const { opened, error } = fill(requests, () => ({ connection }), 1, 1000);
  expect([opened.length, error.message]).toEqual([9, expect.stringContaining("limit of 10000 bytes")]);
  expect(fill(requests, () => ({}), 1, 9500).error).toMatchObject({
    code: Code.InvalidArgument,
    message: expect.stringMatching(/at most 9000 bytes .*, got 9500/),
  });
});

test("an upload takes no place, but a drain waits for it", async () => {
  const requests = new ActiveRequests("the gateway", 1);
  const upload = requests.open({});
  requests.begin().end();
  const drained = requests.drain(60_000);
  upload.take(1, 0);
  expect(requests.size).toBe(1);
  upload.end();
  await drained;
  expect([upload.signal.aborted, requests.size]).toEqual([false, 0]);
});
