import { afterEach, expect, onTestFinished, test } from "vitest";
import { GatewayClient } from "../../src/index.js";
import { LocalMesh } from "../support/local-mesh.js";
import { postJson, readAnswer, textInput } from "../support/requests.js";
import { range } from "../support/sim-scheduler.js";
import { expectNothingLeft } from "./leftovers.js";

const local = new LocalMesh();
afterEach(() => local.close());

test("5,000 quick cancels, on a bystander's own stream and on HTTP, harm no other request", async () => {
  await local.worker({ simSpeedup: 4 });
  const gateway = await local.gateway();
  const client = new GatewayClient(gateway.address);
  onTestFinished(() => client.close());
  const request = { input: textInput("Bystander"), maxTokens: 200, sampling: { temperature: 0 } };
  const expected = await readAnswer(client.generate(request));

  let storming = true;
  const bystanders = (async () => {
    const answers = [];
    while (storming) answers.push(await readAnswer(client.generate(request)));
    return answers;
  })();
  const overGrpc = async () => {
    for await (const _ of client.generate({ input: textInput("Cancel me") })) break;
  };
  const overHttp = async () =>
    (await postJson(`${gateway.url}/v1/completions`, { prompt: "Cancel me", stream: true })).body.cancel();
  await Promise.all(
    range(50).map(async () => {
      for (const turn of range(110)) await (turn < 100 ? overGrpc() : overHttp());
    }),
  );
  storming = false;
  // One entry in `workers` means that the stream to the worker never broke.
  for (const answer of await bystanders) expect(answer).toEqual(expected);
  await expectNothingLeft(gateway);
});
