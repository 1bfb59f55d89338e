import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { describe, expect, test } from "vitest";
import { resolveOptions } from "../../src/cli/options/option-spec.js";
import { ControlService } from "../../src/gen/stator/v1/control_pb.js";
import { KvEventService } from "../../src/gen/stator/v1/kv_event_pb.js";
import { KvTransferService } from "../../src/gen/stator/v1/kv_transfer_pb.js";
import { ModelFileService } from "../../src/gen/stator/v1/model_file_pb.js";
import { RegisterService } from "../../src/gen/stator/v1/register_pb.js";
import { Code } from "../../src/index.js";
import { openRouter, ROUTER_COMMAND_OPTIONS } from "../../src/roles/router.js";
import { lacks } from "../support/programs.js";
import { accessRig, bearer, run } from "./support.js";

const { local } = accessRig();
const MESH_SERVICES = [RegisterService, ControlService, KvEventService, KvTransferService, ModelFileService];
const router = (flags) =>
  openRouter(local.mesh, resolveOptions(ROUTER_COMMAND_OPTIONS, { port: 0, meshPort: 0, ...flags }, {}));

describe.each([
  [
    "gateway",
    (flags) => local.gateway(flags),
    ["Adapter", "Embed", "Generate", "Mesh", "Model", "Transcribe", "Usage"],
  ],
  ["router", router, ["Mesh", "Router"]],
])("a %s's public port", (_, open, ownServices) => {
  test.each([undefined, "sk-operator"])("has no method of the mesh, with the key %s", async (apiKey) => {
    const { publicUrl, service } = await open({ apiKey });
    const transport = createGrpcTransport({ baseUrl: publicUrl });
    for (const { parent, localName, methodKind } of MESH_SERVICES.flatMap(({ methods }) => methods)) {
      const input =
        methodKind === "bidi_streaming"
          ? (async function* () {
              yield {};
            })()
          : {};
      const call = createClient(parent, transport)[localName](input, { headers: bearer(apiKey) });
      const answer = methodKind === "unary" ? call : call[Symbol.asyncIterator]().next();
      await expect(answer, localName).rejects.toMatchObject({ code: Code.Unimplemented });
    }
    expect(service.requests.draining).toBe(false);
  });

  test.skipIf(lacks("grpcurl"))("lists none of them by reflection, which needs a key", async () => {
    const { publicAddress } = await open({ apiKey: "sk-operator" });
    expect(await run("grpcurl", ["-plaintext", publicAddress, "list"])).toContain("Unauthenticated");
    const ask = (...words) =>
      run("grpcurl", ["-plaintext", "-H", "authorization: Bearer sk-operator", publicAddress, ...words]);
    expect((await ask("list")).match(/^stator.*/gm)).toEqual(ownServices.map((name) => `stator.v1.${name}Service`));
    // The messages of MeshService need register.proto, so that file can be read. Its methods are still not served.
    for (const { typeName } of MESH_SERVICES.filter((service) => service !== RegisterService))
      expect(await ask("describe", typeName)).toContain("Symbol not found");
  });
});
