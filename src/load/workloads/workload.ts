import { z } from "zod";

/** A run keeps a few numbers for each request. */
export const MAX_REQUESTS = 1_000_000;
export const MAX_TOKENS = 2 ** 21;

export const requestCount = z.int().min(1).max(MAX_REQUESTS);
export const tokenCount = z.int().min(1).max(MAX_TOKENS);

export type Prompt =
  | { format: "tokens"; ids: number[] }
  | { format: "text"; text: string }
  | { format: "chat"; messages: { role: string; content: string }[] };

export interface LoadRequest {
  prompt: Prompt;
  /** Exact for token ids, and otherwise an estimate, which is used if the server gives no count. */
  promptTokens: number;
  maxTokens: number;
  /** How long after the session's previous answer this request is due. */
  thinkMs?: number;
}

/** What a server answered. */
export interface Reply {
  text: string;
  /** Empty unless the target speaks gRPC. */
  tokenIds: number[];
  outputTokens: number;
}

/** One user's requests, each sent after the answer to the one before. */
export interface Session {
  /** When it begins, if the workload has a timetable. */
  startMs?: number;
  length: number;
  /** Makes each request only when it is due. `yield` gives back the reply. */
  requests(): Generator<LoadRequest, void, Reply>;
}

/** It holds no state, so it can be run any number of times. */
export interface Workload {
  name: string;
  /** Every option, defaults included, for the report. */
  settings: Record<string, string | number | undefined>;
  sessions: readonly Session[];
  /** Whether prompts are built from the token ids of replies. */
  needsReplyTokens?: boolean;
}
