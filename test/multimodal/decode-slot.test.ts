import { describe, expect, it } from "vitest";
import { Code } from "../../src/common/stator-error.js";
import { MAX_RUNNING, MAX_WAITING, withDecodeSlot } from "../../src/multimodal/decode-slot.js";
import { LIMITS, NEVER } from "./ffmpeg/limits.js";

describe("withDecodeSlot", () => {
  it("runs a few at once, queues a bounded number in order, and lets a waiter leave", async () => {
    let open = () => {};
    const gate = new Promise<void>((resolve) => {
      open = resolve;
    });
    const started: number[] = [];
    const enter = (id: number, signal = NEVER) =>
      withDecodeSlot("video", LIMITS, signal, async () => {
        started.push(id);
        await gate;
        throw new Error("failed work frees its slot too");
      }).catch((error) => error);

    const ids = Array.from({ length: MAX_RUNNING + MAX_WAITING - 1 }, (_, id) => id);
    const jobs = ids.map((id) => enter(id, new AbortController().signal));
    const impatient = new AbortController();
    const left = enter(-1, impatient.signal);
    expect(await enter(-2)).toMatchObject({ code: Code.ResourceExhausted });
    impatient.abort(new Error("cancelled"));
    expect(await left).toBe(impatient.signal.reason);
    expect(started).toHaveLength(MAX_RUNNING);

    open();
    await Promise.all(jobs);
    expect(started).toEqual(ids);
  });
});
