// What the gateway tells the page. Both sides compile this file, so it imports nothing.

/** In milliseconds. */
export interface Percentiles {
  p50: number;
  p95: number;
}

/** A gateway's work over a stretch of time. What nothing was measured for is null. */
export interface Sample {
  /** The stretch's end, in milliseconds since 1970. */
  at: number;
  firstToken: Percentiles | null;
  interToken: Percentiles | null;
  /** Of the requests that left a queue. */
  queueWait: Percentiles | null;
  /** At the stretch's end. */
  queued: number;
  tokensPerSecond: number;
  requestsPerSecond: number;
  /** Of those, the ones that ended in an error. */
  failuresPerSecond: number;
  /** Of requests to embed or rerank. */
  inputsPerSecond: number;
  /** The share of prompt tokens that came from a cache. */
  hitRate: number | null;
}

export interface RouteView {
  workerId: string;
  policy: string;
  overlapTokens: number;
  cost: number;
  prefillWorkerId?: string | undefined;
}

export interface RequestView {
  requestId: string;
  /** Empty where there are no keys. */
  keyName: string;
  model: string;
  endedAt: number;
  outcome: string;
  durationMs: number;
  queueMs: number;
  firstTokenMs?: number | undefined;
  promptTokens: number;
  cachedTokens: number;
  outputTokens: number;
  /** For a request that was embedded or reranked. */
  inputs?: number | undefined;
  /** For a recording: how much of it was transcribed. */
  audioMs?: number | undefined;
  routes: RouteView[];
  refusal?: string;
}

/** See `ModelStatus` in mesh.proto. */
export interface ModelView {
  name: string;
  state: "ready" | "loading" | "restarting" | "unloaded" | "stopped" | "failed" | "down";
  cause: string;
  queued: number;
  adapters: string[];
}

/** See `LostInstance` in mesh.proto. */
export interface LossView {
  id: string;
  role: string;
  model: string;
  at: number;
  restarting: boolean;
}

/** The body of /v1/dashboard/access. */
export interface AccessView {
  granted: boolean;
}

/** The body of /v1/dashboard/workers/ID: those that have had a request, in order. */
export interface WorkersView {
  workers: string[];
}

/** The body of /v1/dashboard. */
export interface DashboardState {
  gatewayId: string;
  draining: boolean;
  openRequests: number;
  models: ModelView[];
  lost: LossView[];
  /** The models that generate, with those that a request would load. */
  chatModels: string[];
  lastMinute: Sample;
  /** Oldest first. */
  history: Sample[];
  /** Newest first. */
  recent: RequestView[];
  /** Requests in this gateway's queues. */
  queued: number;
}

export interface UsageRowView {
  key_name: string;
  model: string;
  requests: number;
  refused: number;
  cancelled: number;
  prompt_tokens: number;
  cached_tokens: number;
  output_tokens: number;
}

/** The body of /v1/usage. */
export interface UsageView {
  data: UsageRowView[];
  gateways: number;
  missing_gateways: number;
}

export interface InstanceView {
  id: string;
  role: string;
  model: string | null;
  address: string;
  activeRequests: number;
  state: "ready" | "connecting" | "draining" | "set-aside" | "unreachable" | "failed";
  engine?: string;
  failure?: string;
  setAside?: { reason: string; cause: string };
  stats: Record<string, number>;
  ranks?: InstanceView[];
  dataParallelSize?: number;
  rank?: number;
}

/** See `ServiceStatus` in planner.proto. */
export interface ServiceView {
  name: string;
  role: string;
  model: string;
  replicas: number;
  minReplicas: number;
  maxReplicas: number;
  reason: string;
  failure: string;
}

/** As much of /v1/mesh as the page reads. */
export interface MeshView {
  instances: InstanceView[];
  gateways: InstanceView[];
  services?: ServiceView[];
}
