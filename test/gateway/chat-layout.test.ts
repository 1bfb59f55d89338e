import { cp, mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, onTestFinished, test } from "vitest";
import { Feature } from "../../src/gen/stator/v1/model_card_pb.js";
import { Code, GatewayClient, ModelInput, StatorError } from "../../src/index.js";
import { TextModel } from "../../src/prompt/text-model.js";
import { LocalMesh } from "../support/local-mesh.js";
import { postJson, readAnswer } from "../support/requests.js";
import { reciting, tokenizer } from "../support/scripted-model.js";
import { writeTinyChatModel } from "../support/tiny-chat-model.js";
import { filesOf, fixturePath } from "../support/tokenizers.js";

let local: LocalMesh;
let client: GatewayClient;
let url: string;
beforeEach(async () => {
  local = new LocalMesh();
  const gateway = await local.gateway();
  client = new GatewayClient([gateway.address]);
  url = `${gateway.url}/v1/chat/completions`;
});
afterEach(async () => {
  client.close();
  await local.close();
});

const QUESTION = { role: "user", content: "What is your favourite colour?" };
const messages = [QUESTION, { role: "assistant", content: "My favourite colour is" }];
const input = { case: "chat", value: { messages, continueFinalMessage: true } };

async function tinyModel(options = {}): Promise<string> {
  const directory = await mkdtemp(join(tmpdir(), "stator-layout-"));
  onTestFinished(() => rm(directory, { recursive: true }));
  return writeTinyChatModel(directory, 2048, options);
}

test("a continued message goes on unchanged when its worker is lost", async () => {
  const script = await tokenizer.encodeText(" blue, like the sky");
  const error = new StatorError(Code.Unavailable, "handing over");
  const first = await local.custom(reciting(() => script, { failAfter: 2, error }));
  let sent: number[];
  const second = await local.custom((start) => {
    sent = start.input.value.ids;
    return reciting(() => script)(start);
  });
  const answer = await readAnswer(client.generate({ input, workerId: first.id }));
  expect(answer).toMatchObject({ text: " blue, like the sky", workers: [first.id, second.id] });
  expect(Buffer.concat(sent.map((id) => tokenizer.tokenPiece(id))).toString()).toMatch(
    /<\|im_start\|>assistant\nMy favourite colour is blue,$/,
  );
});

test("a SentencePiece model's first word keeps its space only in a continued message", async () => {
  const model = await tinyModel({ config: { vocab_size: 512 } });
  await cp(fixturePath("sentence-piece"), model, { recursive: true });
  await local.worker({ model, engine: "onnx" });
  const sampling = { logitBias: { [TextModel.load(await filesOf("sentence-piece")).tokenId("▁")]: 100 } };
  const textOf = async (value) =>
    (await readAnswer(client.generate({ input: { case: "chat", value }, maxTokens: 1, sampling }))).text;
  expect([await textOf(input.value), await textOf({ messages })]).toEqual([" ", ""]);
});

test.each([
  [{ add_generation_prompt: true }, "add_generation_prompt"],
  [{ chat_template_kwargs: { add_generation_prompt: true } }, "add_generation_prompt"],
  [
    { messages: [QUESTION, { role: "assistant", tool_calls: [{ function: { name: "f" } }] }] },
    "messages[1].tool_calls",
  ],
])("continue_final_message is refused beside %j", async (fields, param) => {
  await local.custom(reciting(() => []));
  const response = await postJson(url, { messages, continue_final_message: true, ...fields });
  expect([response.status, (await response.json()).error]).toMatchObject([
    400,
    { param, message: expect.stringContaining("when continue_final_message is true") },
  ]);
});

test.each([false, true])("a worker that takes text must claim the feature (resumable: %s)", async (resumable) => {
  const handler = async function* (start) {
    yield { text: String(start.input.value.continueFinalMessage), route: { fingerprint: "own" } };
  };
  const card = { input: ModelInput.TEXT, resumable };
  await local.custom(handler, card);
  await expect(readAnswer(client.generate({ input }))).rejects.toMatchObject({ field: "continue_final_message" });
  const headless = { case: "chat", value: { messages, addGenerationPrompt: false } };
  await expect(readAnswer(client.generate({ input: headless }))).rejects.toMatchObject({
    code: Code.Unimplemented,
    field: "add_generation_prompt",
  });
  await local.custom(handler, { ...card, features: [Feature.CONTINUE_FINAL_MESSAGE] });
  expect((await readAnswer(client.generate({ input }))).text).toBe("true");
});

test("a worker's template for tools reaches the gateway", async () => {
  const model = await tinyModel();
  await mkdir(join(model, "additional_chat_templates"));
  await writeFile(join(model, "additional_chat_templates/tool_use.jinja"), "{{ raise_exception('For tools') }}");
  await local.worker({ model });
  const ask = (fields) => postJson(url, { messages: [QUESTION], max_tokens: 1, ...fields });
  expect((await ask({})).status).toBe(200);
  expect(await (await ask({ tools: [{ function: { name: "f" } }] })).text()).toContain("For tools");
});
