import { expect, onTestFinished, test } from "vitest";
import { connect } from "../../src/index.js";
import { serveJson } from "../engine/outside/vllm/support/recorder.js";
import { freePorts } from "../support/consul.js";
import { LocalMesh, silent } from "../support/local-mesh.js";

async function gatewayWith(discovery: object) {
  const local = new LocalMesh(connect({ ...discovery, logger: silent }));
  onTestFinished(() => local.close());
  const { url } = await local.gateway();
  return {
    async refusal() {
      const response = await fetch(`${url}/v1/completions`, { method: "POST", body: '{"prompt": "Hi"}' });
      return `${response.status} ${(await response.json()).error.message}`;
    },
    health: async () => (await fetch(`${url}/health`)).json(),
  };
}

test("a gateway names the Consul whose port is closed, in a 503 and in /health", async () => {
  const [port] = await freePorts(1);
  const gateway = await gatewayWith({ consul: `127.0.0.1:${port}` });
  const fault = `cannot watch Consul at http://127.0.0.1:${port}: .*ECONNREFUSED`;
  expect(await gateway.refusal()).toMatch(new RegExp(`^503 no model is ready yet: ${fault}`));
  expect((await gateway.health()).registryFault).toMatch(new RegExp(fault));
});

test("it names a port that is silent, then one that is not Consul's, and neither once Consul answers", async () => {
  let status: number | undefined;
  const waiting: (() => void)[] = [];
  const server = await serveJson((_path, _body, response) => {
    const answer = () =>
      response.writeHead(status, { "content-type": "application/json", "x-consul-index": 1 }).end("{}");
    if (status) answer();
    else waiting.push(answer);
  });
  onTestFinished(server.close);
  const gateway = await gatewayWith({ consul: server.url });
  expect(await gateway.refusal()).toBe(`503 no model is ready yet: Consul at ${server.url} has not answered`);
  status = 404;
  for (const answer of waiting) answer();
  await expect.poll(gateway.refusal).toContain(`cannot watch Consul at ${server.url}`);
  status = 200;
  await expect.poll(gateway.refusal).toBe("503 no model is ready yet: no worker has joined");
  expect(await gateway.health()).not.toHaveProperty("registryFault");
});
