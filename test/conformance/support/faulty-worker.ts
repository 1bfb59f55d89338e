import { EventEmitter } from "node:events";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { create } from "@bufbuild/protobuf";
import { Server, ServerCredentials, status } from "@grpc/grpc-js";
import { Health, HealthCheckResponse_ServingStatus as Serving } from "../../../src/gen/health/v1/health_pb.js";
import { ControlService } from "../../../src/gen/stator/v1/control_pb.js";
import { ErrorCode, GenerateService } from "../../../src/gen/stator/v1/generate_pb.js";
import { KvEventKind, KvEventService } from "../../../src/gen/stator/v1/kv_event_pb.js";
import { Feature, ModelCardSchema, ModelInput } from "../../../src/gen/stator/v1/model_card_pb.js";
import { ModelFileService } from "../../../src/gen/stator/v1/model_file_pb.js";
import { blockHashes } from "../../../src/kv/block-hash.js";
import { methodDefinition } from "../../../src/rpc/grpc-codec.js";
import { CONTEXT, END, FILES, toyAnswer, toyText } from "./toy-model.js";

const BLOCK_SIZE = 4;
const TEXT_FEATURES = [Feature.TOOLS, Feature.TEMPLATE_VARIABLES, Feature.CONTINUE_FINAL_MESSAGE];
const TOKEN_FEATURES = Object.values(Feature).filter((value) => value > 0 && !TEXT_FEATURES.includes(value));

/** A worker on bare grpc-js, with none of Stator's server. It keeps every rule but for its one `fault`. */
export class FaultyWorker {
  address = "";
  active = 0;
  readonly card;
  readonly #server;
  readonly #events = [];
  readonly #news = new EventEmitter();
  readonly #cached = new Set();
  #closed = false;

  constructor(
    readonly fault = "",
    readonly takesText = false,
  ) {
    this.#server = new Server(fault === "takes 4 MiB" ? {} : { "grpc.max_receive_message_length": 64 << 20 });
    const tokenizer = { source: { case: "workerDigest", value: "toy" } };
    const rest = takesText
      ? { input: ModelInput.TEXT, resumable: true, features: TEXT_FEATURES }
      : { contextLength: CONTEXT, blockSize: BLOCK_SIZE, stopTokenIds: [END], tokenizer, features: TOKEN_FEATURES };
    this.card = create(ModelCardSchema, { name: fault === "has no name" ? "" : "toy", ...rest });
  }

  async listen() {
    const { fault } = this;
    const serve = (method, handler) =>
      this.#server.addService({ [method.name]: methodDefinition(method) }, { [method.name]: handler });
    serve(GenerateService.method.generate, (call) => this.#generate(call));
    if (fault !== "serves nothing optional") this.#serveOptional(serve);
    const bind = promisify(this.#server.bindAsync).bind(this.#server);
    this.address = `127.0.0.1:${await bind("127.0.0.1:0", ServerCredentials.createInsecure())}`;
    return this;
  }

  close() {
    this.#closed = true;
    this.#server.forceShutdown();
  }

  #serveOptional(serve) {
    const { fault } = this;
    serve(GenerateService.method.generateOne, async (call) => {
      for await (const output of this.#outputs(call.request.start))
        call.write({ output: fault === "gives GenerateOne no finish" ? { ...output, finish: undefined } : output });
      call.end();
    });
    serve(Health.method.check, (_, respond) => respond(null, { status: Serving.SERVING }));
    serve(Health.method.watch, (call) => {
      call.write({ status: fault === "is not serving" ? Serving.NOT_SERVING : Serving.SERVING });
      if (fault === "ends its health watch") call.end();
    });
    serve(ControlService.method.getStatus, (_, respond) =>
      respond(null, { activeRequests: this.active, draining: fault === "says that it drains" }),
    );
    if (this.takesText) return;
    serve(ModelFileService.method.getTokenizerFiles, (call) => {
      for (const [name, data] of FILES)
        call.write({ name, data: fault === "cuts its files short" ? data.subarray(0, 99) : data });
      call.end();
    });
    serve(KvEventService.method.subscribe, (call) => this.#subscribe(call));
  }

  #generate(call) {
    const { fault } = this;
    const open = new Map();
    let halfClosed = false;
    let queue = Promise.resolve();
    const gate = new Promise((resolve) => (fault === "waits for the half-close" ? call.on("end", resolve) : resolve()));
    const send = (requestId, output) => {
      if (call.writable) call.write({ outputs: [{ ...output, requestId: fault === "sends no ids" ? "" : requestId }] });
    };
    const endIfDone = () => halfClosed && open.size === 0 && fault !== "never ends a stream" && call.end();
    const conclude = (id, output) => {
      if (!open.delete(id)) return;
      send(id, output);
      if (fault === "finishes twice" && output.finish) send(id, { finish: output.finish });
      endIfDone();
    };
    const run = async (start) => {
      const id = start.requestId;
      await gate;
      this.active++;
      try {
        for await (const output of this.#outputs(start)) {
          if (!open.has(id) && fault === "sends a token after CANCELED") send(id, output);
          if (!open.has(id) || this.#closed) break;
          if (output.finish) conclude(id, output);
          else send(id, output);
        }
      } catch (error) {
        const code =
          fault === "calls bad input INTERNAL" && !error.isLong ? ErrorCode.INTERNAL : ErrorCode.INVALID_ARGUMENT;
        if (fault === "fails the stream for one request") call.emit("error", { code: status.INVALID_ARGUMENT });
        else conclude(id, { error: { code, message: error.message } });
      }
      this.active--;
    };
    call.on("data", ({ command: { case: kind, value } }) => {
      const id = value.requestId;
      if (kind === "start") {
        open.set(id, true);
        queue = fault === "runs requests in turn" ? queue.then(() => run(value)) : run(value);
      } else if (!open.has(id)) {
        if (fault === "answers an unknown cancel") send(id, { error: { code: ErrorCode.NOT_FOUND } });
      } else if (fault === "finishes on a cancel") conclude(id, { finish: {} });
      else if (fault !== "ignores cancels") conclude(id, { error: { code: ErrorCode.CANCELED } });
    });
    call.on("end", () => {
      halfClosed = true;
      if (fault === "hangs up at the half-close") open.clear();
      endIfDone();
    });
    call.on("cancelled", () => fault === "works on for a lost stream" || open.clear());
  }

  async *#outputs(start) {
    const { fault, takesText } = this;
    if (start.input.case !== (takesText ? "chat" : "tokens") || start.input.value.ids?.length === 0)
      throw new Error("bad input");
    if (!takesText && start.input.value.ids.length >= CONTEXT && fault !== "takes a prompt that does not fit")
      throw Object.assign(new Error("too long"), { isLong: true });
    let cachedTokens = takesText ? 0 : this.#cache(start);
    for await (const output of (takesText ? toyText : toyAnswer)(start, fault)) {
      // A long answer must outlast what the check waits for a worker to stop.
      await (start.maxTokens > 200 ? sleep(8) : nextTurn());
      yield { ...output, cachedTokens };
      cachedTokens = 0;
    }
  }

  #cache({ input, cacheSalt }) {
    const { fault } = this;
    const { ids } = input.value;
    const keys = blockHashes(ids, BLOCK_SIZE, { salt: fault === "shares its cache across salts" ? "" : cacheSalt });
    const hits = keys.filter((key) => this.#cached.has(key)).length;
    for (const key of keys) this.#cached.add(key);
    const hashes = blockHashes(ids, BLOCK_SIZE, { salt: fault === "leaves the salt out of hashes" ? "" : cacheSalt });
    const id = BigInt((this.#events.length + 1) * (fault === "skips event ids" ? 2 : 1));
    this.#events.push({ id, kind: KvEventKind.STORED, blockHashes: hashes });
    this.#news.emit("event", this.#events.at(-1));
    return hits * BLOCK_SIZE;
  }

  #subscribe(call) {
    const { fault } = this;
    const epoch = "first";
    const snapshot = { lastEventId: this.#events.at(-1)?.id, blockHashes: this.#events.flatMap((e) => e.blockHashes) };
    const missed = this.#events.filter(({ id }) => id > call.request.lastEventId);
    if (call.request.epoch === epoch) call.write({ epoch, events: fault === "replays nothing" ? [] : missed });
    else call.write({ epoch, snapshot: fault === "gives no snapshot" ? undefined : snapshot });
    const forward = (event) => call.write({ epoch, events: [event] });
    this.#news.on("event", forward);
    call.on("cancelled", () => this.#news.off("event", forward));
  }
}
