import { z } from "zod";
import { FORMAT_NAMES } from "../../answer/formats/table.js";
import { MAX_NAME_LENGTH } from "../../discovery/check-instance.js";
import { WORKER_PRECISIONS } from "../../engine/onnx/convert/convert.js";
import { DEVICES } from "../../engine/onnx/devices.js";
import { DEFAULT_QUEUE_TIMEOUT_MS } from "../../gateway/queue/model-queues.js";
import { DEFAULT_STALL_TIMEOUT_MS } from "../../gateway/watchdog/watchdog.js";
import { DEFAULT_FAILOVER_LIMITS } from "../../mesh/failover.js";
import { DEFAULT_DRAIN_TIMEOUT_MS, DEFAULT_MAX_REQUESTS } from "../../mesh/service.js";
import { faultInAliases } from "../../router/model-aliases.js";
import { POLICY_NAMES } from "../../router/routing-policy.js";
import { DEFAULT_PREFILL_WEIGHT } from "../../router/scorers/cache-miss.js";
import { DEFAULT_QUEUE_WEIGHT } from "../../router/scorers/load.js";
import { DEFAULT_PEER_TIMEOUT_MS } from "../../rpc/grpc-channel.js";
import { LOG_FORMATS, LOG_LEVELS } from "../../telemetry/logger.js";
import { TASKS } from "../../worker/engines/definition.js";
import { DETECT } from "../../worker/engines/detect-model.js";
import { ENGINE_NAMES } from "../../worker/engines/table.js";
import { faultInSamplingDefaults, SAMPLING_DEFAULT_NAMES } from "../../worker/sampling-defaults.js";
import { PREFIX_PULL_MODES } from "../../worker/transfer/kv-receiver.js";
import { OUTSIDE_ENGINE_OPTIONS } from "./engine-options.js";
import { LORA_OPTIONS } from "./lora-options.js";
import { checkedText, count, inGroup, option, port, seconds, sizeOption, text } from "./option-spec.js";
import { SERVER_SECURITY_OPTIONS } from "./security-options.js";
import { TELEMETRY_OPTIONS } from "./telemetry-options.js";

// Each option is defined once, here. Its flag is its name in kebab-case, and its variable STATOR_ and that in capitals.
// After a change, run `npm run options` and `npm run schema`.

export const DEFAULT_MESH_PORT = 7000;

const origins = text.refine(
  (list) => list.split(",").every((origin) => /^(\*|[a-z][a-z\d+.-]*:\/\/[^\s/*]+\/?)$/i.test(origin.trim())),
  "must be * or origins such as http://localhost:3000",
);

const LOG_OPTIONS = inGroup("telemetry", {
  logLevel: option(z.enum(LOG_LEVELS).default("info"), "level", "the least severe events to log"),
  logFormat: option(z.enum(LOG_FORMATS).default("text"), "format", "how log lines are written"),
});

export const DISCOVERY_OPTIONS = inGroup("network", {
  consul: option(text.optional(), "urls", "Consul agents, tried in turn (default: CONSUL_HTTP_ADDR)", {
    list: true,
    credentialsIn: "CONSUL_HTTP_TOKEN",
  }),
  join: option(text.optional(), "addresses", "gateways' mesh ports as HOST:PORT, tried in turn", { list: true }),
  namespace: option(
    text.optional(),
    "name",
    "keeps meshes apart, and starts the names of this one's services in Consul, as in dynamo-backend (default: DYN_NAMESPACE, or dynamo, which is NVIDIA Dynamo's default, so that its dyn:// endpoints carry over)",
  ),
});

/** For every role that serves. */
export const SERVER_OPTIONS = inGroup("network", {
  host: option(text.default("127.0.0.1"), "host", "the address to bind"),
  meshHost: option(text.optional(), "host", "the address that mesh and KV ports bind (default: --host)"),
  advertise: option(text.optional(), "host[:port]", "the address that peers dial, if not the one that is bound"),
  meshPort: option(
    port.optional(),
    "port",
    `the port for traffic inside the mesh; 0 is any (default: ${DEFAULT_MESH_PORT} on a gateway or router, any on a worker)`,
    { alias: "router-port" },
  ),
  drainTimeout: option(
    seconds.default(DEFAULT_DRAIN_TIMEOUT_MS / 1000),
    "seconds",
    "how long running requests may hold up a drain",
  ),
  ...DISCOVERY_OPTIONS,
  ...SERVER_SECURITY_OPTIONS,
  ...LOG_OPTIONS,
  ...TELEMETRY_OPTIONS,
});

export const ROUTER_OPTIONS = {
  ...inGroup("network", {
    port: option(port.default(8000), "port", "the public port, for HTTP and gRPC; 0 is any", { alias: "http-port" }),
  }),
  ...inGroup("routing", {
    router: option(z.enum(POLICY_NAMES).default("kv"), "policy", "how a worker is chosen"),
    prefillWeight: option(
      z.number().min(0).max(1000).default(DEFAULT_PREFILL_WEIGHT),
      "factor",
      "how much kv routing favours a cached prefix over an even load",
    ),
    queueWeight: option(
      z.number().min(0).max(1000).default(DEFAULT_QUEUE_WEIGHT),
      "factor",
      "how much routing avoids a worker that has prompts queued",
    ),
    peerTimeout: option(
      seconds.min(0.2).default(DEFAULT_PEER_TIMEOUT_MS / 1000),
      "seconds",
      "the silence after which a worker counts as dead",
    ),
    modelAlias: option(
      checkedText(faultInAliases).optional(),
      "alias=model",
      "other names for served models; * in an alias stands for any text, and the first pattern that fits is used",
      { list: true, pairs: true },
    ),
  }),
};

export const GATEWAY_OPTIONS = {
  ...ROUTER_OPTIONS,
  ...inGroup("routing", {
    remoteRouter: option(
      text.optional(),
      "host:port",
      "`discover` for all the routers of the mesh, or the mesh port of one `stator router`; with no answer, routing is by load",
    ),
  }),
  ...inGroup("access", {
    corsOrigin: option(origins.optional(), "origins", "the origins whose web pages may call the public port, or *", {
      list: true,
    }),
  }),
  ...inGroup("queue", {
    maxRequests: option(
      count(1, 1_000_000).default(DEFAULT_MAX_REQUESTS),
      "count",
      "open requests past which new ones get 429",
    ),
    queueRequests: option(
      count(0, 1_000_000).optional(),
      "count",
      "requests that may wait for each model while its workers are busy (default: the sum of their --max-queue)",
    ),
    queueMemory: sizeOption(
      count(1, 2 ** 50).optional(),
      "the memory that those may take (default: a sixth of Node's heap)",
    ),
    queueTimeout: option(seconds.default(DEFAULT_QUEUE_TIMEOUT_MS / 1000), "seconds", "how long each may wait there"),
    maxFailovers: option(
      count(0, 100).default(DEFAULT_FAILOVER_LIMITS.maxFailovers),
      "count",
      "how many workers a request may lose",
    ),
    stallTimeout: option(
      seconds.min(1).default(DEFAULT_STALL_TIMEOUT_MS / 1000),
      "seconds",
      "how long a worker may give no output, beyond its prompts' prefill, before it counts as hung",
    ),
    failoverTimeout: option(
      seconds.default(DEFAULT_FAILOVER_LIMITS.failoverTimeoutMs / 1000),
      "seconds",
      "how long a request waits for another worker",
    ),
  }),
};

export const WORKER_OPTIONS = {
  ...inGroup("model", {
    model: option(
      text.default("Qwen/Qwen3-0.6B"),
      "id|folder",
      `a Hugging Face hub id, a folder, FILE.gguf, or OWNER/REPOSITORY:QUANTIZATION; with --engine-url the default is ${DETECT}, which asks the engine`,
      { defaultFor: ({ engineUrl }) => (engineUrl ? DETECT : undefined) },
    ),
    servedModelName: option(
      text.optional(),
      "name",
      "the name that clients use (default: the hub id, the folder's name, or an outside engine's)",
    ),
    task: option(
      z.enum(TASKS).default("auto"),
      "name",
      "what the model is for; auto tells by its files, and takes a plain decoder to generate",
    ),
    toolFormat: option(
      z.enum(FORMAT_NAMES).optional(),
      "format",
      "how the model writes tool calls, if its chat template does not show it",
    ),
    samplingDefault: option(
      checkedText(faultInSamplingDefaults).optional(),
      "name=number",
      `for requests that leave it out, in place of the model's own default: ${SAMPLING_DEFAULT_NAMES}`,
      { list: true, pairs: true },
    ),
    interchangeable: option(
      text.max(MAX_NAME_LENGTH).optional(),
      "group",
      "let answers move between this model's workers in this group, whatever their engines and precisions",
    ),
  }),
  ...inGroup("network", {
    endpoint: option(
      text.optional(),
      "dyn://…",
      "where the worker registers (default: dyn://NAMESPACE.backend.generate, or .prefill.generate)",
    ),
  }),
  ...inGroup("compute", {
    engine: option(
      z.enum(ENGINE_NAMES).default("onnx"),
      "name",
      "what computes answers; sim makes noise, for load tests",
    ),
  }),
  ...OUTSIDE_ENGINE_OPTIONS,
  ...LORA_OPTIONS,
  ...inGroup("model", {
    precision: option(
      z.enum(WORKER_PRECISIONS).optional(),
      "bits",
      "the precision of the weights: by default q8, or f16 on cuda",
    ),
  }),
  ...inGroup("compute", {
    device: option(z.enum(DEVICES).default("cpu"), "name", "what the model runs on"),
  }),
  ...inGroup("cache", {
    blockSize: option(
      count(1, 4096).optional(),
      "tokens",
      "the unit of the prefix cache (default: 16, and 512 for a hybrid model)",
    ),
    kvCacheTokens: option(
      count(2, 2 ** 28).optional(),
      "tokens",
      "the size of the KV cache (default: by memory, at most 65536; on cuda, what the GPU has free)",
    ),
    kvCacheMemory: sizeOption(count(1, 2 ** 50).optional(), "the same, as the memory that it may take"),
    overcommit: option(
      z.boolean().default(false),
      "",
      "start even if the weights and a full KV cache cannot fit memory",
    ),
  }),
  ...inGroup("model", {
    contextLength: option(
      count(2, 2 ** 24).optional(),
      "tokens",
      "the most tokens in a request (default: the model's, or the cache's if less)",
    ),
  }),
  ...inGroup("compute", {
    maxBatchSize: option(count(1, 4096).optional(), "count", "requests that run at once (default: 64, or 256 on cuda)"),
  }),
  ...inGroup("queue", {
    maxQueue: option(
      count(1, 100_000).default(256),
      "count",
      "requests awaiting a first token past which new ones are refused",
    ),
  }),
  ...inGroup("compute", {
    prefillChunk: option(
      count(1, 2 ** 20).optional(),
      "tokens",
      "prompt tokens computed per step (default: on the CPU, what takes 0.5 s, or 0.25 s while decoding, from 16 to 128; 16 on a decode worker that is decoding; 8192 on a GPU, but while decoding 2048 on cuda and 1024 on webgpu; 2048 with sim)",
    ),
    exactTurns: option(
      z.boolean().default(false),
      "",
      "in q8 on the CPU, make a chat's later turns exact too, by computing each earlier answer again",
    ),
    speculate: option(
      z.enum(["ngram"]).optional(),
      "how",
      "on the CPU, decode faster by guessing that the text repeats itself",
    ),
    draftModel: option(
      text.optional(),
      "id or folder",
      "on the CPU, decode faster by the guesses of this small model of the same family",
    ),
    threads: option(count(1, 1024).optional(), "count", "compute threads (default: this worker's share of the cores)"),
    maxThreads: option(
      count(1, 1024).optional(),
      "count",
      "compute threads while no other worker on this machine computes (default: those workers' cores too, unless --threads is given)",
    ),
  }),
  ...inGroup("cache", {
    prefixPull: option(
      z.enum(PREFIX_PULL_MODES).default("auto"),
      "when",
      "pull a prefix that another worker has; auto does if that is quicker than computing it",
    ),
  }),
  ...inGroup("compute", {
    simSpeedup: option(
      z.number().positive().default(1),
      "factor",
      "how many times faster than its timing model sim runs",
    ),
  }),
};

/** What `up` decides for each of its workers. */
export const WORKER_PLACE_OPTIONS = {
  ...inGroup("prefill", {
    role: option(
      z.enum(["worker", "prefill", "decode"]).default("worker"),
      "role",
      "prefill computes prompts for others; decode implies --remote-prefill",
    ),
  }),
  ...inGroup("network", {
    kvTransferPort: option(port.default(0), "port", "the port for KV transfers; 0 is any"),
  }),
  ...inGroup("compute", {
    workersOnHost: option(count(1, 1024).default(1), "count", "how many workers share this machine's cores and memory"),
    workersOnGpu: option(
      count(1, 1024).optional(),
      "count",
      "how many workers share this one's GPU, on cuda (default: 1)",
    ),
  }),
};

export const UP_OPTIONS = {
  ...inGroup("scaling", {
    workers: option(count(1, 1024).default(2), "count", "worker processes; on cuda, 1 unless this is given", {
      alias: "num-workers",
    }),
  }),
  ...inGroup("prefill", {
    prefillWorkers: option(count(0, 1024).default(0), "count", "more processes, which compute the others' prompts"),
  }),
};
