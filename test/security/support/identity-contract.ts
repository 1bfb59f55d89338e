import { X509Certificate } from "node:crypto";
import { expect, onTestFinished, test } from "vitest";
import type { MeshOptions } from "../../../src/index.js";
import { openIdentity } from "../../../src/security/open-identity.js";
import { TestCa } from "../../support/certificates.js";
import { silent } from "../../support/local-mesh.js";
import { endless, meshFor, tryHealth, tryStatus } from "./probes.js";

export interface IdentitySource {
  /** The options of the service dynamo-ROLE. The gateway may call the encoder. */
  optionsOf(role: "gateway" | "encoder"): MeshOptions;
  uriOf(service: string): Promise<string> | string;
  rootsFile(): Promise<string> | string;
}

/** What every source of identities must do. */
export function identityContract(source: IdentitySource) {
  const serve = () => meshFor(source.optionsOf("encoder")).listen("dynamo.encoder.generate", endless);

  /** Claims a service's URI, and trusts the mesh's roots, so that any refusal is the other side's. */
  async function forger(service: string) {
    const foreign = new TestCa("Another CA");
    onTestFinished(() => foreign.remove());
    const { certFile, keyFile } = foreign.issue({ name: service, sans: [`URI:${await source.uriOf(service)}`] });
    return meshFor({ meshCert: certFile, meshKey: keyFile, meshCa: await source.rootsFile() });
  }

  test("gives a certificate that names its service", async () => {
    const identity = openIdentity(source.optionsOf("gateway"), silent);
    onTestFinished(() => identity.close());
    expect(identity.service).toBe("dynamo-gateway");
    await identity.changes.until(() => identity.certificates !== undefined);
    const { subjectAltName } = new X509Certificate(identity.certificates.cert);
    expect(subjectAltName).toContain(`URI:${await source.uriOf("dynamo-gateway")}`);
  });

  test("a server takes a peer, and no one without a certificate or with a foreign one", async () => {
    const { address } = await serve();
    await expect.poll(() => tryStatus(meshFor(source.optionsOf("gateway")), address)).toBe("served");
    expect(await tryHealth(meshFor(), address)).toMatch(/^Unavailable/);
    expect(await tryHealth(await forger("dynamo-gateway"), address)).toMatch(/^Unavailable/);
  });

  test("a client refuses a server of another service, of a foreign CA, or in plain text", async () => {
    const client = meshFor(source.optionsOf("gateway"));
    const { address } = await serve();
    await expect.poll(() => tryStatus(client, address, ["dynamo-encoder"])).toBe("served");
    expect(await tryStatus(client, address, ["dynamo-backend"])).toMatch(
      /names dynamo-encoder, and not dynamo-backend/,
    );
    const forged = await (await forger("dynamo-encoder")).listen("dynamo.encoder.generate", endless);
    expect(await tryStatus(client, forged.address)).toMatch(/unable to verify|self.signed|unable to get/);
    const plain = await meshFor().listen("dynamo.encoder.generate", endless);
    expect(await tryStatus(client, plain.address)).toMatch(/^Unavailable/);
  });

  test("a process serves only its own service's endpoints", async () => {
    await expect(meshFor(source.optionsOf("encoder")).listen("dynamo.gateway.generate", endless)).rejects.toThrow(
      "endpoint must be of the service dynamo-encoder",
    );
  });
}
