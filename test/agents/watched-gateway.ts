import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer, request as forward } from "node:http";
import { pipeline } from "node:stream";
import { buffer } from "node:stream/consumers";
import { StatorProcess } from "../support/stator-process.js";
import { type Agent, runAgent } from "./agents.js";

/** The namespace is new, so any port is free. */
const [PROXY_PORT, PORT, MESH_PORT] = [8000, 8001, 8002];

/** One HTTP request of an agent. The counts are those of the gateway's log. */
export interface Exchange {
  path: string;
  body: string;
  status: number;
  answer: string;
  longestSilenceMs: number;
  requestId?: string;
  /** Such as "request ok". */
  msg?: string;
  promptTokens?: number;
  cachedTokens?: number;
  outputTokens?: number;
  firstTokenMs?: number;
  durationMs?: number;
}

/** A real gateway behind a proxy that writes down every request, since an agent retries without saying so. */
export class WatchedGateway {
  readonly url = `http://127.0.0.1:${PORT}`;
  readonly joinFlag = `--join=127.0.0.1:${MESH_PORT}`;
  readonly process: StatorProcess;
  /** Of the conversation that is going on. */
  exchanges: Exchange[] = [];

  private constructor(flags: string[]) {
    const ports = [`--port=${PORT}`, `--mesh-port=${MESH_PORT}`];
    this.process = new StatorProcess(["gateway", ...ports, "--log-format=json", ...flags]);
  }

  /** Call it only inside `runIsolated`. */
  static async start(flags: string[] = []): Promise<WatchedGateway> {
    execFileSync("ip", ["link", "set", "lo", "up"]);
    const gateway = new WatchedGateway(flags);
    const proxy = createServer((request, response) => gateway.#relay(request, response));
    await Promise.all([
      once(proxy.listen(PROXY_PORT, "127.0.0.1"), "listening"),
      gateway.process.waitFor(/is listening/),
    ]);
    return gateway;
  }

  /** Runs an agent to its end. */
  async converse(agent: Agent, home: string, task: string) {
    this.exchanges = [];
    const failoversBefore = await this.#failovers();
    const result = await runAgent(agent, `http://127.0.0.1:${PROXY_PORT}`, home, task);
    const failovers = (await this.#failovers()) - failoversBefore;
    const lines = this.process.output.split("\n");
    const exchanges = this.exchanges.map((exchange): Exchange => {
      const line = lines.find((text) => text.includes(exchange.requestId) && text.includes('"msg":"request '));
      return { ...JSON.parse(line ?? "{}"), ...exchange };
    });
    return { ...result, failovers, exchanges };
  }

  async #failovers(): Promise<number> {
    const metrics = await (await fetch(`${this.url}/metrics`)).text();
    return [...metrics.matchAll(/^stator_failovers_total\S* (\d+)/gm)].reduce((sum, [, count]) => sum + +count, 0);
  }

  async #relay(request, response) {
    const exchange: Exchange = { path: request.url, body: "", status: 0, answer: "", longestSilenceMs: 0 };
    this.exchanges.push(exchange);
    const body = await buffer(request);
    exchange.body = body.toString();
    let heardAt = performance.now();
    const upstream = forward(this.url + request.url, { method: request.method, headers: request.headers }, (answer) => {
      exchange.status = answer.statusCode;
      exchange.requestId = answer.headers["x-request-id"] as string;
      response.writeHead(answer.statusCode, answer.headers).flushHeaders();
      answer.setEncoding("utf8").on("data", (text) => {
        exchange.answer += text;
        exchange.longestSilenceMs = Math.max(exchange.longestSilenceMs, performance.now() - heardAt);
        heardAt = performance.now();
      });
      pipeline(answer, response, () => {});
    });
    upstream.on("error", () => response.destroy()).end(body);
  }
}
