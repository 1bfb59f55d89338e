import fc from "fast-check";
import { expect, test } from "vitest";
import { uploads } from "../../src/http/uploads.js";
import { formOf, postForm, soundOf, useTinyWhisper } from "../support/tiny-whisper.js";
import { damaged, mutated } from "./mutations.js";

/** STATOR_FUZZ_RUNS makes a longer search. */
const runs = { numRuns: Number(process.env.STATOR_FUZZ_RUNS ?? 60), endOnFailure: true };
const mesh = useTinyWhisper();
/** Just long enough, so that damage often falls on the form and on the file's header. */
const file = soundOf(0.026);
const FIELDS = {
  model: "ears",
  language: "es",
  prompt: "Hi 😀",
  response_format: "verbose_json",
  temperature: 0,
  stream: false,
  "timestamp_granularities[]": "segment",
};

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const toForm = (fields, audio = file) =>
  formOf([...Object.entries(fields).map(([name, value]) => [name, asText(value)]), ["file", audio]]);

test("the route answers or refuses any fields, any form and any file", { timeout: 600 * runs.numRuns }, async () => {
  const statuses = new Set();
  async function send(body) {
    const response = await postForm(mesh.gateway, body);
    const text = await response.text();
    // Without ffmpeg, a file that no longer looks like WAV is the server's fault.
    if (!text.includes("needs ffmpeg")) expect([200, 400, 404], text).toContain(response.status);
    statuses.add(response.status);
  }
  await send(toForm(FIELDS));
  expect([...statuses]).toEqual([200]);
  const bad = fc.oneof(
    mutated([FIELDS]).map((fields) => toForm(fields)),
    damaged([toForm(FIELDS), toForm(FIELDS, Buffer.alloc(0))]),
    damaged([file.subarray(0, 44)]).map((header) => toForm(FIELDS, Buffer.concat([header, file.subarray(44)]))),
  );
  await fc.assert(fc.asyncProperty(bad, send), runs);
  expect([...statuses]).toContain(400);
  await expect.poll(() => mesh.gateway.service.requests.size + mesh.worker.requests.size + uploads.used).toBe(0);
});
