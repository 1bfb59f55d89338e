import { describe, expect, onTestFinished, test, vi } from "vitest";
import { DRAIN_OPTIONS, runDrain } from "../../src/cli/commands/drain.js";
import { resolveOptions } from "../../src/cli/options/option-spec.js";
import { readMesh } from "../../src/roles/operator.js";
import { TestCa } from "../support/certificates.js";
import { ENDPOINT, LocalMesh } from "../support/local-mesh.js";
import { lacks } from "../support/programs.js";
import { endless, meshFor } from "./support/probes.js";

describe.skipIf(lacks("openssl"))("status and drain", () => {
  test("read the mesh over https with an API key, which alone drains nothing", async () => {
    const ca = new TestCa();
    onTestFinished(() => ca.remove());
    const { certFile, keyFile } = ca.issue();
    const meshFiles = { meshCert: certFile, meshKey: keyFile, meshCa: ca.certFile };
    const apiKey = "an-operators-key-for-this-test";
    const local = new LocalMesh(meshFor(meshFiles));
    onTestFinished(() => local.close());
    const { publicUrl: url } = await local.gateway({ apiKey, tlsCert: certFile, tlsKey: keyFile });
    const { id, closed } = await local.mesh.serve(ENDPOINT, endless);
    const values = (flags = {}) => resolveOptions(DRAIN_OPTIONS, { url, tlsCa: ca.certFile, ...flags }, {});
    const printed = vi.spyOn(process.stdout, "write").mockReturnValue(true);
    onTestFinished(() => printed.mockRestore());

    await expect(readMesh(values())).rejects.toThrow("needs an API key");
    expect(await readMesh(values({ apiKey }))).toMatchObject({ instances: [{ id }] });
    await expect(runDrain(values({ apiKey }), id)).rejects.toThrow(`cannot drain ${id}`);
    await runDrain(values({ apiKey, ...meshFiles }), id);
    await closed;
    expect(printed).toHaveBeenCalledWith(`${id} has stopped\n`);
  });
});
