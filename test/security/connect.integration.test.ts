import { X509Certificate } from "node:crypto";
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { connect, GatewayClient, ModelInput } from "../../src/index.js";
import { TestCa } from "../support/certificates.js";
import { freePorts } from "../support/consul.js";
import { LocalMesh, silent } from "../support/local-mesh.js";
import { findProgram, lacks } from "../support/programs.js";
import { readAnswer, textInput, tokenInput } from "../support/requests.js";
import { range } from "../support/sim-scheduler.js";
import { killAll, MODEL, runStator, StatorProcess } from "../support/stator-process.js";
import { GuardedConsul, INTENTIONS, POLICIES } from "./support/guarded-consul.js";
import { identityContract } from "./support/identity-contract.js";
import * as probe from "./support/probes.js";
import { watchedMesh } from "./support/watched-mesh.js";

const { endless, follow, meshFor, warnings } = probe;
const PROMPT = range(100, 100);

describe.skipIf(lacks("consul") || lacks("openssl"))("a mesh under Consul Connect, ACLs and TLS", () => {
  let consul: GuardedConsul;
  const locals: Record<string, LocalMesh> = {};
  const gatewayLog = warnings();
  let gateway;
  let decode;
  let prefill;
  let client: GatewayClient;

  const ask = (ids: number[], maxTokens = 8) =>
    readAnswer(client.generate({ model: MODEL, input: tokenInput(ids), maxTokens, ignoreEos: true }));
  const peerOf = ({ id }) => [...gateway.peers].find((peer) => peer.id === id);

  /** A service that the documented intentions do not name. */
  async function newService(role: string, more = "") {
    await consul.grant(
      role,
      `service "dynamo-${role}" { policy = "write" }\nservice_prefix "dynamo-" { policy = "read" }\n${more}`,
    );
    return {
      name: `dynamo-${role}`,
      endpoint: `dynamo.${role}.generate`,
      card: { name: role, input: ModelInput.TEXT },
    };
  }

  beforeAll(async () => {
    consul = await new GuardedConsul().start();
    const meshOf = (role, logger = silent) => connect({ ...consul.identity(role), logger, peerTimeoutMs: 20_000 });
    locals.gateway = new LocalMesh(meshOf("gateway", gatewayLog.logger));
    for (const role of ["backend", "prefill"]) locals[role] = watchedMesh(meshOf(role), locals.gateway.mesh);
    gateway = await locals.gateway.gateway();
    decode = await locals.backend.worker({ role: "decode" });
    prefill = await locals.prefill.worker({ role: "prefill" });
    client = new GatewayClient(gateway.address);
  });
  afterEach(killAll);
  afterAll(async () => {
    client?.close();
    await Promise.all(Object.values(locals).map((local) => local.close()));
    await consul?.stop();
  });

  test("an allowed worker serves, with KV from an allowed prefill worker", async () => {
    expect(await ask(PROMPT)).toMatchObject({ workers: [decode.id], tokens: { length: 8 } });
    expect(decode.stats()).toMatchObject({ pulledBlocks: 6, failedPulls: 0 });
    await expect.poll(() => gateway.catalog.pools[0].router.view.index.size).toBeGreaterThan(0);
  });

  test("a peer with no certificate, a foreign CA or a denied intention can neither join nor read KV", async () => {
    const attempts = (mesh, endpoint = "dynamo.backend.generate") =>
      Promise.all([
        probe.tryRegister(mesh, gateway.service.address, { endpoint }),
        probe.tryEvents(mesh, decode.address),
        probe.tryPull(mesh, peerOf(decode).instance, PROMPT),
      ]);
    const all = (pattern) => Array(3).fill(expect.stringMatching(pattern));
    expect(await attempts(meshFor())).toEqual(all(/^Unavailable/));

    // From files, so that it is the servers that refuse.
    const own = await consul.files("dynamo-denied");
    const denied = meshFor(own);
    for (const name of ["dynamo-gateway", "dynamo-backend"]) await consul.intend("dynamo-denied", name, "deny");
    expect(await attempts(denied, "dynamo.denied.generate")).toEqual(all(/^PermissionDenied: no intention/));

    const foreign = new TestCa();
    onTestFinished(() => foreign.remove());
    const { certFile, keyFile } = foreign.issue({ sans: [`URI:${await consul.uriOf("dynamo-gateway")}`] });
    const forger = meshFor({ ...own, meshCert: certFile, meshKey: keyFile });
    expect(await attempts(forger, "dynamo.gateway.generate")).toEqual(all(/^Unavailable/));
    expect(peerOf({ id: "joiner" })).toBeUndefined();

    // The same attempts succeed once they are allowed.
    for (const name of ["dynamo-gateway", "dynamo-backend"]) await consul.intend("dynamo-denied", name, "allow");
    await expect.poll(() => attempts(denied, "dynamo.denied.generate")).toEqual(all(/^served/));
  });

  describe("while the root and every leaf rotate under load", () => {
    const load = { answers: [] as number[], errors: [] as string[], stopped: false, loops: [] as Promise<void>[] };
    let stream;
    let hangUp: AbortController;
    let holder;

    // The other tests run meanwhile, since Consul takes up to 30 s to renew a leaf.
    beforeAll(async () => {
      holder = await locals.backend.mesh.serve("dynamo.backend.hold", endless, { drainTimeoutMs: 0 });
      const holders = locals.gateway.mesh.client("dynamo.backend.hold");
      await holders.waitForInstances();
      hangUp = new AbortController();
      stream = follow(holders.roundRobin({}, { signal: hangUp.signal }));
      let first = 1000;
      load.loops = range(2).map(async () => {
        // Each prompt is new, so each opens a connection for its KV.
        while (!load.stopped) {
          await ask(range(64, first++), 24).then(
            ({ tokens }) => load.answers.push(tokens.length),
            (error) => load.errors.push(error.message),
          );
        }
      });
      await consul.rotateRoot();
    });
    afterAll(async () => {
      load.stopped = true;
      hangUp.abort();
      await Promise.all(load.loops);
    });

    identityContract({
      optionsOf: (role) => consul.identity(role),
      uriOf: (service) => consul.uriOf(service),
      rootsFile: async () => (await consul.files("dynamo-encoder")).meshCa,
    });

    test("the documented policies and intentions let each role call what the docs say, and nothing else", async () => {
      const roles = Object.keys(POLICIES);
      const meshes = roles.map((role) => meshFor(consul.identity(role)));
      const servers = await Promise.all(
        roles.map((role, index) => meshes[index].serve(`dynamo.${role}.probe`, endless)),
      );
      expect(roles).toHaveLength(7);
      for (const [from, mesh] of meshes.entries()) {
        const reached = async () => {
          const outcomes = await Promise.all(servers.map(({ address }) => probe.tryHealth(mesh, address)));
          return roles.filter((_, to) => outcomes[to] === "served").map((role) => `dynamo-${role}`);
        };
        const allowed = INTENTIONS.filter(([source]) => source === `dynamo-${roles[from]}`).map(([, to]) => to);
        await expect.poll(async () => new Set(await reached())).toEqual(new Set(allowed));
      }
      for (const role of ["gateway", "router", "processor", "operator"]) {
        const peers = meshes[roles.indexOf(role)].peers("dynamo");
        await expect
          .poll(() => [...peers].map(({ id }) => id))
          .toEqual(expect.arrayContaining(servers.map(({ id }) => id)));
      }
    });

    test("a worker's token gets no other service's certificate, and the log says so without the token", async () => {
      const { lines, logger } = warnings();
      meshFor({ ...consul.identity("backend"), meshService: "dynamo-gateway", logger });
      await expect.poll(() => lines.join()).toMatch(/cannot get a certificate for dynamo-gateway .*Permission denied/);
      expect(lines.join()).not.toContain(consul.tokens.backend);
    });

    test("a listed worker gets no prompt if it is denied, or is not the service that its record names", async () => {
      const { name, endpoint, card } = await newService("lax");
      let prompts = 0;
      const greet = async function* () {
        yield { text: `prompt ${++prompts}` };
      };
      // It would take anyone that the CA has signed.
      const lax = meshFor({ ...consul.access("lax"), ...(await consul.files(name)) });
      const service = await lax.serve(endpoint, greet, { model: card });
      const greeting = (model) => readAnswer(client.generate({ model, input: textInput("secret"), timeoutMs: 300 }));
      await expect.poll(() => peerOf(service)?.state).toBe("unreachable");
      await expect(greeting("lax")).rejects.toThrow();
      expect(prompts).toBe(0);

      await consul.intend("dynamo-gateway", name, "allow");
      await expect.poll(() => peerOf(service).state).toBe("ready");
      expect((await readAnswer(client.generate({ model: "lax", input: textInput("Hi") }))).text).toBe("prompt 1");

      const misnamed = { ...peerOf(service).instance, id: "misnamed", endpoint: "dynamo.backend.generate" };
      const lease = locals.backend.mesh.registry.register(misnamed);
      onTestFinished(() => lease.release());
      await expect.poll(() => peerOf(misnamed)?.state).toBe("unreachable");
      expect(await probe.tryStatus(locals.gateway.mesh, service.address, ["dynamo-backend"])).toContain(
        "names dynamo-lax",
      );
    });

    test.each(["server", "client"])("the %s ends an open stream when its intention turns to deny", async (enforcer) => {
      const [from, to] = [await newService(`${enforcer}-from`), await newService(`${enforcer}-to`)];
      await consul.intend(from.name, to.name, "allow");
      const optionsOf = async (side, { name }) =>
        side === enforcer ? consul.identity(name.slice("dynamo-".length)) : consul.files(name);
      const service = await meshFor(await optionsOf("server", to)).listen(to.endpoint, endless, { drainTimeoutMs: 0 });
      const reading = follow(await probe.generateAt(meshFor(await optionsOf("client", from)), service));
      await expect.poll(() => reading.tokens.length).toBeGreaterThan(0);
      await consul.intend(from.name, to.name, "deny");
      await expect
        .poll(() => reading.error?.message)
        .toMatch(enforcer === "server" ? /no intention/ : /lost the connection/);
      await expect.poll(() => service.requests.size).toBe(0);
    });

    test("a worker joins a gateway that may register it", async () => {
      const { name, endpoint, card } = await newService("joiner");
      await consul.grant("relay", `${POLICIES.gateway}\nservice "${name}" { policy = "write" }`);
      await consul.intend(name, "dynamo-gateway", "allow");
      await consul.intend("dynamo-gateway", name, "allow");
      const relay = new LocalMesh(
        connect({ ...consul.identity("relay"), meshService: "dynamo-gateway", logger: silent }),
      );
      onTestFinished(() => relay.close());
      const join = (await relay.gateway()).service.address;
      const service = await meshFor({ join, ...(await consul.files(name)) }).serve(endpoint, endless, { model: card });
      await expect.poll(() => peerOf(service)?.state).toBe("ready");
      await service.drain(0);
    });

    test("a stream passes through `consul connect proxy`, from a native gateway and from another proxy", async () => {
      const { name, endpoint } = await newService("proxied", 'service "dynamo-proxied-proxy" { policy = "write" }');
      await consul.intend("dynamo-gateway", name, "allow");
      const [port, publicPort, upstreamPort] = await freePorts(3);
      const proxy = (role: string, ...flags: string[]) =>
        new StatorProcess(["connect", "proxy", `-service=dynamo-${role}`, ...flags], {
          command: [findProgram("consul")],
          env: { CONSUL_HTTP_ADDR: consul.address, ...consul.variables(role) },
        });
      const inbound = proxy(
        "proxied",
        `-service-addr=127.0.0.1:${port}`,
        `-listen=127.0.0.1:${publicPort}`,
        "-register",
      );
      const outbound = proxy("gateway", `-upstream=${name}:${upstreamPort}`);
      const plain = watchedMesh(meshFor(consul.access("proxied")), locals.gateway.mesh);
      onTestFinished(() => plain.close());
      await Promise.all([inbound, outbound].map((each) => each.waitFor(/Starting listener/)));
      const flags = { endpoint, servedModelName: "proxied", meshPort: port, prefixPull: "never" };
      const request = { model: "proxied", input: tokenInput(PROMPT), maxTokens: 20, ignoreEos: true };

      const fronted = await plain.worker({ ...flags, advertise: `127.0.0.1:${publicPort}` });
      expect(await readAnswer(client.generate(request))).toMatchObject({
        workers: [fronted.id],
        tokens: { length: 20 },
      });
      await fronted.drain(0);

      const plainGateway = new LocalMesh(connect({ ...consul.access("gateway"), logger: silent }));
      onTestFinished(() => plainGateway.close());
      const behind = watchedMesh(meshFor(consul.access("proxied")), plainGateway.mesh);
      onTestFinished(() => behind.close());
      const upstream = await behind.worker({ ...flags, advertise: `127.0.0.1:${upstreamPort}` });
      const plainClient = new GatewayClient((await plainGateway.gateway()).address);
      onTestFinished(() => plainClient.close());
      expect(await readAnswer(plainClient.generate(request))).toMatchObject({
        workers: [upstream.id],
        tokens: { length: 20 },
      });
      await outbound.kill();
      await expect.poll(() => plainGateway.mesh.client(endpoint).instances).toEqual([]);
    });

    test("the commands take Consul's variables, and ranks get identities of their own", async () => {
      const flags = ["--consul", consul.address, "--mesh-tls=consul"];
      const model = ["--engine=sim", "--model", MODEL, "--served-model-name=ranked", "--data-parallel-size=2"];
      const worker = new StatorProcess(["worker", ...model, ...flags], { env: consul.variables("backend") });
      const [, id] = await worker.waitFor(/(\S+) heads 2 ranks/);
      await expect
        .poll(() => [...gateway.peers].filter((peer) => peer.headId === id && peer.ready), { timeout: 90_000 })
        .toHaveLength(2);
      const answer = await readAnswer(client.generate({ model: "ranked", input: tokenInput(PROMPT), maxTokens: 2 }));
      expect(answer.workers).toEqual([id]);
      const drain = await runStator(["drain", id, ...flags], { env: consul.variables("operator") });
      expect(drain).toMatchObject({ code: 0, stdout: expect.stringContaining(`${id} has stopped`) });
      expect(await worker.exited).toMatchObject({ code: 0 });
      expect(worker.output).not.toContain(consul.tokens.backend);
    });

    test("nothing was dropped", async () => {
      const { Roots } = await consul.agent.api("agent/connect/ca/roots");
      expect(Roots).toHaveLength(2);
      const newRoot = new X509Certificate(Roots.find(({ Active }) => Active).RootCert);
      for (const { address } of [gateway.service, decode, prefill]) {
        const isRenewed = async () =>
          (await probe.certificateAt(locals.gateway.mesh, address)).verify(newRoot.publicKey);
        await expect.poll(isRenewed, { timeout: 60_000, interval: 250 }).toBe(true);
      }
      const [answers, tokens] = [load.answers.length, stream.tokens.length];
      await expect.poll(() => load.answers.length).toBeGreaterThan(answers + 4);
      await expect.poll(() => stream.error ?? stream.tokens.length > tokens).toBe(true);
      load.stopped = true;
      await Promise.all(load.loops);
      expect(load.errors).toEqual([]);
      expect(new Set(load.answers)).toEqual(new Set([24]));
      expect(stream).toEqual({ tokens: range(stream.tokens.length), error: undefined });
      expect(decode.stats()).toMatchObject({ failedPulls: 0, remotePrefills: load.answers.length + 1 });
      expect(gateway.gateway.monitor.failovers).toBe(0);
      await holder.drain();
    });
  });

  test("with Consul frozen the mesh serves on, and a service that it has not met is refused", async () => {
    await consul.intend("dynamo-newcomer", "dynamo-backend", "allow");
    const newcomer = meshFor(await consul.files("dynamo-newcomer"));
    const { remotePrefills } = decode.stats();
    consul.agent.signal("SIGSTOP");
    try {
      expect(await probe.tryStatus(newcomer, decode.address)).toMatch(/^PermissionDenied/);
      // Until a question about a known service has failed too.
      await expect.poll(() => gatewayLog.lines.join()).toContain("cannot get intentions");
      expect((await ask(range(64, 20_000))).tokens).toHaveLength(8);
      expect(decode.stats()).toMatchObject({ remotePrefills: remotePrefills + 1, failedPulls: 0 });
    } finally {
      consul.agent.signal("SIGCONT");
    }
    await expect.poll(() => probe.tryStatus(newcomer, decode.address)).toBe("served");
  });
});
