import { execFileSync } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import OpenAI from "openai";
import { afterEach, describe, expect, test } from "vitest";
import { GatewayClient } from "../../../../src/index.js";
import { scratchFolder } from "../../../common/support/scratch-folder.js";
import greedy from "../../../fixtures/reference/greedy.json" with { type: "json" };
import { ggufOf } from "../../../support/gguf.js";
import { findProgram, lacks } from "../../../support/programs.js";
import { postJson, readAnswer, textInput } from "../../../support/requests.js";
import { faultIn, record } from "../../../support/schemas.js";
import { isAlive, killAll, MODEL, readyWorkers, runStator, spawnUp } from "../../../support/stator-process.js";

afterEach(killAll);

const childOf = (pid: number) => Number(execFileSync("pgrep", ["-P", String(pid)], { encoding: "utf8" }));

describe.skipIf(lacks("llama-server") || lacks("pgrep"))("a GGUF file", () => {
  const env = () => ({ PATH: dirname(findProgram("llama-server")) + delimiter + process.env.PATH });
  async function up() {
    const mesh = await spawnUp(["--model", await ggufOf(MODEL), "--context-length=512", "--engine-args=--threads 1"], {
      env: env(),
    });
    const [worker] = await readyWorkers(mesh);
    return { mesh, worker, serverPid: () => childOf(childOf(worker.pid)) };
  }

  test("is served by one command with a tool loop, an answer outlives the server, and a stop leaves no process", async () => {
    const { mesh, worker, serverPid } = await up();
    expect(worker).toMatchObject({ engine: "llamacpp", model: "model" });
    const [{ messages, prompt }] = greedy.cases;
    expect((await (await postJson(`${mesh.url}/tokenize`, { messages })).json()).tokens).toEqual(prompt);
    const reply = await (await postJson(`${mesh.url}/v1/chat/completions`, { messages, temperature: 0 })).json();
    expect(reply.choices[0]).toMatchObject({
      message: { content: "The capital of France is Paris." },
      finish_reason: "stop",
    });

    const { completions } = new OpenAI({ baseURL: `${mesh.url}/v1`, apiKey: "none" }).chat;
    const parameters = record({ city: { enum: ["Paris", "Zürich"] } });
    const tools = [{ type: "function", function: { name: "weather", parameters, strict: true } }];
    const turns = [{ role: "user", content: "How warm is it in Paris?" }];
    const ask = (more) =>
      completions.stream({ model: "model", messages: turns, tools, temperature: 0, ...more }).finalMessage();
    // So small a model makes no call unless it must.
    turns.push(await ask({ tool_choice: "required", parallel_tool_calls: false }));
    const [call] = turns[1].tool_calls;
    expect([call.function.name, faultIn(call.function.arguments, parameters)]).toEqual(["weather", undefined]);
    turns.push({ role: "tool", tool_call_id: call.id, content: "It is 17 degrees." });
    expect((await ask({ max_tokens: 24 })).content).toContain("17");

    const client = new GatewayClient(mesh.address);
    const story = { input: textInput("Once upon a time"), maxTokens: 40, sampling: { temperature: 0 } };
    const whole = await readAnswer(client.generate(story));
    let killed: number | undefined;
    const cut = await readAnswer(client.generate(story), (_, count) => {
      if (count < 5 || killed) return;
      killed = serverPid();
      process.kill(killed, "SIGKILL");
    });
    client.close();
    expect([cut.text, cut.workers.length]).toEqual([whole.text, 2]);
    expect(mesh.output).toMatch(/restarting llama-server .* cause="llama-server ended with SIGKILL"/);

    const server = serverPid();
    expect(await mesh.kill("SIGTERM")).toMatchObject({ code: 0 });
    expect(isAlive(server)).toBe(false);
  });

  test("leaves no server and no folder behind a worker that is killed", async () => {
    const { worker, serverPid } = await up();
    const server = serverPid();
    const [folder] = /\S+stator-engine-\w+/.exec(
      execFileSync("pgrep", ["-aP", String(worker.pid)], { encoding: "utf8" }),
    );
    expect(existsSync(folder)).toBe(true);
    process.kill(worker.pid, "SIGKILL");
    await expect.poll(() => [isAlive(server), existsSync(folder)]).toEqual([false, false]);
  });

  test("that cannot be served ends the command with the reason", async () => {
    const broken = join(scratchFolder(), "broken.gguf");
    writeFileSync(broken, "This is no model.".repeat(10));
    const model = await ggufOf(MODEL);
    const cases = [
      [["--model", broken], /Cannot read .*broken\.gguf as a GGUF file/],
      [
        ["--model", model, "--engine-command=no-such-program"],
        /"no-such-program" is not on the PATH\. Install llama\.cpp with/,
      ],
      [["--model", model, "--engine-args=--no-such-flag"], /ended with code 1 before it was ready.*--no-such-flag/],
    ];
    for (const [args, reason] of cases) {
      const { code, output } = await runStator(["up", "--port=0", "--mesh-port=0", ...args], { env: env() });
      expect([code, output]).toEqual([1, expect.stringMatching(reason)]);
    }
  });
});
