import { expect, onTestFinished, test } from "vitest";
import { dialectRoutes } from "../../src/api/dialects.js";
import { errorBody } from "../../src/api/openai/error-body.js";
import { FinishReason } from "../../src/gen/stator/v1/generate_pb.js";
import { PublicServer } from "../../src/http/public-server.js";
import { createHttpRouter } from "../../src/http/router.js";
import { ActiveRequests } from "../../src/rpc/active-requests.js";
import { GenerateServer } from "../../src/rpc/generate/server.js";
import { silent } from "../support/local-mesh.js";
import { field, GENERATE, overHttp2, rpc, startOf, withSession } from "../support/worst-bodies.js";

const STREAMS = 5000;
const prompt = "word ".repeat(1000);

test.each([
  ["HTTP/2", { path: "/v1/completions", body: Buffer.from(JSON.stringify({ prompt })) }],
  ["gRPC", rpc("grpc", startOf(field(4, prompt)), undefined, GENERATE)],
])("a proxy may have 5,000 answers open on one %s connection", async (_, sent) => {
  // The memory that a gateway with 1 GiB gives its requests.
  const requests = new ActiveRequests("the stub", 10_000, 170 * 2 ** 20);
  const waiting = [];
  async function* generate() {
    await new Promise((resolve) => {
      if (waiting.push(resolve) === STREAMS) for (const resume of waiting) resume();
    });
    yield { text: "Hi", finish: { reason: FinishReason.STOP } };
  }
  const routes = createHttpRouter(dialectRoutes({ generate, requests, models: () => [] }), errorBody, silent);
  const server = new PublicServer([new GenerateServer(generate, requests, silent).binding], routes, silent);
  const port = await server.listen("127.0.0.1", 0);
  onTestFinished(() => server.close());
  await withSession(`127.0.0.1:${port}`, (session) =>
    Promise.all(
      Array.from({ length: STREAMS }, async () =>
        expect(await overHttp2(session, sent)).toEqual({ status: 200, text: expect.stringContaining("Hi") }),
      ),
    ),
  );
});
