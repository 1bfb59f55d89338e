import { expect, onTestFinished, test } from "vitest";
import { refusal } from "../api/openai/stub-edge.js";
import { asking, dataUrl } from "../support/drawings.js";
import { LocalMesh } from "../support/local-mesh.js";
import { postJson } from "../support/requests.js";
import { VISION_MODEL } from "../support/stator-process.js";
import { patternPng } from "./vision/support/pictures.js";

test("a picture that does not fit the context has the code that a long text has", async () => {
  const local = new LocalMesh();
  onTestFinished(() => local.close());
  const gateway = await local.gateway();
  await local.worker({ engine: "onnx", model: VISION_MODEL, contextLength: 48 });
  await local.encoder({ model: VISION_MODEL });
  await local.processor();
  const messages = [asking("What is this?", ["image_url", dataUrl(await patternPng(32, 32))])];
  expect(await refusal(await postJson(`${gateway.url}/v1/chat/completions`, { messages }))).toMatchObject({
    status: 400,
    code: "context_length_exceeded",
    message: expect.stringContaining("media that fits a context of 48"),
  });
});
