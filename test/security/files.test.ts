import { generateKeyPairSync, X509Certificate } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { resolveOptions } from "../../src/cli/options/option-spec.js";
import { checkWorker } from "../../src/conformance/check-worker.js";
import { connect, GatewayClient, type MeshOptions } from "../../src/index.js";
import { openRouter, ROUTER_COMMAND_OPTIONS } from "../../src/roles/router.js";
import { TestCa } from "../support/certificates.js";
import { LocalMesh } from "../support/local-mesh.js";
import { lacks } from "../support/programs.js";
import { readAnswer, tokenInput } from "../support/requests.js";
import { range } from "../support/sim-scheduler.js";
import { identityContract } from "./support/identity-contract.js";
import * as probe from "./support/probes.js";

const { endless, follow, meshFor, tryRegister, tryStatus, warnings } = probe;
const uriOf = (service: string) => `spiffe://mesh.test/svc/${service}`;

describe.skipIf(lacks("openssl"))("an identity from PEM files", () => {
  let ca: TestCa;
  beforeAll(() => {
    ca = new TestCa();
  });
  afterAll(() => ca.remove());

  function filesWith(sans?: string[]) {
    const { certFile, keyFile } = ca.issue({ sans });
    return { meshCert: certFile, meshKey: keyFile, meshCa: ca.certFile };
  }
  const optionsOf = (role: string) => filesWith([`URI:${uriOf(`dynamo-${role}`)}`]);

  function localFor(options: MeshOptions) {
    const local = new LocalMesh(meshFor(options));
    onTestFinished(() => local.close());
    return local;
  }

  identityContract({ optionsOf, uriOf, rootsFile: () => ca.certFile });

  test("covers --join, --remote-router, KV transfer and conformance, with a token as well", async () => {
    const as = (role: string, more = {}) => ({ ...optionsOf(role), joinToken: "sixteen-or-more-characters", ...more });
    const router = await openRouter(
      meshFor(as("router")),
      resolveOptions(ROUTER_COMMAND_OPTIONS, { port: 0, meshPort: 0 }, {}),
    );
    const join = router.service.address;
    const gateway = await localFor(as("gateway", { join })).gateway({ remoteRouter: join });
    const decode = await localFor(as("backend", { join })).worker({ role: "decode", simSpeedup: 10 });
    await localFor(as("prefill", { join })).worker({ role: "prefill" });
    await expect.poll(() => [...gateway.peers, ...router.peers].filter((peer) => peer.ready)).toHaveLength(8);
    const client = new GatewayClient(gateway.address);
    onTestFinished(() => client.close());
    const policies = [];
    const request = { input: tokenInput(range(100, 100)), maxTokens: 4 };
    await readAnswer(client.generate(request), ({ route }) => route && policies.push(route.policy));
    expect(policies).toEqual(["remote"]);
    expect(decode.stats()).toMatchObject({ pulledBlocks: 6 });

    const { security } = meshFor(as("operator"));
    const { results } = await checkWorker(decode.address, { security: security.client, pingIntervalMs: 20 });
    expect(results.filter(({ status }) => status === "fail")).toEqual([]);
    expect(results).toContainEqual({ rule: "keepalive", status: "pass" });
  });

  test("a Register cannot speak for another service, by its endpoint, its id or a rank's id", async () => {
    const { service, peers } = await localFor(optionsOf("gateway")).gateway();
    const { address } = service;
    const worker = await meshFor({ ...optionsOf("backend"), join: address }).serve("dynamo.backend.generate", endless);
    await expect.poll(() => [...peers].filter((peer) => peer.ready)).toHaveLength(2);
    const encoder = meshFor(optionsOf("encoder"));
    const endpoint = "dynamo.encoder.generate";
    expect(await tryRegister(encoder, address)).toMatch(/^PermissionDenied.*an instance of dynamo-backend/);
    const ranks = [{ instanceId: worker.id, address }];
    for (const claim of [{ id: worker.id }, { id: service.id }, { dataParallel: { size: 1, ranks } }]) {
      expect(await tryRegister(encoder, address, { endpoint, ...claim })).toMatch(
        /^PermissionDenied.*another service's/,
      );
    }
    expect(await tryRegister(encoder, address, { endpoint })).toBe("served");
  });

  test("a process does not --join a service that is no gateway", async () => {
    const { address } = await meshFor(optionsOf("encoder")).listen("dynamo.encoder.generate", endless);
    const { lines, logger } = warnings();
    await meshFor({ ...optionsOf("backend"), join: address, logger }).serve("dynamo.backend.generate", endless);
    await expect.poll(() => lines.join()).toContain("names dynamo-encoder, and not dynamo-gateway or dynamo-router");
  });

  test("one certificate without a URI serves a whole mesh, but is no peer of those that have names", async () => {
    const shared = filesWith();
    const nameless = await meshFor(shared).listen("dynamo.backend.generate", endless);
    expect(await tryStatus(meshFor(shared), nameless.address, ["dynamo-backend"])).toBe("served");
    const named = await meshFor(optionsOf("backend")).listen("dynamo.backend.generate", endless);
    for (const caller of [shared, filesWith(["URI:spiffe://other.test/svc/dynamo-backend"])]) {
      expect(await tryStatus(meshFor(caller), named.address)).toMatch(/names no service of/);
    }
    expect(await tryStatus(meshFor(optionsOf("gateway")), nameless.address)).toMatch(/names no service of/);
  });

  test("the CA and the certificates are replaced without dropping a stream, and a bad file is ignored", async () => {
    const next = new TestCa("The next CA");
    onTestFinished(() => next.remove());
    const files = { ...filesWith(), meshCa: join(ca.folder, "roots.pem") };
    writeFileSync(files.meshCa, ca.cert);
    const { lines, logger } = warnings();
    const mesh = meshFor({ ...files, logger });
    const service = await mesh.listen("dynamo.backend.generate", endless, { drainTimeoutMs: 0 });
    const reading = follow(await probe.generateAt(mesh, service));
    const leaf = next.issue();

    writeFileSync(files.meshCert, leaf.cert);
    await expect.poll(() => lines.join()).toContain("keeping the last good");
    expect(await tryStatus(mesh, service.address)).toBe("served");

    writeFileSync(files.meshKey, leaf.key);
    writeFileSync(files.meshCa, next.cert);
    const serial = async () => (await probe.certificateAt(mesh, service.address)).serialNumber;
    await expect.poll(serial).toBe(new X509Certificate(leaf.cert).serialNumber);
    expect(await tryStatus(meshFor({ ...filesWith(), meshCa: next.certFile }), service.address)).toMatch(
      /^Unavailable/,
    );
    const { length } = reading.tokens;
    await expect.poll(() => reading.tokens.length).toBeGreaterThan(length);
    expect(reading).toEqual({ tokens: range(reading.tokens.length), error: undefined });
  });

  test.each([
    ["a key of another type", "must hold that certificate's key"],
    ["an expired certificate", "must not have expired"],
  ])("%s does not replace a good one", async (fault, message) => {
    const files = filesWith();
    const { lines, logger } = warnings();
    const { address } = await meshFor({ ...files, logger }).listen("dynamo.backend.generate", endless);
    if (fault === "an expired certificate") {
      const { cert, key } = ca.issue({ days: 0 });
      writeFileSync(files.meshCert, cert);
      writeFileSync(files.meshKey, key);
    } else {
      const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
      writeFileSync(files.meshKey, privateKey.export({ type: "pkcs8", format: "pem" }));
    }
    await expect.poll(() => lines.join()).toContain(message);
    expect(await tryStatus(meshFor(filesWith()), address)).toBe("served");
  });

  test("bad options are refused at once, and no key is shown", () => {
    const good = filesWith();
    const key = readFileSync(good.meshKey, "utf8");
    for (const [changes, message] of [
      [{ meshKey: undefined }, /^give --mesh-cert, --mesh-key and --mesh-ca together$/],
      [{ meshTls: "consul" }, /not both/],
      [{ meshKey: key }, /^--mesh-key must name a file that can be read: \w+$/],
      [{ meshKey: filesWith().meshKey }, /^--mesh-key must hold that certificate's key/],
      [{ meshCert: good.meshKey }, /^--mesh-cert must hold a certificate/],
      [{ meshCa: good.meshKey }, /^--mesh-ca must hold certificates/],
    ] as const) {
      expect(() => connect({ ...good, ...changes })).toThrow(message);
    }
    expect(() => connect({ meshTls: "consul", consul: [] })).toThrow("meshService must be");
    expect(() => connect({ meshTls: "consul", consul: [], meshService: "a" })).toThrow("needs an agent");
  });
});
