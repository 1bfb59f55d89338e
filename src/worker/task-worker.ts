import type { MessageInitShape } from "@bufbuild/protobuf";
import type { CapacitySchema, ModelCard } from "../gen/stator/v1/model_card_pb.js";
import type { RowsHandler } from "../rpc/embed/server.js";
import type { TranscribeHandler } from "../rpc/transcribe.js";
import type { RequestStats } from "../telemetry/request-stats.js";
import { EmbedWorker } from "./embed/embed-worker.js";
import type { EngineDefinition, LoadHooks, ModelOptions } from "./engines/definition.js";
import { TranscribeWorker } from "./transcribe-worker.js";

/** Serves a model that does not generate, and so has no KV cache. It has the handlers of the services that it answers. */
export interface TaskWorker {
  readonly model: { card: ModelCard };
  readonly stats: Record<string, number>;
  readonly capacity: MessageInitShape<typeof CapacitySchema>;
  computeRows?: RowsHandler;
  transcribe?: TranscribeHandler;
  close(): Promise<void>;
}

/** Undefined for a model that generates. */
export async function loadTaskWorker(
  engine: EngineDefinition,
  options: ModelOptions & { id: string; maxQueue: number },
  hooks: LoadHooks,
  requestStats: RequestStats,
): Promise<TaskWorker | undefined> {
  const speech = await engine.loadSpeech?.(options, hooks);
  if (speech) return new TranscribeWorker(speech, options, requestStats);
  const embedding = await engine.loadEmbedding?.(options, hooks);
  return embedding && new EmbedWorker(embedding, options, requestStats);
}
