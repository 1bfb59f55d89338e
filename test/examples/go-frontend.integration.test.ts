import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { LocalMesh } from "../support/local-mesh.js";
import { lacks } from "../support/programs.js";
import { postJson } from "../support/requests.js";
import { meshOf } from "../support/stator-process.js";
import { buildExample } from "./support/build-example.js";

const promptFrom = (first: number, length = 40) => Array.from({ length }, (_, index) => first + index);

describe.skipIf(lacks("go"))("the Go front end", () => {
  const local = new LocalMesh();
  let example;
  let gateway;
  let workers;
  beforeAll(async () => {
    example = await buildExample("go");
    workers = [await local.worker(), await local.worker(), await local.worker()];
    gateway = await local.gateway();
  });
  afterAll(() => Promise.all([local.close(), example?.remove()]));

  async function frontend(prompt: number[], flags = "") {
    const result = await example.run(`bin/frontend -router ${gateway.service.address} ${flags} ${prompt.join(" ")}`);
    return { ...result, ...Object.fromEntries(result.stdout.split("\n").map((line) => line.split(": "))) };
  }
  const bookings = async () => (await meshOf(gateway)).gateways[0].stats.bookings;

  test("hashes the published vectors", async () => {
    const { code, stdout } = await example.run("go test -vet=off -v ./frontend");
    expect({ code, stdout }).toEqual({ code: 0, stdout: expect.stringContaining("PASS: TestSequenceHashes") });
  });

  test("sends a repeated prompt to the same worker, and releases its bookings", async () => {
    const first = await frontend(promptFrom(1000));
    expect(first).toMatchObject({ code: 0, overlap: "0", cached: "0" });
    expect(first.tokens.split(" ")).toHaveLength(16);
    expect(await frontend(promptFrom(1000))).toMatchObject({ worker: first.worker, overlap: "32", cached: "32" });
    expect(await bookings()).toBe(0);
  });

  test("finds the blocks that a worker hashed, under the same salt only", async () => {
    for (const [index, { id }] of workers.entries()) {
      const prompt = promptFrom(2000 + 100 * index, 70);
      const body = { prompt, max_tokens: 1, worker_id: id, cache_salt: "café" };
      expect((await postJson(`${gateway.url}/v1/completions`, body)).status).toBe(200);
      const forked = [...prompt.slice(0, 50), ...promptFrom(9000, 20)];
      expect(await frontend(forked, "-salt café")).toMatchObject({ worker: id, overlap: "48", cached: "48" });
      expect(await frontend(forked)).toMatchObject({ overlap: "0", cached: "0" });
    }
  });

  test("releases its booking when the worker refuses", async () => {
    const refused = await frontend([4_000_000]);
    expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining("ERROR_CODE_INVALID_ARGUMENT") });
    expect(await bookings()).toBe(0);
  });
});
