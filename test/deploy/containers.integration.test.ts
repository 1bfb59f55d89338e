import { cpSync, existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Command } from "commander";
import { describe, expect, onTestFinished, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { PLANNER_COMMAND_OPTIONS } from "../../src/cli/commands/planner.js";
import { UP_COMMAND_OPTIONS } from "../../src/cli/commands/up.js";
import { addOptions } from "../../src/cli/options/option-help.js";
import { resolveOptions, variableOf } from "../../src/cli/options/option-spec.js";
import { GATEWAY_COMMAND_OPTIONS } from "../../src/roles/gateway.js";
import { WORKER_COMMAND_OPTIONS } from "../../src/roles/worker.js";
import { parseMeshFile } from "../../src/up/mesh-file/parse-mesh-file.js";
import { lacks } from "../support/programs.js";
import { deployFile, run } from "./support.js";

const COMMANDS = {
  up: UP_COMMAND_OPTIONS,
  gateway: GATEWAY_COMMAND_OPTIONS,
  worker: WORKER_COMMAND_OPTIONS,
  planner: PLANNER_COMMAND_OPTIONS,
};
const SECRET = "sixteen-characters";

const dockerfile = readFileSync(deployFile("docker/Dockerfile"), "utf8");
const instruction = (name) => new RegExp(`^${name} (.*)`, "m").exec(dockerfile)[1];
const imageVariables = Object.fromEntries(
  instruction("ENV")
    .split(" ")
    .map((pair) => pair.split("=")),
);

/** What Stator makes of a container's settings. Unlike Stator, it throws on a variable that is no option. */
function optionsOf([name, ...args]: string[], variables = {}) {
  const specs = COMMANDS[name];
  const environment = { ...imageVariables, ...variables };
  const known = Object.keys(specs).map(variableOf);
  const unknown = Object.keys(environment).find((one) => one.startsWith("STATOR_") && !known.includes(one));
  if (unknown) throw new Error(`stator ${name} does not read ${unknown}`);
  const command = addOptions(new Command().exitOverride(), specs).parse(args, { from: "user" });
  return resolveOptions(specs, command.opts(), environment);
}

test("Stator accepts the image's command and variables", () => {
  expect(optionsOf(JSON.parse(instruction("CMD")))).toMatchObject({ port: Number(instruction("EXPOSE")) });
  expect(() => optionsOf(["worker"], { STATOR_MODLE: "x" })).toThrow("does not read STATOR_MODLE");
});

describe.skipIf(lacks("docker-compose"))("the Compose files", () => {
  const env = { STATOR_API_KEY: SECRET, STATOR_JOIN_TOKEN: SECRET, GRAFANA_PASSWORD: SECRET, WORKERS: "3" };
  async function servicesOf(files, overrides = {}) {
    const args = [...files.map((file) => `--file=${deployFile(`docker/${file}`)}`), "config", "--format=json"];
    return JSON.parse(await run("docker-compose", args, { env: { ...env, ...overrides } })).services;
  }

  test("give workers the gateway's mesh port and token, and time to drain", async () => {
    const services = await servicesOf(["compose.yaml"]);
    for (const { command, environment, stop_grace_period } of [services.gateway, services.worker]) {
      const options = optionsOf(command, environment);
      expect(options.joinToken).toBe(SECRET);
      expect(Number.parseFloat(stop_grace_period)).toBeGreaterThan(options.drainTimeout);
    }
    const worker = optionsOf(services.worker.command, services.worker.environment);
    expect(worker).toMatchObject({ join: "gateway:7000", workersOnHost: services.worker.deploy.replicas });
  });

  test.each(["STATOR_API_KEY", "STATOR_JOIN_TOKEN"])("start nothing without %s", async (name) => {
    await expect(servicesOf(["compose.yaml"], { [name]: "" })).rejects.toThrow(name);
  });

  test("add monitoring from files that exist", async () => {
    const { gateway, prometheus, grafana } = await servicesOf(["compose.yaml", "compose.monitoring.yaml"]);
    expect(optionsOf(gateway.command, gateway.environment)).toMatchObject({ consul: "consul:8500", apiKey: SECRET });
    for (const { source } of [...prometheus.volumes, ...grafana.volumes]) expect(source).toSatisfy(existsSync);
  });
});

/** A container's variables as the kubelet sets them. `$(NAME)` expands only to a variable that comes earlier. */
function variablesOf({ env, envFrom = [] }, resources) {
  const mapOf = (name) => resources.find(({ kind, metadata }) => kind === "ConfigMap" && metadata.name === name).data;
  const variables = Object.assign({}, ...envFrom.map(({ configMapRef }) => mapOf(configMapRef.name)));
  for (const { name, value, valueFrom } of env) {
    if (valueFrom) variables[name] = valueFrom.secretKeyRef ? SECRET : "10.0.0.1";
    else variables[name] = value.replace(/\$\((\w+)\)/g, (whole, other) => variables[other] ?? whole);
  }
  return variables;
}

describe.skipIf(lacks("kustomize"))("the Kubernetes manifests", () => {
  test.each(["gateway", "worker"])("agree with the %s's options on ports and times", async (role) => {
    const built = await run("kustomize", ["build", deployFile("kubernetes")]);
    const resources = parseAllDocuments(built).map((document) => document.toJS());
    const specOf = (kind) => resources.find((one) => one.kind === kind && one.metadata.name === `stator-${role}`).spec;
    const { spec: pod, metadata } = specOf("Deployment").template;
    const [container] = pod.containers;
    const options = optionsOf(container.args, variablesOf(container, resources));
    expect(options).toMatchObject({ consul: "10.0.0.1:8500", meshTls: "consul" });

    const ports = Object.fromEntries(container.ports.map(({ name, containerPort }) => [name, containerPort]));
    const { meshPort: mesh, metricsPort: metrics, port, kvTransferPort: kv } = options;
    expect(ports).toEqual({ mesh, metrics, public: port, kv });
    for (const { httpGet } of [container.startupProbe, container.readinessProbe, container.livenessProbe]) {
      expect(ports).toHaveProperty(httpGet.port);
    }
    const preStopSeconds = Number(container.lifecycle?.preStop.exec.command[1] ?? 0);
    expect(pod.terminationGracePeriodSeconds).toBeGreaterThan(options.drainTimeout + preStopSeconds);
    expect(specOf("PodDisruptionBudget").selector.matchLabels).toEqual(metadata.labels);
  });

  async function buildUncommenting(line) {
    const folder = mkdtempSync(join(tmpdir(), "stator-kubernetes-"));
    onTestFinished(() => rmSync(folder, { recursive: true }));
    cpSync(deployFile("kubernetes"), folder, { recursive: true });
    const file = join(folder, "kustomization.yaml");
    writeFileSync(file, readFileSync(file, "utf8").replace(`# ${line}`, line));
    return parseAllDocuments(await run("kustomize", ["build", folder])).map((document) => document.toJS());
  }

  test("give KEDA and the planners the same service, model and range", async () => {
    const resources = await buildUncommenting("components:");
    const named = (kind, name) => resources.find((one) => one.kind === kind && one.metadata.name === name);
    const { containers, volumes } = named("Deployment", "stator-planner").spec.template.spec;
    const options = optionsOf(containers[0].args, variablesOf(containers[0], resources));
    expect(options).toMatchObject({ consul: "10.0.0.1:8500", metricsPort: 9400, file: "/etc/stator/mesh.yaml" });
    const { data } = named("ConfigMap", volumes.find(({ configMap }) => configMap).configMap.name);
    const [{ name, settings }] = parseMeshFile(data["mesh.yaml"], "mesh.yaml").services;

    const { scaleTargetRef, minReplicaCount, maxReplicaCount, triggers } = named("ScaledObject", "stator-worker").spec;
    const workers = named("Deployment", scaleTargetRef.name).spec;
    const model = variablesOf(workers.template.spec.containers[0], resources).STATOR_MODEL;
    expect(settings).toMatchObject({ model, minReplicas: minReplicaCount, maxReplicas: maxReplicaCount });
    expect(triggers[0].metadata.query).toContain(`service="${name}"`);
    expect(workers).not.toHaveProperty("replicas");
  });

  test("reach a Consul that has TLS, once its patch is uncommented", async () => {
    const resources = await buildUncommenting("- { path: consul-tls");
    const pods = resources.filter(({ kind }) => kind === "Deployment").map(({ spec }) => spec.template.spec);
    expect(pods).toHaveLength(2);
    for (const { containers, volumes } of pods) {
      const [container] = containers;
      const variables = variablesOf(container, resources);
      expect(optionsOf(container.args, variables)).toMatchObject({
        consul: "https://10.0.0.1:8501",
        meshTls: "consul",
      });
      const mount = container.volumeMounts.find(({ mountPath }) => variables.CONSUL_CACERT === `${mountPath}/tls.crt`);
      expect(volumes).toContainEqual({ name: mount.name, configMap: { name: "consul-ca" } });
    }
  });
});
