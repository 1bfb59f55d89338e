import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { afterAll, beforeAll, expect, test } from "vitest";
import { serve } from "../multimodal/fetch/local-server.js";
import { clipOfFrames } from "../support/clips.js";
import { asking, dataUrl, draw } from "../support/drawings.js";
import { lacks } from "../support/programs.js";
import { killAll, meshOf, readyWorkers, StatorProcess, spawnUp, VISION_MODEL } from "../support/stator-process.js";

const COLOUR = "What color is the shape?";
const red = await draw("red", "circle").png().toBuffer();
const blue = await draw("blue", "square").jpeg().toBuffer();
let up;
let openai: OpenAI;

beforeAll(async () => {
  const flags = [
    "--precision=f32",
    "--workers=2",
    "--prefill-workers=1",
    "--video-frames=2",
    "--allow-private-media",
    "--media-timeout=3",
  ];
  up = await spawnUp(["--model", VISION_MODEL, ...flags]);
  openai = new OpenAI({ baseURL: `${up.url}/v1`, apiKey: "none", maxRetries: 0 });
});
afterAll(killAll);

const chat = (messages, fields = {}) =>
  openai.chat.completions.create({ model: VISION_MODEL, messages, temperature: 0, max_tokens: 16, ...fields });
const answerTo = async (...messages) => (await chat(messages)).choices[0].message.content.toLowerCase();
const instancesOf = async (wanted: string) => (await readyWorkers(up)).filter(({ role }) => role === wanted);
const total = async (role: string, stat: string) =>
  (await instancesOf(role)).reduce((sum, { stats }) => sum + stats[stat], 0);

test("stator up starts every stage, and a chat without media works", async () => {
  expect((await readyWorkers(up)).map(({ role }) => role).sort()).toEqual([
    "decode",
    "decode",
    "encoder",
    "prefill",
    "processor",
  ]);
  expect(await answerTo({ role: "user", content: "What is the capital of France?" })).toContain("paris");
});

test("it tells pictures apart, through remote prefill, and a follow-up hits the caches while another picture does not", async () => {
  const first = asking(COLOUR, ["image_url", dataUrl(red)]);
  const answer = await answerTo(first);
  expect(answer).toContain("red");
  expect(await total("decode", "pulledBlocks")).toBeGreaterThanOrEqual(4);

  const followUp = await chat([
    first,
    { role: "assistant", content: answer },
    { role: "user", content: "What shape is it?" },
  ]);
  expect(followUp.choices[0].message.content).toMatch(/circle|round/i);
  expect(followUp.usage.prompt_tokens_details.cached_tokens).toBeGreaterThanOrEqual(64);
  expect(await total("encoder", "encodedFiles")).toBe(1);

  const other = await chat([asking(COLOUR, ["image_url", dataUrl(blue)])]);
  expect(other.choices[0].message.content).toMatch(/blue/i);
  expect(other.usage.prompt_tokens_details.cached_tokens).toBe(0);
});

test("several pictures in one request are all kept", async () => {
  const length = async (...files) => (await chat([asking(COLOUR, ...files)], { max_tokens: 1 })).usage.prompt_tokens;
  const [one, two] = [
    ["image_url", dataUrl(red)],
    ["image_url", dataUrl(blue)],
  ];
  expect((await length(one, two)) - (await length(one))).toBeGreaterThanOrEqual(64);
});

test("URLs that differ in letter case, and a URL whose content has changed, never share a result", async () => {
  const files = { "/a.png": red, "/A.png": blue };
  const { url } = await serve((request, response) => response.end(files[request.url]));
  const colourAt = (path) => answerTo(asking(COLOUR, ["image_url", url + path]));
  expect([await colourAt("/a.png"), await colourAt("/A.png")]).toEqual([
    expect.stringContaining("red"),
    expect.stringContaining("blue"),
  ]);
  files["/a.png"] = blue;
  expect(await colourAt("/a.png")).toContain("blue");
});

test.skipIf(lacks("ffmpeg"))("it tells clips apart", async () => {
  for (const colour of ["green", "yellow"]) {
    const frame = { width: 256, height: 256, data: await draw(colour, "circle").raw().toBuffer() };
    expect(await answerTo(asking(COLOUR, ["video_url", dataUrl(clipOfFrames(Array(6).fill(frame)))]))).toContain(
      colour,
    );
  }
});

test("a corrupt, huge or slow file, mixed kinds and a kind that the model cannot take each get a 400 that says so", async () => {
  const { url } = await serve((request, response) => {
    if (request.url === "/huge") response.writeHead(200, { "content-length": 2 ** 32 });
    response.write("x");
  });
  const bomb = await draw("red", "circle").resize(8000, 8000, { kernel: "nearest" }).greyscale().png().toBuffer();
  const refusals = [
    [[["image_url", dataUrl(red.subarray(0, 300))]], /messages\[0\]\.content\[0\]: .*(corrupt|cannot)/i],
    [[["image_url", dataUrl(bomb)]], /50000000/],
    [[["image_url", `${url}/huge`]], /--media-max-bytes/],
    [[["image_url", `${url}/slow`]], /--media-timeout/],
    [[["image_url", "file:///etc/hostname"]], /--media-root/],
    [
      [
        ["image_url", dataUrl(red)],
        ["video_url", dataUrl(red)],
      ],
      /only one kind of media, got "image and video"/,
    ],
    [[["audio_url", dataUrl(red)]], /text, image, video, got "audio"/],
  ];
  for (const [files, message] of refusals) {
    await expect(chat([asking(COLOUR, ...files)])).rejects.toMatchObject({
      status: 400,
      message: expect.stringMatching(message),
    });
  }
  await expect(chat([asking("Is <image> a tag?", ["image_url", dataUrl(red)])])).rejects.toMatchObject({ status: 400 });
});

test("Anthropic's SDK sends a picture in a message and in a tool's result", async () => {
  const { messages } = new Anthropic({ baseURL: up.url, apiKey: "none", maxRetries: 0 });
  const image = (bytes) => ({ type: "image", source: { type: "base64", data: bytes.toString("base64") } });
  const request = (...turns) => ({ model: VISION_MODEL, temperature: 0, max_tokens: 16, messages: turns });
  const question = { type: "text", text: COLOUR };
  const shown = request({ role: "user", content: [image(red), question] });
  const { content, usage } = await messages.create(shown);
  expect(content[0].text).toMatch(/red/i);

  const reading = (file) =>
    request(
      { role: "user", content: "Open the picture." },
      { role: "assistant", content: [{ type: "tool_use", id: "1", name: "open", input: {} }] },
      { role: "user", content: [{ type: "tool_result", tool_use_id: "1", content: [image(file)] }, question] },
    );
  expect((await messages.create(reading(blue))).content[0].text).toMatch(/blue/i);
  await expect(messages.create(reading(Buffer.from("no picture")))).rejects.toThrow(
    "messages[2].content[0].content[0]",
  );
  expect((await messages.countTokens(shown)).input_tokens).toBe(usage.input_tokens + usage.cache_read_input_tokens);
});

test("killing the encoder, the processor or the worker mid-request, with a spare running, loses no answer", async () => {
  const spares = ["encoder", "processor"].map(
    (role) =>
      new StatorProcess([
        role,
        "--join",
        up.meshAddress,
        "--model",
        VISION_MODEL,
        ...(role === "encoder" ? ["--precision=f32", "--threads=1"] : []),
      ]),
  );
  await Promise.all(spares.map((spare) => spare.waitFor(/serves/)));
  await expect.poll(() => readyWorkers(up)).toHaveLength(7);
  const killBusy = async (role: string) => {
    const busy = async () => (await instancesOf(role)).find(({ activeRequests }) => activeRequests > 0);
    await expect.poll(busy).toBeDefined();
    process.kill((await busy()).pid, "SIGKILL");
  };
  const messages = [
    asking("Describe the picture.", ["image_url", dataUrl(await draw("purple", "square").png().toBuffer())]),
  ];
  const fields = { max_tokens: 96, ignore_eos: true, temperature: 0.7, seed: 1 };

  const opening = chat(messages, { ...fields, stream: true, stream_options: { include_usage: true } });
  await killBusy("encoder");
  const pieces = [];
  let usage;
  for await (const chunk of await opening) {
    usage = chunk.usage;
    const count = pieces.push(chunk.choices[0]?.delta.content ?? "");
    if (count === 3) await killBusy("processor");
    if (count === 12) await killBusy("decode");
  }
  const undisturbed = await chat(messages, fields);
  expect([pieces.join(""), usage.completion_tokens]).toEqual([undisturbed.choices[0].message.content, 96]);
  expect((await meshOf(up)).gateways[0].stats.failovers).toBe(1);
});
