import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { expect, onTestFinished, test } from "vitest";
import { routeReason } from "../../src/dashboard/browser/route-reason.js";
import { GenerateService } from "../../src/gen/stator/v1/generate_pb.js";
import { MeshService } from "../../src/gen/stator/v1/mesh_pb.js";
import { ModelService } from "../../src/gen/stator/v1/model_pb.js";
import { LocalMesh } from "../support/local-mesh.js";
import { collect, postJson, textInput } from "../support/requests.js";
import { scriptedChat } from "./scripted-chat.js";

const KEY = "sk-operator-0123456789";

test("a request that is turned away has a row that says why, by whatever protocol it came", async () => {
  const local = new LocalMesh();
  onTestFinished(() => local.close());
  const { url, service } = await local.gateway({ apiKey: KEY, rateLimit: 1 });
  const worker = await scriptedChat(local, "chat");
  const headers = { authorization: `Bearer ${KEY}` };
  const transport = createGrpcTransport({ baseUrl: url });
  const post = async (id: string, fields = {}) => {
    const body = { model: "chat", messages: [{ role: "user", content: "Hi" }], stream: true, ...fields };
    return (await postJson(`${url}/v1/chat/completions`, body, { headers: { ...headers, "x-request-id": id } })).status;
  };
  const start = (requestId: string) => ({ start: { requestId, model: "chat", input: textInput("Hi") } });

  // This answer never ends, which holds the drain open.
  worker.answerWith([{ text: "So far" }]);
  const statuses = [await post("open"), await post("limited"), await post("bad", { temperature: "a secret" })];
  void service.drain();
  statuses.push(await post("late"));
  expect(statuses).toEqual([200, 429, 400, 503]);
  const generating = createClient(GenerateService, transport).generateOne(start("stream"), { headers });
  await expect(collect(generating)).rejects.toThrow("draining");
  await expect(createClient(ModelService, transport).tokenize(start("unary"), { headers })).rejects.toThrow("draining");

  const { recent, lastMinute } = await createClient(MeshService, transport).getActivity({}, { headers });
  const drained = ["unavailable", `Refused: ${service.id} is draining.`];
  expect(recent.toReversed().map((row) => [row.requestId, row.outcome, routeReason(row)])).toEqual([
    ["limited", "limited", expect.stringMatching(/^Refused: .*1 requests a minute/)],
    ["bad", "invalid", "Refused as invalid."],
    ["late", ...drained],
    ["stream", ...drained],
    ["unary", ...drained],
  ]);
  expect(recent.at(-1)).toMatchObject({ keyName: "--api-key 1", model: "chat" });
  expect(lastMinute.failuresPerSecond).toBeGreaterThan(0);
});
