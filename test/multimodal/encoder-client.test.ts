import { afterEach, expect, test, vi } from "vitest";
import { Code, StatorError } from "../../src/common/stator-error.js";
import { EncodeService } from "../../src/gen/stator/v1/encode_pb.js";
import { MediaKind } from "../../src/gen/stator/v1/generate_pb.js";
import { connect, ModelInput, Role } from "../../src/index.js";
import { EncoderClient } from "../../src/multimodal/encoder-client.js";
import { GrpcServer } from "../../src/rpc/grpc-server.js";
import { bind } from "../../src/rpc/service-binding.js";
import { silent } from "../support/local-mesh.js";

const endpoint = "dyn://test.encoder.generate";
let mesh;
afterEach(() => mesh.close());

/** Two encoders, of which the first to be asked meets `fault`. No loss is allowed. */
async function encodeWith(fault) {
  mesh = connect({ logger: silent });
  const listen = vi.spyOn(GrpcServer.prototype, "listen");
  let calls = 0;
  for (const index of [0, 1]) {
    const encode = () => (calls++ > 0 ? { text: "done" } : fault(listen.mock.contexts[index]));
    const model = { name: "eyes", input: ModelInput.TEXT, media: [MediaKind.IMAGE] };
    await mesh.serve(endpoint, () => [], { role: Role.ENCODER, model, services: [bind(EncodeService, { encode })] });
  }
  const options = { endpoint, model: "eyes", maxFailovers: 0, failoverTimeoutMs: 30_000, logger: silent };
  const client = new EncoderClient(mesh.peers("test"), options);
  await expect.poll(() => client.ready.length).toBe(2);
  return client
    .encode(MediaKind.IMAGE, Uint8Array.of(1), new AbortController().signal)
    .finally(() => listen.mockRestore());
}

test("an encoder that drains is no loss", async () => {
  const drains = () => Promise.reject(new StatorError(Code.Unavailable, "draining"));
  expect(await encodeWith(drains)).toMatchObject({ text: "done" });
});

test("an encoder whose connection breaks is one", async () => {
  const dies = (server) => new Promise(() => void server.close());
  await expect(encodeWith(dies)).rejects.toMatchObject({
    code: Code.Aborted,
    message: expect.stringContaining("failed on 1 image encoders"),
  });
});
