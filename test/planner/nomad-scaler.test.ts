import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { NomadJobApi } from "../../src/planner/nomad-api.js";
import { NomadScaler } from "../../src/planner/nomad-scaler.js";

/** For the answers that the test with a real Nomad cannot bring about at will. */
async function scriptedNomad() {
  const nomad = { count: 1, refusal: "", allocations: [], calls: [], leading: new AbortController() };
  const server = createServer(async (request, response) => {
    nomad.calls.push([request.url, request.headers["x-nomad-token"]]);
    if (request.method === "POST") {
      if (nomad.refusal) return response.writeHead(400).end(nomad.refusal);
      nomad.count = (await json(request)).Count;
    }
    const status = { JobModifyIndex: 10, TaskGroups: { worker: { Desired: nomad.count, Running: 0 } } };
    response.end(JSON.stringify(request.url.includes("/allocations") ? nomad.allocations : status));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const env = { NOMAD_TOKEN: "a-token", NOMAD_NAMESPACE: "models" };
  const api = new NomadJobApi(`http://127.0.0.1:${server.address().port}`, "my job", env);
  onTestFinished(() => api.close().then(() => void server.close()));
  return { nomad, scaler: new NomadScaler(api, { info() {} }, nomad.leading.signal) };
}

test("the last count that a deployment held up is set once that has ended", async () => {
  const { nomad, scaler } = await scriptedNomad();
  nomad.refusal = "job scaling blocked due to active deployment";
  for (const count of [2, 3]) await scaler.scale("worker", count, "load");
  expect([await scaler.count("worker"), nomad.count]).toEqual([3, 1]);
  nomad.refusal = "";
  expect([await scaler.count("worker"), nomad.count]).toEqual([3, 3]);
  expect(nomad.calls[0]).toEqual(["/v1/job/my%20job/scale?namespace=models", "a-token"]);
});

test("any other refusal is passed on, and a planner that has lost the lead writes nothing", async () => {
  const { nomad, scaler } = await scriptedNomad();
  nomad.refusal = "group count was greater than scaling policy maximum: 9 > 4";
  await expect(scaler.scale("worker", 9, "load")).rejects.toThrow("my job with 400: group count was greater");
  await expect(scaler.count("prefill")).rejects.toThrow('has no group "prefill"; it has worker');
  nomad.refusal = "";
  nomad.leading.abort();
  await expect(scaler.scale("worker", 2, "load")).rejects.toThrow();
  expect(nomad.count).toBe(1);
});

test("only an allocation since the last change counts as a failure to start", async () => {
  const { nomad, scaler } = await scriptedNomad();
  const Events = [
    { Type: "Terminated", DisplayMessage: "Exit Code: 1" },
    { Type: "Not Restarting", DisplayMessage: "Exceeded allowed attempts" },
  ];
  const failed = { TaskGroup: "worker", ClientStatus: "failed", TaskStates: { worker: { Failed: true, Events } } };
  await scaler.scale("worker", 1, "a request");
  nomad.allocations = [{ ...failed, CreateIndex: 9 }];
  expect(await scaler.failureOf("worker")).toBeUndefined();
  nomad.allocations.push({ ...failed, CreateIndex: 11 });
  expect(await scaler.failureOf("worker")).toBe("its Nomad allocation failed: Exit Code: 1");
});
