// Serves a vision model's GGUF file with one command, and asks it about pictures in every dialect.
//
//   npx tsx test/engine/outside/llamacpp/live-pictures.ts FILE.gguf [FLAGS OF stator up]
//
// llama.cpp's convert_hf_to_gguf.py makes the file, and with --mmproj its vision encoder, which goes beside it.
import assert from "node:assert/strict";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import sharp from "sharp";
import { MediaKind } from "../../../../src/gen/stator/v1/generate_pb.js";
import { GatewayClient } from "../../../../src/index.js";
import { chatInput, readAnswer } from "../../../support/requests.js";
import { killAll, spawnUp } from "../../../support/stator-process.js";

const [file, ...flags] = process.argv.slice(2);
const text = "What colour is this picture? Answer in one word.";
const pictureOf = (background: string) =>
  sharp({ create: { width: 64, height: 64, channels: 3, background } })
    .png()
    .toBuffer();
const urlOf = (bytes: Buffer) => `data:image/png;base64,${bytes.toString("base64")}`;

try {
  const up = await spawnUp(["--model", file, ...flags]);
  const openai = new OpenAI({ baseURL: `${up.url}/v1`, apiKey: "none", maxRetries: 0 });
  const anthropic = new Anthropic({ baseURL: up.url, apiKey: "none", maxRetries: 0 });
  const grpc = new GatewayClient(up.address);
  const common = { model: (await openai.models.list()).data[0].id, temperature: 0 };
  const chat = async (bytes, more = {}) => {
    const content = [
      { type: "image_url", image_url: { url: urlOf(bytes) } },
      { type: "text", text },
    ];
    const body = { ...common, messages: [{ role: "user", content }], max_tokens: 12, ...more };
    return (await openai.chat.completions.stream(body).finalContent())!;
  };
  const schema = { type: "object", properties: { colour: { enum: ["red", "green", "blue"] } }, required: ["colour"] };
  const askers = {
    chat,
    async responses(bytes) {
      const content = [
        { type: "input_image", image_url: urlOf(bytes) },
        { type: "input_text", text },
      ];
      const body = { ...common, input: [{ role: "user", content }], max_output_tokens: 16 };
      return (await openai.responses.create(body)).output_text;
    },
    async messages(bytes) {
      const source = { type: "base64", media_type: "image/png", data: bytes.toString("base64") };
      const content = [
        { type: "image", source },
        { type: "text", text },
      ];
      const body = { ...common, messages: [{ role: "user", content }], max_tokens: 12 };
      return (await anthropic.messages.create(body)).content[0].text;
    },
    async grpc(bytes) {
      const media = { kind: MediaKind.IMAGE, source: { case: "data", value: bytes } };
      const parts = [{ part: { case: "media", value: media } }, { part: { case: "text", value: text } }];
      const input = { case: "chat", value: { messages: [{ role: "user", parts }] } };
      return (await readAnswer(grpc.generate({ input, maxTokens: 12, sampling: { temperature: 0 } }))).text;
    },
    async schema(bytes) {
      const format = { type: "json_schema", json_schema: { name: "answer", schema } };
      return JSON.parse(await chat(bytes, { response_format: format, max_tokens: 120 })).colour;
    },
  };
  for (const colour of ["red", "blue"]) {
    for (const [name, ask] of Object.entries(askers)) {
      const answer = await ask(await pictureOf(colour));
      console.log(`${name}, ${colour}: ${JSON.stringify(answer)}`);
      assert.match(answer, new RegExp(colour, "i"));
    }
  }
  await assert.rejects(chat(await pictureOf("red"), { frequency_penalty: 1 }), /frequency_penalty is not supported/);

  const plain = await readAnswer(
    grpc.generate({ input: chatInput("What is the capital of France?"), maxTokens: 20, sampling: { temperature: 0 } }),
  );
  console.log(`text alone: ${JSON.stringify(plain.text)}, in ${plain.tokens.length} token ids`);
  assert.ok(plain.text.includes("Paris") && plain.tokens.length > 0);
  grpc.close();
} finally {
  await killAll();
}
