// Usage: node smoke.mjs COMMAND...  Runs `COMMAND up`, asks it a question by HTTP and by gRPC, and stops it.
// With SMOKE_GATEWAY set to another `stator`, that one is the gateway and the client, and COMMAND only the worker.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { on, once } from "node:events";
import { createInterface } from "node:readline";

const QUESTION = "What is the capital of France?";
const MODEL = "--model=HuggingFaceTB/SmolLM2-135M-Instruct";
const PORTS = ["--port=0", "--mesh-port=0"];
const command = process.argv.slice(2);
const gateway = process.env.SMOKE_GATEWAY;
const started = [];

/** Gives the match of the first line that fits `ready`, on `output`. */
async function start([program, ...args], output, ready) {
  const child = spawn(program, args, { stdio: ["ignore", "pipe", "pipe"], timeout: 300_000 });
  started.push({ child, exited: once(child, "exit") });
  child.stderr.pipe(process.stderr);
  for await (const [line] of on(createInterface(child[output]), "line", { close: ["close"] })) {
    const match = ready.exec(line);
    if (match) return match;
  }
  assert.fail(`${program} ${args.join(" ")} ended before it was ready`);
}

async function startMesh() {
  if (!gateway) return (await start([...command, "up", MODEL, ...PORTS], "stdout", /Stator is ready: .* at (\S+)/))[1];
  const [, url, mesh] = await start([gateway, "gateway", ...PORTS], "stderr", /listening url="(\S+)" mesh="(\S+)"/);
  await start([...command, "worker", MODEL, `--join=${mesh}`], "stderr", / serves /);
  while (!(await fetch(`${url}/health`)).ok) await new Promise((resolve) => setTimeout(resolve, 50));
  return url;
}

const ends = [];
try {
  const url = await startMesh();
  const body = JSON.stringify({ messages: [{ role: "user", content: QUESTION }], temperature: 0 });
  assert.match(await (await fetch(`${url}/v1/chat/completions`, { method: "POST", body })).text(), /Paris/);
  for (const path of ["/", "/dashboard/main.js"]) assert.equal((await fetch(url + path)).status, 200);
  const constrained = {
    ...JSON.parse(body),
    response_format: { type: "json_schema", json_schema: { schema: { enum: [7] } } },
  };
  const answer = await fetch(`${url}/v1/chat/completions`, { method: "POST", body: JSON.stringify(constrained) });
  assert.equal(JSON.parse((await answer.json()).choices[0].message.content), 7);
  const [program, ...args] = gateway ? [gateway] : command;
  assert.match(String(execFileSync(program, [...args, "chat", "--url", url, "--temperature=0", QUESTION])), /Paris/);
} finally {
  for (const { child, exited } of started.toReversed()) {
    child.kill("SIGTERM");
    ends.push(await exited);
  }
}
for (const end of ends) assert.deepEqual(end, [0, null]);
console.log(`${gateway ?? command.join(" ")} serves on Node ${process.version}`);
