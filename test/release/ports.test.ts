import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { freePorts } from "../support/consul.js";
import { findProgram, lacks } from "../support/programs.js";
import { postJson } from "../support/requests.js";
import { killAll, MODEL, readyWorkers } from "../support/stator-process.js";
import { type Build, RELEASES, TODAY } from "./support/builds.js";

/** A gateway, a router and a worker of one build. It has answered once, since a metric with no sample is not shown. */
async function startMesh(build: Build) {
  const gateway = await build.gateway();
  const join = `--join=${gateway.meshAddress}`;
  const [metricsPort, transferPort] = await freePorts(2);
  const [router, worker] = await Promise.all([
    build.router([join]),
    build.worker([join, `--metrics-port=${metricsPort}`, `--kv-transfer-port=${transferPort}`]),
  ]);
  for (const server of [gateway, router]) await vi.waitUntil(async () => (await readyWorkers(server)).length, 30_000);
  const answer = await postJson(`${gateway.url}/v1/completions`, { prompt: "Once", max_tokens: 4, ignore_eos: true });
  expect(await answer.json()).toMatchObject({ usage: { completion_tokens: 4 } });
  return {
    http: { gateway: gateway.url, router: router.url, worker: `http://127.0.0.1:${metricsPort}` },
    grpc: {
      "gateway's public": gateway.address,
      "gateway's mesh": gateway.meshAddress,
      "router's public": router.address,
      "router's mesh": router.meshAddress,
      "worker's mesh": worker.address,
      "worker's KV transfer": `127.0.0.1:${transferPort}`,
    },
  };
}

/** The error for an unknown route lists the routes, except those that end in a name. */
async function pathsOf(url: string): Promise<string[]> {
  const { error } = await (await fetch(`${url}/no-such-route`)).json();
  return [...error.message.split("the routes are ")[1].split(", "), `/v1/models/${MODEL}`];
}

/** The status that each path gives to a GET and to a POST of an empty object, where it takes that method. */
async function routesOf(url: string, paths: string[]): Promise<string[]> {
  const routes = [];
  for (const path of paths) {
    for (const request of [{ method: "GET" }, { method: "POST", body: "{}" }]) {
      const { status, body } = await fetch(url + path, request);
      await body.cancel();
      if (status !== 404 && status !== 405) routes.push(`${request.method} ${path} gives ${status}`);
    }
  }
  return routes;
}

/** Each metric with its type, and each series with each of its labels. */
async function metricsOf(url: string): Promise<string[]> {
  const text = await (await fetch(`${url}/metrics`)).text();
  const series = [...text.matchAll(/^(\w+)\{(.*)\} /gm)];
  return [
    ...text.match(/(?<=^# TYPE ).*/gm),
    ...series.flatMap(([, name, labels]) => labels.match(/\w+(?==")/g).map((label) => `${name}{${label}}`)),
  ];
}

/** Each method that reflection lists, with its service and its signature. */
async function methodsOf(address: string): Promise<string[]> {
  const { stdout } = await promisify(execFile)(findProgram("grpcurl"), ["-plaintext", address, "describe"]);
  const services = [...stdout.matchAll(/^(\S+) is a service:$(.*?)^\}/gms)];
  return services.flatMap(([, name, body]) => body.match(/(?<=^ +)rpc [^;{]*\)/gm).map((rpc) => `${name}: ${rpc}`));
}

let today: Awaited<ReturnType<typeof startMesh>>;
beforeAll(async () => {
  today = await startMesh(TODAY);
});
afterAll(killAll);

describe.each(RELEASES)("the ports keep, from $name,", (release) => {
  let released: typeof today;
  beforeAll(async () => {
    released = await startMesh(release);
  });

  describe.each(["gateway", "router", "worker"])("the %s's", (role) => {
    test("metrics", async () => {
      expect(await metricsOf(released.http[role])).toBeKeptIn(await metricsOf(today.http[role]));
    });

    test("HTTP routes", async () => {
      const paths = await pathsOf(released.http[role]);
      expect(await routesOf(released.http[role], paths)).toBeKeptIn(await routesOf(today.http[role], paths));
    });
  });

  test.skipIf(lacks("grpcurl"))("every gRPC method", async () => {
    for (const port of Object.keys(released.grpc)) {
      expect(await methodsOf(released.grpc[port]), `the ${port} port`).toBeKeptIn(await methodsOf(today.grpc[port]));
    }
  });
});
