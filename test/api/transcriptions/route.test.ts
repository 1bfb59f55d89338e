import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { TranscribeService } from "../../../src/gen/stator/v1/transcribe_pb.js";
import { uploads } from "../../../src/http/uploads.js";
import { MAX_AUDIO_BYTES } from "../../../src/request/transcribe-rules.js";
import { encodeWav } from "../../multimodal/audio/support/wav-writer.js";
import { postJson } from "../../support/requests.js";
import { formOf, postForm, soundOf, useTinyWhisper } from "../../support/tiny-whisper.js";
import { refusal } from "../openai/stub-edge.js";

const mesh = useTinyWhisper({ modelAlias: "whisper-1=ears" });
const [SHORT, LONG] = [soundOf(1), soundOf(35)];
const post = (fields = {}, init?) => postForm(mesh.gateway, formOf({ file: SHORT, ...fields }), init);

function viaSdk(bytes: Buffer, fields = {}, name = "speech.wav") {
  const client = new OpenAI({ baseURL: `${mesh.gateway.url}/v1`, apiKey: "none", maxRetries: 0 });
  return client.audio.transcriptions.create({ model: "whisper-1", file: new File([bytes], name), ...fields });
}

async function viaGrpc(address: string, request) {
  const client = createClient(TranscribeService, createGrpcTransport({ baseUrl: `http://${address}` }));
  const segments = [];
  for await (const segment of client.transcribe(request)) segments.push(segment);
  return segments;
}

test("every format, the stream, and gRPC on every port give the same transcript", async () => {
  const segments = await viaGrpc(mesh.worker.address, { audio: LONG });
  expect(segments).toMatchObject([{ startMs: 0 }, { startMs: segments[0].endMs, endMs: 35_000 }]);
  const texts = segments.map(({ text }) => text);
  const text = texts.join(" ");
  expect(text).toMatch(/^\S+ \S+$/);
  for (const address of [mesh.gateway.address, mesh.gateway.service.address])
    expect((await viaGrpc(address, { audio: LONG, afterMs: segments[0].endMs })).map((each) => each.text)).toEqual([
      texts[1],
    ]);

  expect(await viaSdk(LONG)).toEqual({ text, usage: { type: "duration", seconds: 35 } });
  expect(await viaSdk(LONG, { response_format: "text" })).toBe(`${text}\n`);
  expect(await viaSdk(LONG, { response_format: "verbose_json", timestamp_granularities: ["segment"] })).toMatchObject({
    duration: 35,
    segments: [{ start: 0, text: texts[0] }, { end: 35 }],
  });
  const events = [];
  for await (const event of await viaSdk(LONG, { stream: true })) events.push(event);
  expect(events.map((event) => event.delta ?? event.text)).toEqual([texts[0], ` ${texts[1]}`, text]);
});

test("a form as people send it works like a clean one", async () => {
  const { text } = await viaSdk(SHORT, { language: "es" });
  expect(await viaSdk(SHORT, { language: "ES-mx" }, '../é"\r\n😀;.bin')).toMatchObject({ text });
  const loose = {
    language: "es",
    model: "",
    prompt: "",
    temperature: "0.0",
    stream: "False",
    response_format: "null",
    x: "1",
  };
  const response = await post(loose);
  expect(await response.json()).toMatchObject({ text });
  expect(response.headers.get("x-stator-ignored")).toBeNull();
  expect(response.headers.get("x-stator-worker")).toBe(mesh.worker.id);
  const ignoring = await post({ temperature: "0.7", "chunking_strategy[type]": "server_vad" });
  expect(ignoring.headers.get("x-stator-ignored")).toBe("temperature, chunking_strategy");
  expect(await viaSdk(SHORT, { language: "es", response_format: "verbose_json" })).toMatchObject({
    language: "spanish",
  });
});

test.for([
  [{ language: "xx" }, "language", 'language must be a code that the model knows (en, es), got "xx"'],
  [{ response_format: "srt" }, "response_format", 'must be one of json, text, verbose_json, got "srt"'],
  [{ "timestamp_granularities[]": "word" }, "timestamp_granularities", 'is not supported, got "word"'],
  [{ "include[]": "logprobs" }, "include", 'is not supported, got "logprobs"'],
  [{ task: "translate" }, "task", 'is not supported, got "translate"'],
  [{ audio: Buffer.alloc(70_000) }, "audio", 'only the part "file" holds a file'],
  [{ stream: "perhaps" }, "stream", 'got "perhaps"'],
  [{ temperature: "warm" }, "temperature", 'must be a number, got "warm"'],
  [{ prompt: "a".repeat(20_000) }, "prompt", "at most 16384 characters, got 20000"],
  [{ prompt: "a".repeat(70_000) }, "prompt", "at most 65536 bytes"],
  [{ file: "" }, "file", "file must have at least 1 byte, got 0"],
  [{ file: SHORT.subarray(0, 30) }, "file", "file is a corrupt WAV file"],
  [{ file: soundOf(0.01) }, "file", "file must last at least 0.025 seconds, got 0.01"],
])("bad input %# is refused by its field", async ([fields, param, message]) => {
  expect(await refusal(await post(fields))).toMatchObject({
    status: 400,
    param,
    message: expect.stringContaining(message),
  });
});

test("a body that is no form, or has no file or two, is refused", async () => {
  const messageOf = async (body, init?) => (await refusal(await postForm(mesh.gateway, body, init))).message;
  expect(await messageOf("{}", { headers: { "content-type": "application/json" } })).toMatch(/^Content-Type must be/);
  expect(await messageOf(formOf({ file: SHORT }).subarray(0, 999))).toMatch(/^the body must be a multipart form/);
  expect(await messageOf(formOf({ model: "ears" }))).toBe("file must be a part of the form, got nothing");
  expect(await messageOf(formOf(Array(2).fill(["file", SHORT])))).toBe("file must be given once, got more");
  expect(await messageOf(formOf(Array(300).fill(["a", "b"])))).toMatch(/at most 256 parts/);
  expect(await messageOf("--x\r\nContent-Disposition: form-data\r\n\r\na\r\n--x--\r\n")).toMatch(/a name in each part/);
});

test("a file of 25 MiB is taken over HTTP and gRPC, and one byte more is not", async () => {
  const padded = (length: number) => Buffer.concat([SHORT], length);
  expect((await post({ file: padded(MAX_AUDIO_BYTES) })).status).toBe(200);
  expect(await viaGrpc(mesh.gateway.address, { audio: padded(MAX_AUDIO_BYTES) })).toHaveLength(1);
  expect(await refusal(await post({ file: padded(MAX_AUDIO_BYTES + 1) }))).toMatchObject({
    status: 413,
    message: "file must have at most 26214400 bytes, got 26214401",
  });
  expect(uploads.used).toBe(0);
});

test("a short recording passes a long one, whose work ends when its client leaves", async () => {
  const endless = encodeWav([], { format: "u8", sampleRate: 1000, streamedSize: 0 });
  const hours = Buffer.concat([endless, Buffer.alloc(10_000_000, "noise")]);
  const client = new AbortController();
  await post({ file: hours, stream: "true" }, { signal: client.signal });
  expect((await post()).status).toBe(200);
  await expect.poll(() => mesh.worker.requests.size).toBe(1);
  client.abort();
  await expect.poll(() => mesh.worker.requests.size + mesh.gateway.service.requests.size).toBe(0);
  await expect.poll(() => mesh.worker.stats()).toMatchObject({ running: 0, waiting: 0 });
});

describe("the rest of the gateway", () => {
  test("says what the model does, and refuses to chat with it", async () => {
    const { data } = await (await fetch(`${mesh.gateway.url}/v1/models`)).json();
    expect(data).toMatchObject(["ears", "whisper-1"].map((id) => ({ id, kinds: ["transcription"] })));
    const chat = await postJson(`${mesh.gateway.url}/v1/chat/completions`, {
      messages: [{ role: "user", content: "Hi" }],
    });
    expect(await refusal(chat)).toMatchObject({ status: 400, message: expect.stringContaining("only transcribes") });
  });

  test("asks for a key, holds it to its rate, and counts the work", async () => {
    const guarded = await mesh.local.gateway({ apiKey: "a-made-up-key-for-tests", rateLimit: 1 });
    const headers = { authorization: "Bearer a-made-up-key-for-tests" };
    const send = async (init?) => (await postForm(guarded, formOf({ file: SHORT }), init)).status;
    expect(await send()).toBe(401);
    await expect(viaGrpc(guarded.address, { audio: SHORT })).rejects.toThrow("unauthenticated");
    expect((await Promise.all([send({ headers }), send({ headers })])).sort()).toEqual([200, 429]);
    expect(await guarded.service.renderMetrics()).toContain('stator_transcribed_seconds_total{model="ears"} 1\n');
    const answered = guarded.gateway.monitor.recent.filter(({ outcome }) => outcome !== "limited");
    expect(answered).toMatchObject([{ model: "ears", outcome: "ok", audioMs: 1000 }]);
  });
});
