import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import OpenAI from "openai";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { runShell, shellBlocks } from "../examples/support/shell-blocks.js";
import { REFERENCE } from "../multimodal/audio/support/reference.js";
import { lacks } from "../support/programs.js";
import { speak } from "../support/speech.js";
import { killAll, meshOf, readyWorkers, SPEECH_MODEL, spawnUp } from "../support/stator-process.js";
import { startCollector } from "../telemetry/otlp-collector.js";

const STORY = [
  "The old man walked down to the river in the morning.",
  "He saw a small boat on the water.",
  "The children were playing in the garden behind the house.",
  "Their mother called them to come in for dinner.",
  "After dinner they all went to the city by train.",
  "The weather was cold and the sky was very dark.",
  "They bought some bread and some coffee at the market.",
  "Everyone was happy to be together again.",
  "In the evening they listened to music on the radio.",
  "The teacher read a long book about the history of the world.",
  "Nobody wanted to go to sleep that night.",
  "That is the end of the story.",
].join(" ");

const wordsOf = (text: string) => text.toLowerCase().match(/\p{L}+/gu) ?? [];
const convert = (wav: Buffer, ...options: string[]) =>
  execFileSync("ffmpeg", ["-loglevel", "error", "-i", "-", ...options, "-"], { input: wav, maxBuffer: 2 ** 26 });

describe.skipIf(lacks("espeak-ng") || lacks("ffmpeg"))("stator up with openai/whisper-tiny", () => {
  let up;
  let collector;
  let client: OpenAI;
  const hear = (bytes: Buffer, fields = {}) =>
    client.audio.transcriptions.create({ model: "whisper-1", file: new File([bytes], "speech"), ...fields });

  beforeAll(async () => {
    const flags = ["--workers=2", "--threads=1", "--precision=f32", `--model-alias=whisper-1=${SPEECH_MODEL}`];
    collector = await startCollector();
    up = await spawnUp(["--model", SPEECH_MODEL, "--otlp-endpoint", collector.url, ...flags]);
    client = new OpenAI({ baseURL: `${up.url}/v1`, apiKey: "none", maxRetries: 0 });
  });
  afterAll(() => killAll().finally(() => collector.close()));

  test("OpenAI's SDK gets the words of a WAV file, of an MP3, and of Spanish", async () => {
    const question = "What is the capital of France?";
    expect((await hear(speak(question))).text).toBe(question);
    const wish = "Please tell me a story about a dog.";
    expect(await hear(convert(speak(wish), "-f", "mp3"), { response_format: "text" })).toBe(`${wish}\n`);
    const { text } = await hear(speak("Me gusta mucho la música.", "es"), { language: "es" });
    expect(wordsOf(text)).toEqual(["me", "gusta", "mucho", "la", "música"]);
  });

  test.for(REFERENCE.steered)("hears as transformers does, given $language and $prompt", async (expected) => {
    const { voice, spoken, language, prompt, heard } = expected;
    const wav = convert(speak(spoken, voice), "-ar", "16000", "-f", "wav");
    expect((await hear(wav, { language, prompt })).text).toBe(heard);
  });

  test.skipIf(lacks("grpcurl"))("the commands in the docs work", async () => {
    const folder = scratchFolder();
    writeFileSync(join(folder, "speech.wav"), speak("What is the capital of France?"));
    const blocks = shellBlocks("docs/reference/api/audio.md").filter(({ script }) => script.includes("localhost:8000"));
    expect(blocks).toHaveLength(2);
    for (const { script } of blocks) {
      const { stdout, stderr } = await runShell(script.replaceAll("localhost:8000", up.address), folder);
      expect(stdout, stderr).toContain("What is the capital of France?");
    }
  });

  test("a recording shows in its trace, and on the dashboard", async () => {
    const traceId = "cd".repeat(16);
    const headers = { traceparent: `00-${traceId}-00f067aa0ba902b7-01` };
    const file = new File([speak("Good morning.")], "speech");
    await client.audio.transcriptions.create({ model: "whisper-1", file }, { headers });
    const spans = () => collector.spans().filter((span) => span.traceId === traceId);
    await expect.poll(spans).toHaveLength(2);
    const parents = spans().map(({ name, parentId }) => [name, spans().find(({ id }) => id === parentId)?.name]);
    expect(Object.fromEntries(parents)).toEqual({ request: undefined, transcribe: "request" });
    const { recent } = await (await fetch(`${up.url}/v1/dashboard`)).json();
    expect(recent[0]).toMatchObject({
      model: SPEECH_MODEL,
      outcome: "ok",
      audioMs: expect.toSatisfy((ms) => ms > 500),
    });
  });

  test("a long MP3 keeps its words, even if its worker is killed midway", async () => {
    const mp3 = convert(speak(STORY), "-f", "mp3");
    const { text, duration, segments } = await hear(mp3, { response_format: "verbose_json", language: "en" });
    expect(duration).toBeGreaterThan(35);
    expect(segments.length).toBeGreaterThan(1);
    const [spoken, heard] = [wordsOf(STORY), wordsOf(text)];
    expect(spoken.filter((word) => heard.includes(word)).length / spoken.length, text).toBeGreaterThan(0.85);
    expect(Math.abs(heard.length / spoken.length - 1), text).toBeLessThan(0.1);

    const workers = await readyWorkers(up);
    const { data: events, response } = await hear(mp3, { stream: true, language: "en" }).withResponse();
    process.kill(workers.find(({ id }) => id === response.headers.get("x-stator-worker")).pid, "SIGKILL");
    let streamed = "";
    for await (const event of events) streamed += event.delta ?? "";
    expect(streamed).toBe(text);
    expect((await meshOf(up)).gateways[0].stats.failovers).toBe(1);
  });
});
