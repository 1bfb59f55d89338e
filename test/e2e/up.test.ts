import { execFile } from "node:child_process";
import { delimiter, dirname } from "node:path";
import { promisify } from "node:util";
import OpenAI from "openai";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { findProgram, lacks } from "../support/programs.js";
import { collect } from "../support/requests.js";
import { isAlive, killAll, MODEL, meshOf, readyWorkers, runStator, spawnUp } from "../support/stator-process.js";

const run = promisify(execFile);
const messages = [{ role: "user", content: "What is the capital of Japan?" }];
let up;
let openai: OpenAI;

beforeAll(async () => {
  up = await spawnUp(["--router=round-robin"]);
  openai = new OpenAI({ baseURL: `${up.url}/v1`, apiKey: "none" });
});
afterAll(killAll);

const printedLine = (program: string) => up.stdout.split("\n").find((line) => line.startsWith(`  ${program} `));

test("the OpenAI SDK streams a sensible chat answer and completion", async () => {
  const chunks = await collect(
    await openai.chat.completions.create({ model: MODEL, messages, temperature: 0, stream: true }),
  );
  expect(chunks.length).toBeGreaterThan(5);
  expect(chunks.map(({ choices }) => choices[0].delta.content ?? "").join("")).toContain("Tokyo");
  expect(chunks.at(-1).choices[0].finish_reason).toBe("stop");
  // In transformers each of these tokens wins by about 3 logits or more, so no CPU's rounding changes them.
  const body = { model: MODEL, prompt: "1, 2, 3, 4, 5,", max_tokens: 3, temperature: 0 };
  const pieces = await collect(await openai.completions.create({ ...body, stream: true }));
  expect(pieces.map(({ choices }) => choices[0].text).join("")).toBe(" 6,");
});

test("requests go round two worker processes", async () => {
  const ask = () => openai.chat.completions.create({ model: MODEL, messages, max_tokens: 1 }).withResponse();
  const servers = [await ask(), await ask()].map(({ response }) => response.headers.get("x-stator-worker"));
  const workers = await readyWorkers(up);
  expect(servers.sort()).toEqual(workers.map(({ id }) => id));
  expect(new Set([up.pid, ...workers.map(({ pid }) => pid)]).size).toBe(3);
});

test.skipIf(lacks("curl"))("the printed curl line works as pasted", async () => {
  const { stdout } = await run("sh", ["-c", printedLine("curl")]);
  expect(JSON.parse(stdout).choices[0].message.content).toContain("Paris");
});

describe.skipIf(lacks("grpcurl"))("grpcurl", () => {
  const grpcurl = async (...args) => (await run(findProgram("grpcurl"), ["-plaintext", ...args])).stdout;

  test("the printed line streams, as pasted", async () => {
    const env = { PATH: dirname(findProgram("grpcurl")) + delimiter + process.env.PATH };
    const { stdout } = await run("sh", ["-c", printedLine("grpcurl")], { env });
    const outputs = JSON.parse(`[${stdout.replaceAll("}\n{", "},{")}]`).flatMap((message) => message.outputs);
    expect(outputs.length).toBeGreaterThan(5);
    expect(outputs.map(({ text }) => text ?? "").join("")).toContain("Paris");
  });

  test("lists, describes and checks health on every port", async () => {
    const [worker] = await readyWorkers(up);
    for (const address of [up.address, up.meshAddress, worker.address]) {
      expect(await grpcurl(address, "list")).toContain("stator.v1.GenerateService");
      expect(await grpcurl(address, "describe")).toContain("rpc Generate ( stream .stator.v1.GenerateRequest )");
      expect(await grpcurl(address, "describe", "stator.v1.Start.max_tokens")).toContain("optional uint32 max_tokens");
      expect(await grpcurl(address, "grpc.health.v1.Health/Check")).toContain('"SERVING"');
    }
  });

  test("only mesh ports take registrations and drains", async () => {
    expect(await grpcurl(up.meshAddress, "list")).toMatch(/ControlService.*RegisterService/s);
    expect(await grpcurl(up.address, "list")).not.toMatch(/ControlService|RegisterService/);
  });
});

test("stator chat keeps a conversation", async () => {
  const input = "My name is Ada. Say OK.\nWhat is my name?\n";
  const { code, stdout } = await runStator(["chat", "--url", up.url, "--temperature=0", "--max-tokens=24"], { input });
  expect(code).toBe(0);
  expect(stdout.trimEnd().split("\n").at(-1)).toContain("Ada");
});

test("stator status prints a table, or what /v1/mesh serves", async () => {
  const mesh = await meshOf(up);
  const { stdout } = await runStator(["status", "--url", up.url]);
  for (const { id, pid } of mesh.instances)
    expect(stdout).toMatch(new RegExp(`${id} +worker +ready +${MODEL} +\\S+ +${pid} +0`));
  expect(JSON.parse((await runStator(["status", "--url", up.url, "--json"])).stdout)).toEqual(mesh);
});

test("a crashed worker is restarted, and Ctrl-C leaves no process behind", async () => {
  const [victim] = await readyWorkers(up);
  process.kill(victim.pid, "SIGKILL");
  await expect.poll(async () => (await readyWorkers(up)).filter(({ id }) => id !== victim.id)).toHaveLength(2);
  const pids = (await readyWorkers(up)).map(({ pid }) => pid);
  // A terminal signals every process in the group.
  for (const pid of pids) process.kill(pid, "SIGINT");
  expect(await up.kill("SIGINT")).toEqual({ code: 0, signal: null });
  expect(pids.filter(isAlive)).toEqual([]);
});
