import type { MessageInitShape } from "@bufbuild/protobuf";
import type { CapacitySchema, ModelCard } from "../gen/stator/v1/model_card_pb.js";
import type { RowsHandler } from "../rpc/embed/server.js";
import type { GenerateHandler } from "../rpc/generate/types.js";
import type { TranscribeHandler } from "../rpc/transcribe.js";
import type { RequestStats } from "../telemetry/request-stats.js";
import { EmbedWorker } from "./embed/embed-worker.js";
import type { EngineDefinition, LoadHooks, ModelOptions } from "./engines/definition.js";
import { RelayWorker } from "./relay-worker.js";
import { TranscribeWorker } from "./transcribe-worker.js";

/** Serves a model whose KV cache, if it has one, is out of the worker's sight. It has the handlers of the services that it answers. */
export interface TaskWorker {
  readonly model: { card: ModelCard };
  readonly stats: Record<string, number>;
  readonly capacity: MessageInitShape<typeof CapacitySchema>;
  generate?: GenerateHandler;
  computeRows?: RowsHandler;
  transcribe?: TranscribeHandler;
  close(): Promise<void>;
}

/** Undefined for a model that takes tokens. */
export async function loadTaskWorker(
  engine: EngineDefinition,
  options: ModelOptions & { id: string; maxQueue: number },
  hooks: LoadHooks,
  requestStats: RequestStats,
): Promise<TaskWorker | undefined> {
  const relayed = await engine.loadRelayed?.(options, hooks);
  if (relayed) return new RelayWorker(relayed, options.maxQueue, requestStats);
  const speech = await engine.loadSpeech?.(options, hooks);
  if (speech) return new TranscribeWorker(speech, options, requestStats);
  const embedding = await engine.loadEmbedding?.(options, hooks);
  return embedding && new EmbedWorker(embedding, options, requestStats);
}
