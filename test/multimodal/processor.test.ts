import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { MediaEncoder } from "../../src/multimodal/media-encoder.js";
import { PromptTemplate } from "../../src/multimodal/prompt-template.js";
import { scratchFolder } from "../common/support/scratch-folder.js";
import { asking, dataUrl } from "../support/drawings.js";
import { LocalMesh } from "../support/local-mesh.js";
import { lacks } from "../support/programs.js";
import { postJson } from "../support/requests.js";
import { speak } from "../support/speech.js";
import { MODEL, meshOf, runStator, SPEECH_MODEL, VISION_MODEL } from "../support/stator-process.js";
import { serve } from "./fetch/local-server.js";

describe.skipIf(lacks("espeak-ng"))("a chat model with --audio-model", () => {
  const local = new LocalMesh();
  let gateway;
  let rolesBeforeEncoder;
  let worker;
  let processor;
  const chat = async (...messages) =>
    (await postJson(`${gateway.url}/v1/chat/completions`, { messages, temperature: 0, max_tokens: 24 })).json();

  beforeAll(async () => {
    gateway = await local.gateway({ modelAlias: `gpt-*=${MODEL}` });
    const joining = local.processor();
    worker = await local.worker({ engine: "onnx" });
    rolesBeforeEncoder = (await meshOf(gateway)).instances.map(({ role }) => role);
    await local.encoder({ audioModel: SPEECH_MODEL });
    processor = await joining;
  });
  afterAll(() => local.close());

  test("the processor registers only once there is an encoder", () => {
    expect(rolesBeforeEncoder).toEqual(["worker"]);
  });

  test("it answers a spoken question as it does the written one, as input_audio or audio_url", async () => {
    const question = "What is the capital of France?";
    const { choices } = await chat({ role: "user", content: question });
    expect(choices[0].message.content).toContain("Paris");
    const wav = speak(question);
    const parts = [
      { type: "input_audio", input_audio: { data: wav.toString("base64"), format: "wav" } },
      { type: "audio_url", audio_url: { url: dataUrl(wav) } },
    ];
    for (const part of parts) expect((await chat({ role: "user", content: [part] })).choices).toEqual(choices);
  });

  test("by an alias too, /tokenize counts a recording as its completion does, and names one that is bad", async () => {
    const post = async (path, url) => {
      const body = { model: "gpt-audio", messages: [asking("Answer this.", ["audio_url", url])], max_tokens: 1 };
      return (await postJson(gateway.url + path, body)).json();
    };
    const url = dataUrl(speak("What is the capital of France?"));
    expect((await post("/tokenize", url)).count).toBe((await post("/v1/chat/completions", url)).usage.prompt_tokens);
    expect((await post("/tokenize", "data:audio/wav;base64,AAAA")).error.param).toMatch(/^messages\[0]\.content/);
  });

  test("completions still go straight to the workers", async () => {
    const response = await postJson(`${gateway.url}/v1/completions`, { prompt: [5, 6], max_tokens: 1 });
    expect((await response.json()).usage.prompt_tokens).toBe(2);
  });

  test("by default a loopback URL is refused without being dialled", async () => {
    const { url, connections } = await serve((_, response) => response.end());
    expect((await chat(asking("?", ["audio_url", url]))).error.message).toContain("--allow-private-media");
    expect(connections.made).toBe(0);
  });

  test("a recording that arrives while the processor restarts waits for it", async () => {
    await processor.drain();
    const answer = chat(asking("Answer this.", ["audio_url", dataUrl(speak("What color is the sky?"))]));
    await expect.poll(() => gateway.service.requests.size).toBe(1);
    await local.processor();
    expect((await answer).usage.completion_tokens).toBeGreaterThan(0);
  });

  test("a processor without a worker does not make the model ready", async () => {
    await worker.drain();
    expect((await fetch(`${gateway.url}/health`)).status).toBe(503);
    expect((await chat({ role: "user", content: "Hi" })).error.message).toContain("no model is ready");
  });
});

test("a prompt template frames each user turn, with a marker for each of its files, and leaves the text alone", () => {
  const turns = [
    { role: "system", text: "Be brief.", files: 0 },
    { role: "user", text: "Costs $& <prompt>?", files: 2 },
    { role: "assistant", text: "No.", files: 0 },
    { role: "user", text: "Why?", files: 0 },
  ];
  const expected = "Be brief.\nUSER: <image><image>\nCosts $& <prompt>? ASSISTANT: No.\nUSER: \nWhy? ASSISTANT:";
  expect(new PromptTemplate("USER: <image>\\n<prompt> ASSISTANT:").render(turns, "<image>")).toBe(expected);
  expect(new PromptTemplate("Q: <prompt> A:").render([turns[1]], "<image>")).toBe(
    "Q: <image><image>Costs $& <prompt>? A:",
  );
});

test("pieces of cancelled files are never run", async () => {
  const ran = [];
  let finish: (value?: unknown) => void;
  const frontEnd = {
    kinds: ["image"],
    placeholder: "",
    prepare: async (_, values) => ({ pieces: [{ values }], text: "" }),
  };
  const run = async ({ values }) => {
    if (ran.push(values[0]) === 1)
      await new Promise((resolve) => {
        finish = resolve;
      });
    return { text: "seen" };
  };
  const encoder = new MediaEncoder([{ frontEnd, runner: { run }, fingerprint: "" }], {}, 1024);
  const leave = new AbortController();
  const results = Promise.allSettled(
    [1, 2, 3, 4].map((file) =>
      encoder.encode("image", Uint8Array.of(file), file < 4 ? leave.signal : new AbortController().signal),
    ),
  );
  await expect.poll(() => ran).toEqual([1]);
  leave.abort();
  finish();
  await results;
  expect(ran).toEqual([1, 4]);
});

test("up gives a file's mesh the media stages, with the gateway's routing, and warns of a flag that nothing takes", async () => {
  const file = join(scratchFolder(), "mesh.yaml");
  writeFileSync(file, "services:\n  gateway: { router: random }\n  worker:\n");
  const plan = async (...flags) => (await runStator(["up", "-f", file, "--dry-run", ...flags])).output;
  expect(await plan("--model", VISION_MODEL)).toMatch(/stator processor .*--router=random.*\nencoder +stator encoder/);
  expect(await plan("--video-frames=2")).toContain("warning: --video-frames does nothing");
});

test("a template without <prompt> is refused at start", async () => {
  const message = expect.stringContaining('--prompt-template must hold <prompt>, for the user\'s text, got "USER:"');
  expect(await runStator(["processor", "--prompt-template=USER:"])).toMatchObject({ code: 1, output: message });
});
