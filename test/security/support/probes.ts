import { createConnection } from "node:net";
import type { TLSSocket } from "node:tls";
import { expect, onTestFinished } from "vitest";
import { parseAddress } from "../../../src/common/address.js";
import { Health } from "../../../src/gen/health/v1/health_pb.js";
import { ControlService } from "../../../src/gen/stator/v1/control_pb.js";
import { KvEventService } from "../../../src/gen/stator/v1/kv_event_pb.js";
import { KvTransferService } from "../../../src/gen/stator/v1/kv_transfer_pb.js";
import { RegisterService } from "../../../src/gen/stator/v1/register_pb.js";
import { Code, connect, type Mesh, type MeshOptions } from "../../../src/index.js";
import { blockHashes } from "../../../src/kv/block-hash.js";
import { GenerateClient } from "../../../src/rpc/generate/client.js";
import { GrpcChannel } from "../../../src/rpc/grpc-channel.js";
import { silent } from "../../support/local-mesh.js";

/** It ends with the test. */
export function meshFor(options: MeshOptions = {}): Mesh {
  const mesh = connect({ logger: silent, ...options });
  onTestFinished(() => mesh.close());
  return mesh;
}

/** A logger that keeps its warnings. */
export function warnings() {
  const lines: string[] = [];
  const warn = (fields, message) => void lines.push(`${message}: ${fields.cause}`);
  return { lines, logger: { debug() {}, info() {}, warn, error: warn } };
}

/** "served", or the name and message of the error. Each probe has a new connection. */
async function outcome(mesh: Mesh, address: string, call, services?: string[]): Promise<string> {
  const channel = new GrpcChannel(address, { security: mesh.security.client, services });
  const over = new AbortController();
  try {
    await call(channel, { signal: over.signal, timeoutMs: 20_000 });
    return "served";
  } catch (error) {
    return `${Code[error.code]}: ${error.message}`;
  } finally {
    over.abort();
    channel.close();
  }
}

async function some(responses, isWanted = (_) => true) {
  for await (const response of responses) if (isWanted(response)) return;
  throw new Error("the stream gave nothing");
}

export const tryHealth = (mesh: Mesh, address: string) =>
  outcome(mesh, address, (channel, options) => channel.client(Health).check({}, options));

export const tryStatus = (mesh: Mesh, address: string, services?: string[]) =>
  outcome(mesh, address, (channel, options) => channel.client(ControlService).getStatus({}, options), services);

export const tryEvents = (mesh: Mesh, address: string) =>
  outcome(mesh, address, (channel, options) => some(channel.client(KvEventService).subscribe({}, options)));

/** It is served only if it gets a block of `tokens`. */
export function tryPull(mesh: Mesh, { kvTransferAddress, card: { fingerprint, blockSize } }, tokens: number[]) {
  const request = { fingerprint, blockSize, blockHashes: blockHashes(tokens, blockSize) };
  return outcome(mesh, kvTransferAddress, (channel, options) =>
    some(channel.client(KvTransferService).pull(request, options), ({ blocks }) => blocks.length > 0),
  );
}

export function tryRegister(mesh: Mesh, address: string, changes = {}) {
  const instance = { id: "joiner", endpoint: "dynamo.backend.generate", address, ...changes };
  async function* requests() {
    yield { instance };
  }
  return outcome(mesh, address, async (channel, options) => {
    // To its end, so that a record that was taken is gone again.
    for await (const _ of channel.client(RegisterService).register(requests(), options));
  });
}

/** The certificate that a new connection is shown. */
export async function certificateAt(mesh: Mesh, address: string) {
  const socket = (await mesh.security.client.secure(createConnection(parseAddress(address, "address")))) as TLSSocket;
  const certificate = socket.getPeerX509Certificate();
  socket.destroy();
  return certificate;
}

/** A handler that counts up until it is stopped. */
export async function* endless(_, { signal }) {
  for (let count = 0; !signal.aborted; count++) {
    yield { tokenIds: [count] };
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
}

/** Reads an `endless` answer in the background. */
export function follow(outputs) {
  const reading = { tokens: [] as number[], error: undefined as Error | undefined };
  void (async () => {
    for await (const { tokenIds } of outputs) reading.tokens.push(...tokenIds);
  })().catch((error) => {
    reading.error = error;
  });
  return reading;
}

/** An answer from a service that is in no registry. */
export async function generateAt(mesh: Mesh, { address }: { address: string }) {
  await expect.poll(() => tryHealth(mesh, address)).toBe("served");
  const channel = new GrpcChannel(address, { security: mesh.security.client });
  const client = new GenerateClient(channel, address);
  onTestFinished(() => {
    client.close();
    channel.close();
  });
  return client.generate({});
}
