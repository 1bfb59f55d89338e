import { create } from "@bufbuild/protobuf";
import { expect, onTestFinished, test } from "vitest";
import { generateRoute } from "../../src/api/generate-route.js";
import { errorBody } from "../../src/api/openai/error-body.js";
import { invalid } from "../../src/common/stator-error.js";
import { StartSchema } from "../../src/gen/stator/v1/generate_pb.js";
import { PublicServer } from "../../src/http/public-server.js";
import { createHttpRouter } from "../../src/http/router.js";
import { ActiveRequests } from "../../src/rpc/active-requests.js";
import { silent } from "../support/local-mesh.js";
import { postJson, textInput } from "../support/requests.js";

const event = (name, data) => `event: ${name}\ndata: ${data}\n\n`;

const parse = ({ value }) => ({
  starts: [create(StartSchema, { input: textInput(value.say) })],
  fieldNames: () => ({ prompt: "say" }),
  encoder: {
    encode: ({ text }) => event("text", text),
    end: () => event("end", ""),
    fail: ({ field }) => event("failed", field),
  },
});

async function* generate({ input }) {
  if (input.value !== "fail early") yield { text: "a" };
  if (input.value.startsWith("fail")) throw invalid("prompt", "is wrong", 1);
  yield { text: "b", finish: {} };
}

test.each([
  ["/say", "Hi", 200, event("text", "a") + event("text", "b") + event("end", "")],
  ["/say", "fail late", 200, event("text", "a") + event("failed", "say")],
  ["/say", "fail early", 400, '{"problem":"say is wrong, got 1"}'],
  ["/other", "Hi", 404, expect.stringContaining('"type":"invalid_request_error","param":null,"code":null')],
])("a dialect has its own events, names and error body on its own routes: %s, %s", async (path, say, status, body) => {
  const route = generateRoute({ generate, requests: new ActiveRequests("the stub", 1) }, parse);
  const routes = { "/say": { ...route, errorBody: ({ message }) => ({ problem: message }) } };
  const server = new PublicServer([], createHttpRouter(routes, errorBody, silent), silent);
  onTestFinished(() => void server.close());
  const response = await postJson(`http://127.0.0.1:${await server.listen("127.0.0.1", 0)}${path}`, { say });
  expect([response.status, await response.text()]).toEqual([status, body]);
});
