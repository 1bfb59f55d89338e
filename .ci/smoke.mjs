// Usage: node smoke.mjs COMMAND...  Runs `COMMAND up`, asks it a question by HTTP and by gRPC, and stops it.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

const QUESTION = "What is the capital of France?";
const [program, ...args] = process.argv.slice(2);
const flags = ["--model=HuggingFaceTB/SmolLM2-135M-Instruct", "--port=0", "--mesh-port=0"];
const up = spawn(program, [...args, "up", ...flags], { stdio: ["ignore", "pipe", "inherit"], timeout: 300_000 });
const exited = once(up, "exit");
try {
  let url;
  for await (const line of createInterface(up.stdout)) {
    url = /Stator is ready: .* at (\S+)/.exec(line)?.[1];
    if (url) break;
  }
  assert.ok(url, "stator up ended before it was ready");
  const body = JSON.stringify({ messages: [{ role: "user", content: QUESTION }], temperature: 0 });
  assert.match(await (await fetch(`${url}/v1/chat/completions`, { method: "POST", body })).text(), /Paris/);
  for (const path of ["/", "/dashboard/main.js"]) assert.equal((await fetch(url + path)).status, 200);
  const constrained = {
    ...JSON.parse(body),
    response_format: { type: "json_schema", json_schema: { schema: { enum: [7] } } },
  };
  const answer = await fetch(`${url}/v1/chat/completions`, { method: "POST", body: JSON.stringify(constrained) });
  assert.equal(JSON.parse((await answer.json()).choices[0].message.content), 7);
  assert.match(String(execFileSync(program, [...args, "chat", "--url", url, "--temperature=0", QUESTION])), /Paris/);
} finally {
  up.kill("SIGTERM");
}
assert.deepEqual(await exited, [0, null]);
console.log(`${[program, ...args].join(" ")} serves on Node ${process.version}`);
