import { create } from "@bufbuild/protobuf";
import fc from "fast-check";
import { afterEach, beforeEach, expect, test } from "vitest";
import { Code, StatorError } from "../../../src/common/stator-error.js";
import { ModelInput, ModelKind } from "../../../src/gen/stator/v1/model_card_pb.js";
import { TranscribeRequestSchema, TranscribeService } from "../../../src/gen/stator/v1/transcribe_pb.js";
import { bind } from "../../../src/rpc/service-binding.js";
import { useAwakeClock } from "../../support/awake-clock.js";
import { counting, MemoryMesh } from "../../support/memory-mesh.js";

let mesh: MemoryMesh;
let clock: ReturnType<typeof useAwakeClock>;
beforeEach(() => {
  clock = useAwakeClock();
  mesh = new MemoryMesh();
});
afterEach(() => mesh.close());

const CARD = { name: "ears", input: ModelInput.TEXT, tokenizer: undefined, kinds: [ModelKind.TRANSCRIPTION] };
const forEver = () => new Promise(() => {});

/** Hears each byte of a file as a second, whose text is its value. `behave` may wait or throw before each. */
async function addWorker(behave = (_second: number, _worker): unknown => undefined, card = {}) {
  const heard: number[] = [];
  let window: unknown;
  async function* transcribe({ audio, afterMs, requestId }) {
    // As on a real worker, a probe waits behind the window that is being heard.
    if (requestId === "probe") return void (await window);
    for (let second = afterMs / 1000; second < audio.length; second++) {
      window = behave(second, worker);
      await window;
      heard.push(second);
      yield { text: String(audio[second]), startMs: 1000 * second, endMs: 1000 * (second + 1), tokenIds: [1, 2] };
      await new Promise(setImmediate);
    }
  }
  const services = [bind(TranscribeService, { transcribe })];
  const worker = await mesh.worker(counting(), { ...CARD, ...card }, { services });
  return { ...worker, heard };
}

async function transcribe({ gateway }, fields, signal = new AbortController().signal) {
  const request = create(TranscribeRequestSchema, { audio: Uint8Array.of(5, 6, 7, 8), ...fields });
  const segments = [];
  const read = async () => {
    for await (const segment of gateway.transcribe(request, { signal, traceparent: "" })) segments.push(segment);
  };
  await clock.until(read());
  return segments;
}

test("no segment is lost or repeated, wherever workers die, fail or leave", async () => {
  const fault = fc.record({ at: fc.nat(5), how: fc.constantFrom("killed", "failing", "draining", "full") });
  const audios = fc.uint8Array({ minLength: 1, maxLength: 6 });
  const property = fc.asyncProperty(audios, fc.array(fault, { maxLength: 3 }), async (audio, faults) => {
    mesh.close();
    mesh = new MemoryMesh();
    const codes = { failing: Code.Internal, draining: Code.Unavailable, full: Code.ResourceExhausted };
    for (const [index, { at, how }] of faults.entries()) {
      const misbehave = (second, worker) => {
        if (second < at) return;
        if (how !== "killed") throw new StatorError(codes[how], how);
        worker.kill();
        return forEver();
      };
      await addWorker(misbehave, { fingerprint: String(index % 2) });
    }
    await addWorker();
    const open = await mesh.gateway();
    expect((await transcribe(open, { audio })).map(({ text }) => Number(text))).toEqual([...audio]);
    expect(open.bookings()).toBe(0);
  });
  await fc.assert(property, { numRuns: 40 });
});

test("a recording leaves a worker that hangs, goes on after its last segment, and has a record", async () => {
  const hanging = await addWorker((second) => second === 2 && forEver());
  const other = await addWorker();
  const open = await mesh.gateway();
  const segments = await transcribe(open, { workerId: hanging.id });
  expect(segments.map(({ route }) => route?.workerId)).toEqual([hanging.id, undefined, other.id, undefined]);
  expect(other.heard).toEqual([2, 3]);
  const { monitor } = open.gateway;
  expect(monitor.recent).toMatchObject([{ model: "ears", outcome: "ok", audioMs: 4000, outputTokens: 8 }]);
  expect(monitor.statsOf("ears")).toMatchObject({ audioSeconds: 4, failovers: 1, losses: 1 });
});

test("a window that is only slow stays where it is", async () => {
  const slow = await addWorker(() => new Promise((resolve) => setTimeout(resolve, 45_000)));
  await addWorker();
  await transcribe(await mesh.gateway(), { workerId: slow.id });
  expect(slow.heard).toEqual([0, 1, 2, 3]);
});

test("a client that leaves ends the worker's call", async () => {
  const client = new AbortController();
  const left = new StatorError(Code.Canceled, "left");
  await addWorker((second) => second === 1 && (client.abort(left) ?? forEver()));
  const open = await mesh.gateway();
  await expect(transcribe(open, {}, client.signal)).rejects.toBe(left);
  expect(open.bookings()).toBe(0);
  expect(open.gateway.monitor.recent).toMatchObject([{ outcome: "cancelled", audioMs: 1000 }]);
});

test("with no name the model that transcribes is meant, and a chat model is refused", async () => {
  await mesh.worker(counting());
  const open = await mesh.gateway();
  await expect(transcribe(open, {})).rejects.toThrow('transcribes recordings, got "toy", which only generates text');
  await addWorker();
  expect(await transcribe(open, {})).toHaveLength(4);
  await expect(transcribe(open, { model: "toy" })).rejects.toThrow('transcribes recordings, such as "ears"');
});
