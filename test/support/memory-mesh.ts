import { create } from "@bufbuild/protobuf";
import { MemoryRegistry } from "../../src/discovery/memory-registry.js";
import { Gateway } from "../../src/gateway/gateway.js";
import { FinishReason, OutputSchema, StartSchema } from "../../src/gen/stator/v1/generate_pb.js";
import { ModelInput } from "../../src/gen/stator/v1/model_card_pb.js";
import { InstanceSchema, Role } from "../../src/gen/stator/v1/register_pb.js";
import { DEFAULT_FAILOVER_LIMITS } from "../../src/mesh/failover.js";
import { PeerSet } from "../../src/mesh/peer-set.js";
import { ModelCatalog } from "../../src/router/model-catalog.js";
import { RemoteRouter } from "../../src/router/remote-router.js";
import { RouterServer } from "../../src/router/router-server.js";
import { WorkerPool } from "../../src/router/worker-pool.js";
import { ActiveRequests } from "../../src/rpc/active-requests.js";
import { GenerateServer } from "../../src/rpc/generate/server.js";
import { HealthState } from "../../src/rpc/health.js";
import { modelFileBinding } from "../../src/worker/model-files.js";
import { MemoryNetwork } from "./memory-network.js";
import { filesOf } from "./tokenizers.js";

const FILES = await filesOf("byte-level");
const ROUTER = "router:1";

/** Gateways, a router and workers made of handlers, with no port and no download. The tokenizer has 304 tokens. */
export class MemoryMesh {
  readonly network = new MemoryNetwork();
  readonly logs: { level: string; message: string; [field: string]: unknown }[] = [];
  readonly logger = Object.fromEntries(
    ["debug", "info", "warn", "error"].map((level) => [
      level,
      (fields, message) => this.logs.push({ level, message, ...fields }),
    ]),
  );
  readonly #registry = new MemoryRegistry();
  readonly #link = { logger: this.logger, dial: this.network.dial };
  readonly peers = new PeerSet(this.#registry, "test", this.#link);
  readonly #closers: (() => void)[] = [];
  #count = 0;
  #gateways = 0;

  /** `services` are further bindings for its port, and the rest of `record` goes into its registry record. */
  async worker(handler, card = {}, { services = [], ...record } = {}) {
    const id = `worker-${this.#count++}`;
    const requests = new ActiveRequests(id, 10_000);
    const generate = new GenerateServer(handler, requests, { ...this.logger, error() {} });
    const { health, kill } = this.#listen(`${id}:1`, [generate.binding, modelFileBinding(() => FILES), ...services]);
    const tokenizer = { source: { case: "workerDigest" as const, value: "digest" } };
    const lease = this.#registry.register(
      create(InstanceSchema, {
        id,
        endpoint: "dyn://test.backend.generate",
        address: `${id}:1`,
        role: Role.WORKER,
        card: { name: "toy", input: ModelInput.TOKENS, contextLength: 64, tokenizer, ...card },
        ...record,
      }),
    );
    await this.peers.changes.until(() => [...this.peers].some((peer) => peer.id === id && peer.ready));
    return {
      id,
      address: `${id}:1`,
      requests,
      health,
      /** Its connections break, and the registry drops it unless it is `unnoticed`. */
      kill({ unnoticed = false } = {}) {
        kill();
        if (!unnoticed) void lease.release();
      },
      /** It leaves the registry, and hands its requests over. */
      async drain() {
        health.serving = false;
        await Promise.all([lease.release(), requests.drain(0)]);
      },
    };
  }

  /** A standalone router, for gateways with `remote`. */
  router() {
    const catalog = this.#catalog("kv");
    this.#listen(ROUTER, [new RouterServer(catalog).binding]);
    return { bookings: () => bookingsIn(catalog) };
  }

  async gateway({
    router = "kv",
    remote = false,
    listed = false,
    encodeMediaPrompt = undefined,
    siblings = undefined,
    ...options
  } = {}) {
    const catalog = this.#catalog(router);
    const placer = remote ? new RemoteRouter(ROUTER, this.#link) : undefined;
    this.#closers.push(() => placer?.close());
    const id = `gateway-${this.#gateways++}`;
    // Only a mesh with several gateways needs them to see each other.
    if (listed) {
      this.#listen(`${id}:1`, []);
      const record = { id, endpoint: "dyn://test.gateway.generate", address: `${id}:1`, role: Role.GATEWAY };
      this.#registry.register(create(InstanceSchema, record));
    }
    const parts = { id, catalog, logger: this.logger, placer, encodeMediaPrompt, siblings };
    const gateway = new Gateway(parts, { ...DEFAULT_FAILOVER_LIMITS, ...options });
    // Nothing here waits on a timer, so one turn of the event loop sees the link to the router up.
    await new Promise(setImmediate);
    async function* generate(start, signal = new AbortController().signal) {
      for await (const output of gateway.generate(create(StartSchema, start), { signal }))
        yield create(OutputSchema, output);
    }
    return { gateway, catalog, placer, generate, bookings: () => bookingsIn(catalog) };
  }

  close() {
    this.peers.close();
    for (const close of this.#closers.splice(0)) close();
  }

  #catalog(router) {
    const catalog = new ModelCatalog(this.peers, (card) => new WorkerPool(card, { router, prefillWeight: 16 }));
    this.#closers.push(() => catalog.close());
    return catalog;
  }

  #listen(address, bindings) {
    const health = new HealthState();
    health.serving = true;
    const kill = this.network.listen(address, [...bindings, health.binding(bindings)]);
    this.#closers.push(kill);
    return { health, kill };
  }
}

function bookingsIn(catalog: ModelCatalog) {
  return catalog.pools.reduce((sum, { router }) => sum + router.bookings, 0);
}

/** The token that `counting` gives at a position. Each is a letter. */
export const tokenAt = (position: number) => 70 + (position % 20);

/** A handler whose tokens follow from their positions. `beforeToken` may wait or throw. */
export function counting(contextLength = 64, beforeToken = (_made: number, _context): unknown => undefined) {
  return async function* (start, context) {
    const from = start.input.value.ids.length;
    const end = Math.min(from + start.maxTokens, contextLength);
    for (let position = from; position < end; position++) {
      await beforeToken(position - from, context);
      yield {
        tokenIds: [tokenAt(position)],
        finish: position + 1 === end ? { reason: FinishReason.LENGTH } : undefined,
      };
      await new Promise(setImmediate);
    }
  };
}
