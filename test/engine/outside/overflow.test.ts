import { once } from "node:events";
import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { errorBody } from "../../../src/api/openai/error-body.js";
import { EngineHttp } from "../../../src/engine/outside/engine-http.js";

const sizes = (promptTokens, isLowerBound = false) => ({ promptTokens, contextLength: 512, isLowerBound });

test.each([
  ["request (729 tokens) exceeds the available context size (512 tokens), try increasing it", sizes(729)],
  ["the request exceeds the available context size, try increasing it", undefined],
  ["The decoder prompt (length 600) is longer than the maximum model length of 512.", sizes(600)],
  ["This model's maximum context length is 512 tokens. However, your request has 600 input tokens.", sizes(600)],
  ["You passed 513 input tokens. However, the model's context length is only 512 tokens.", sizes(513)],
  ["This model's maximum context length is 512 tokens. Your prompt has at least 513 input tokens", sizes(513, true)],
  ["This model's maximum context length is 512 tokens and your request has 20 input tokens (500 > 492)", undefined],
])("an engine's %j is an overflow", async (message, overflow) => {
  const server = createServer((_, response) => response.writeHead(400).end(JSON.stringify({ error: { message } })));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const engine = new EngineHttp("the engine", `http://127.0.0.1:${server.address().port}`, undefined);
  const error = await engine.text("/completion", {}).catch((thrown) => thrown);
  expect(error.overflow).toEqual(overflow);
  expect(errorBody(error).error).toMatchObject({
    code: "context_length_exceeded",
    message: expect.stringMatching(/^This model's maximum context length is/),
  });
});
