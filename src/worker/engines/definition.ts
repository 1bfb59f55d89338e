import type { ProgressListener } from "../../common/progress.js";
import type { Engine, EngineListener, EngineTraits } from "../../engine/engine.js";
import type { WorkerPrecision } from "../../engine/onnx/convert/convert.js";
import type { Device } from "../../engine/onnx/devices.js";
import type { EngineAddress } from "../../engine/outside/outside-engine.js";
import type { ModelCard } from "../../gen/stator/v1/model_card_pb.js";
import type { Logger } from "../../telemetry/logger.js";
import type { TextFiles } from "../../tokenizer/text-files.js";
import type { AdapterOptions, AdapterSet } from "../adapters/adapter-set.js";
import type { EmbeddingModel } from "../embed/embed-worker.js";
import type { CardOptions } from "../model-text.js";
import type { RelayedModel } from "../relay-worker.js";
import type { SpeechModel } from "../transcribe-worker.js";
import type { Footprint } from "./footprint.js";

export const DEFAULT_BLOCK_SIZE = 16;

/** The values of `--task`. */
export const TASKS = ["auto", "generate", "embed", "rerank"] as const;

/** A row of the table of engines. */
export interface EngineDefinition extends EngineTraits {
  /** Starts the engine on a model, and writes the card that describes the two. */
  load(options: ModelOptions, hooks: LoadHooks): Promise<LoadedModel>;
  /** For an engine that also transcribes. It gives undefined for any other model. */
  loadSpeech?(options: ModelOptions, hooks: LoadHooks): Promise<SpeechModel | undefined>;
  /** For an engine that also embeds and reranks. It is asked first, and gives undefined for a model that generates. */
  loadEmbedding?(options: ModelOptions, hooks: LoadHooks): Promise<EmbeddingModel | undefined>;
  /** For an engine that is sent text. It is asked first, and gives undefined for a model that is sent tokens. */
  loadRelayed?(options: ModelOptions, hooks: LoadHooks): Promise<RelayedModel | undefined>;
  /** For an engine that keeps a model on this host. It downloads no weights. */
  footprint?(options: SizeOptions, onProgress?: ProgressListener): Promise<Footprint>;
}

export type SizeOptions = Pick<
  ModelOptions,
  | "model"
  | "task"
  | "precision"
  | "device"
  | "blockSize"
  | "kvCacheTokens"
  | "kvCacheMemory"
  | "overcommit"
  | "speculate"
  | "draftModel"
> & { threads?: number | undefined };

export interface ModelOptions extends CardOptions, AdapterOptions {
  /** A hub id or a folder. */
  model: string;
  task?: (typeof TASKS)[number] | undefined;
  /** The device has the default. */
  precision?: WorkerPrecision | undefined;
  /** For an engine in another process. */
  outside?: EngineAddress | undefined;
  /** In place of `outside`, for a worker that starts the engine's server itself. */
  launch?: LaunchOptions | undefined;
  /** For an outside engine: where the tokenizer and template are, if not in `model`. */
  tokenizer?: string | undefined;
  /** See `is_overflow` on the card. */
  overflow?: boolean | undefined;
  device?: Device | undefined;
  /** The engine has the default. */
  blockSize?: number | undefined;
  kvCacheTokens?: number | undefined;
  /** In bytes. `kvCacheTokens` wins over it. */
  kvCacheMemory?: number | undefined;
  /** Whether to start although the weights and a full cache cannot fit memory. */
  overcommit?: boolean | undefined;
  contextLength?: number | undefined;
  maxBatchSize?: number | undefined;
  prefillChunk?: number | undefined;
  /** See `SchedulerLimits`. */
  exactTurns?: boolean | undefined;
  speculate?: "ngram" | undefined;
  /** A hub id or a folder. */
  draftModel?: string | undefined;
  /** Whether a steady pace of tokens matters more than quick local prefill, as it does on a decode worker. */
  favoursDecoding: boolean;
  threads: number;
  /** The threads to use while no other worker on the host computes. */
  maxThreads?: number | undefined;
  /** How many workers share this machine's memory. */
  workersOnHost: number;
  /** How many share its GPU's. */
  workersOnGpu?: number | undefined;
  /** Whether idle threads may spin: faster on cores of their own, slower on shared ones. */
  spin: boolean;
  simSpeedup: number;
}

export interface LaunchOptions {
  /** In place of the engine's usual program. */
  command: string[] | undefined;
  args: string[];
  apiKey: string | undefined;
  /** Undefined for a worker that does both. */
  kvRole: "prefill" | "decode" | undefined;
  /** Whether `threads` was asked for. */
  setsThreads: boolean;
}

export interface LoadedModel {
  engine: Engine;
  card: ModelCard;
  /** Of a block as workers exchange it, if the engine knows. */
  blockBytes?: number;
  vocabSize: number;
  /** The width of a row of embeddings. 0 on an engine that reads none. */
  embeddingSize: number;
  textFiles: TextFiles;
  /** Whether the engine tells its listener of cached blocks. */
  reportsCache: boolean;
  /** Whether it can continue an answer bit for bit, given `EngineRequest.answerStart`. */
  isExact?: boolean;
  /** The worker adds them, if the engine has an `adapterLoader`. */
  adapters?: AdapterSet | undefined;
  /** Takes the chats that have the card's `relayedMedia`. */
  relayed?: RelayedModel;
  /** For an engine that may go away and return. `reconnect` waits for that, and gives this model's successor. */
  outage?: { begins: Promise<Error>; reconnect(): Promise<LoadedModel> };
}

export interface LoadHooks {
  listener: EngineListener;
  logger: Logger;
  onProgress?: ProgressListener | undefined;
  /** Ends a wait for an outside engine. */
  signal?: AbortSignal;
  /** Takes what to do once the worker has drained or failed. */
  atEnd?(close: () => Promise<void>): void;
}
