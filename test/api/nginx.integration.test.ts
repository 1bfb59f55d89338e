import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir, userInfo } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import Anthropic from "@anthropic-ai/sdk";
import { createClient } from "@connectrpc/connect";
import { createConnectTransport, createGrpcTransport } from "@connectrpc/connect-node";
import OpenAI from "openai";
import { expect, onTestFinished, test } from "vitest";
import { Code, StatorError } from "../../src/common/stator-error.js";
import { GenerateService } from "../../src/gen/stator/v1/generate_pb.js";
import { freePorts } from "../support/consul.js";
import { LocalMesh } from "../support/local-mesh.js";
import { findProgram, lacks } from "../support/programs.js";
import { chatInput, collect } from "../support/requests.js";
import { spell } from "../support/scripted-model.js";

const SILENCE_MS = 70_000;
/** Tells the test's requests from the gateway's probes, which a healthy worker answers at once. */
const temperature = 0.25;
const messages = [{ role: "user", content: "Hi" }];

/** Nothing is set but addresses, and what keeps it to one process in its own folder. Gives its two URLs. */
async function startNginx(gateway: string, control: string) {
  const folder = mkdtempSync(join(tmpdir(), "stator-nginx-"));
  const [http, grpc] = (await freePorts(2)).map((port) => `127.0.0.1:${port}`);
  const paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`);
  const config = `daemon off; master_process off; user ${userInfo().username}; pid nginx.pid; events {}
    http {
      access_log off; ${paths.join(" ")}
      server {
        listen ${http};
        location / { proxy_pass http://${gateway}; }
        location /control { proxy_pass http://${control}; }
      }
      server { listen ${grpc} http2; location / { grpc_pass grpc://${gateway}; } }
    }`;
  writeFileSync(join(folder, "nginx.conf"), config);
  const args = ["-p", folder, "-c", "nginx.conf", "-e", "stderr"];
  const nginx = spawn(findProgram("nginx"), args, { stdio: ["ignore", "ignore", "inherit"] });
  const exited = once(nginx, "exit");
  onTestFinished(async () => {
    nginx.kill();
    await exited;
    rmSync(folder, { recursive: true });
  });
  await expect.poll(async () => (await fetch(`http://${http}/live`)).status).toBe(200);
  return [`http://${http}`, `http://${grpc}`];
}

/** Each way to ask a model for its answer's text. None tries again. */
function clientsOf(url: string, grpcUrl: string) {
  const openai = new OpenAI({ baseURL: `${url}/v1`, apiKey: "none", maxRetries: 0 });
  const anthropic = new Anthropic({ baseURL: url, apiKey: "none", maxRetries: 0 });
  const grpc = createClient(GenerateService, createGrpcTransport({ baseUrl: grpcUrl }));
  const connect = createClient(GenerateService, createConnectTransport({ baseUrl: url, httpVersion: "1.1" }));
  const chat = (model) => ({ model, messages, temperature, max_tokens: 10 });
  const input = (model) => ({ model, input: "Hi", temperature });
  const start = (model) => ({ model, input: chatInput("Hi"), sampling: { temperature } });
  async function* commands(model) {
    yield { command: { case: "start", value: start(model) } };
  }
  const textOf = async (responses) =>
    (await collect(responses)).flatMap(({ output, outputs = [output] }) => outputs.map(({ text }) => text)).join("");
  const responseText = ({ output }) => output[0].content[0].text;
  return {
    "chat, streamed": (model) => openai.chat.completions.stream(chat(model)).finalContent(),
    "chat, whole": async (model) => (await openai.chat.completions.create(chat(model))).choices?.[0].message.content,
    "responses, streamed": async (model) => responseText(await openai.responses.stream(input(model)).finalResponse()),
    "responses, whole": async (model) => (await openai.responses.create(input(model))).output_text,
    "messages, streamed": (model) => anthropic.messages.stream(chat(model)).finalText(),
    "messages, whole": async (model) => (await anthropic.messages.create(chat(model))).content?.[0].text,
    Generate: (model) => textOf(grpc.generate(commands(model))),
    GenerateOne: (model) => textOf(grpc.generateOne({ start: start(model) })),
    "GenerateOne over Connect": (model) => textOf(connect.generateOne({ start: start(model) })),
  };
}

test.skipIf(lacks("nginx"))("an answer that is silent for 70 s survives nginx with its defaults", async () => {
  const local = new LocalMesh();
  const control = createServer(() => {}).listen(0, "127.0.0.1");
  onTestFinished(() => {
    control.close();
    return local.close();
  });
  const script = await spell("ok");
  const silentAt = (position: number, error?: StatorError) =>
    async function* ({ sampling }, { signal }) {
      for (const [index, token] of script.entries()) {
        if (index === position && sampling.temperature === temperature) {
          await sleep(SILENCE_MS, undefined, { signal });
          if (error) throw error;
        }
        yield { tokenIds: [token] };
      }
    };
  await local.custom(silentAt(0), { name: "before" });
  await local.custom(silentAt(1), { name: "between" });
  await local.custom(silentAt(0, new StatorError(Code.DataLoss, "the logits are not numbers")), { name: "fails" });
  const { address } = await local.gateway();
  const [url, grpcUrl] = await startNginx(address, `127.0.0.1:${control.address().port}`);

  const clients = Object.entries(clientsOf(url, grpcUrl));
  const results = async (model, asked, onError) =>
    Object.fromEntries(await Promise.all(asked.map(async ([name, ask]) => [name, await ask(model).catch(onError)])));
  const all = (asked, result) => Object.fromEntries(asked.map(([name]) => [name, result]));
  const whole = clients.filter(([name]) => name.endsWith("whole"));
  const [before, between, failed, withoutKeepAlives] = await Promise.all([
    results("before", clients, String),
    results("between", clients, String),
    results("fails", whole, () => "thrown"),
    fetch(`${url}/control`),
  ]);
  expect({ before, between, failed, withoutKeepAlives: withoutKeepAlives.status }).toEqual({
    before: all(clients, "ok"),
    between: all(clients, "ok"),
    failed: all(whole, "thrown"),
    withoutKeepAlives: 504,
  });
});
