import { expect, onTestFinished, test } from "vitest";
import { LocalMesh } from "../support/local-mesh.js";
import { postJson } from "../support/requests.js";

test("a real model goes on from a part of its own answer as it did the first time", async () => {
  const local = new LocalMesh();
  onTestFinished(() => local.close());
  const { url } = await local.gateway();
  await local.worker({ engine: "onnx", precision: "f32" });
  const ask = async (fields) => {
    const body = { temperature: 0, ...fields };
    return (await (await postJson(`${url}/v1/chat/completions`, body)).json()).choices[0].message.content;
  };
  const question = { role: "user", content: "What is your favourite colour?" };
  const whole = await ask({ messages: [question], max_tokens: 12 });
  const start = await ask({ messages: [question], max_tokens: 4 });
  const messages = [question, { role: "assistant", content: start }];
  expect(start + (await ask({ messages, continue_final_message: true, max_tokens: 8 }))).toBe(whole);

  messages[1].content = "My favourite colour is";
  const rest = await ask({ messages, continue_final_message: true, max_tokens: 6 });
  expect(rest).toMatch(/^ [a-z]/);
}, 180_000);
