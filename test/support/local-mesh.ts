import { create } from "@bufbuild/protobuf";
import { resolveOptions } from "../../src/cli/options/option-spec.js";
import { ModelCardSchema } from "../../src/gen/stator/v1/model_card_pb.js";
import { connect } from "../../src/index.js";
import { Encoder } from "../../src/multimodal/encoder.js";
import { ENCODER_COMMAND_OPTIONS, encoderOptionsOf } from "../../src/roles/encoder.js";
import { GATEWAY_COMMAND_OPTIONS, openGateway } from "../../src/roles/gateway.js";
import { openProcessor, PROCESSOR_COMMAND_OPTIONS } from "../../src/roles/processor.js";
import { openRouter, ROUTER_COMMAND_OPTIONS } from "../../src/roles/router.js";
import { WORKER_COMMAND_OPTIONS, workerOptionsOf } from "../../src/roles/worker.js";
import { createLogger } from "../../src/telemetry/logger.js";
import { Worker } from "../../src/worker/worker.js";
import { MODEL } from "./stator-process.js";

export const ENDPOINT = "dyn://dynamo.backend.generate";
export const silent = createLogger("test", "silent");

/** Real gateways and workers on loopback ports, all in this process. Options are the commands' own. */
export class LocalMesh {
  readonly #closers: (() => Promise<unknown>)[] = [];

  /** Without discovery options, all share one in-process registry. */
  constructor(readonly mesh = connect({ logger: silent })) {}

  async gateway(flags = {}) {
    const open = await openGateway(
      this.mesh,
      resolveOptions(GATEWAY_COMMAND_OPTIONS, { port: 0, meshPort: 0, ...flags }, {}),
    );
    this.#closers.push(() => open.service.drain(0).then(() => open.closed));
    return { ...open, url: `http://${open.publicAddress}`, address: open.publicAddress };
  }

  async router(flags = {}) {
    const values = resolveOptions(ROUTER_COMMAND_OPTIONS, { port: 0, meshPort: 0, ...flags }, {});
    const open = await openRouter(this.mesh, values);
    this.#closers.push(() => open.service.drain(0).then(() => open.closed));
    await this.#reached(open.service.id);
    return { ...open, url: `http://${open.publicAddress}` };
  }

  /** On the simulated engine, unless the flags say otherwise. */
  async worker(flags = {}, overrides = {}) {
    const values = resolveOptions(WORKER_COMMAND_OPTIONS, { model: MODEL, engine: "sim", ...flags }, {});
    const worker = await Worker.listen(this.mesh, { ...workerOptionsOf(values), threads: 1, ...overrides });
    return Object.assign(await this.#run(worker), { stats: () => worker.stats });
  }

  async encoder(flags = {}) {
    const values = resolveOptions(ENCODER_COMMAND_OPTIONS, { model: MODEL, threads: 1, ...flags }, {});
    return this.#run(await Encoder.listen(this.mesh, encoderOptionsOf(values)));
  }

  async processor(flags = {}) {
    return this.#run(await openProcessor(this.mesh, resolveOptions(PROCESSOR_COMMAND_OPTIONS, flags, {})));
  }

  /** A worker made of a handler. By default it takes tokens, with the real model's tokenizer. */
  async custom(handler, card = {}, options = {}) {
    const tokenizer = { source: { case: "hubId" as const, value: MODEL } };
    const model = create(ModelCardSchema, { name: "custom", contextLength: 4096, tokenizer, ...card });
    const service = await this.mesh.serve(ENDPOINT, handler, { model, ...options });
    this.#closers.push(() => service.drain(0));
    await this.#reached(service.id);
    return service;
  }

  async close() {
    await Promise.all(this.#closers.splice(0).map((close) => close()));
    await this.mesh.close();
  }

  async #run(server) {
    const { service } = server;
    let stopped: Promise<void>;
    this.#closers.push(() => service.drain(0).then(() => stopped));
    await new Promise<void>((resolve, reject) => {
      stopped = server.run(resolve).catch(reject);
    });
    await this.#reached(service.id);
    return Object.assign(service, { stopped });
  }

  async #reached(id: string) {
    const peers = this.mesh.peers("dynamo");
    await peers.changes.until(() => [...peers].some((peer) => peer.id === id && peer.ready));
  }
}
