import { eventSockets, freePort, type Launcher, LOOPBACK } from "../launch/launcher.js";

/** Not kv_both, which 0.36 deprecates. */
const KV_ROLES = { prefill: "kv_producer", decode: "kv_consumer" };
/** vLLM sets the GPU's memory aside for so many adapters of this rank. */
const [LORAS_IN_BATCH, MAX_LORA_RANK] = [8, 64];

export const VLLM_LAUNCHER: Launcher = {
  command: ["vllm", "serve"],
  howToInstall: "Install it with `pip install vllm`.",
  async plan({ model, name, port, folder, task, kvRole, contextLength, maxBatchSize, maxLoras, gpuShare }) {
    const { config, ...sockets } = eventSockets(folder);
    const [id, revision] = model.split("@");
    const flags = {
      [id!]: true,
      "--revision": revision,
      "--served-model-name": name,
      "--host": LOOPBACK,
      "--port": port,
      "--disable-uvicorn-access-log": true,
      "--max-model-len": contextLength,
      "--max-num-seqs": maxBatchSize,
      "--gpu-memory-utilization": gpuShare,
      "--runner": task === "embed" && "pooling",
      "--kv-events-config": task === "generate" && JSON.stringify({ enable_kv_cache_events: true, ...config }),
      "--kv-transfer-config": kvRole && JSON.stringify({ kv_connector: "NixlConnector", kv_role: KV_ROLES[kvRole] }),
      ...(maxLoras > 0 && {
        "--enable-lora": true,
        "--max-loras": Math.min(maxLoras, LORAS_IN_BATCH),
        // With room for those that are being unloaded, it never has to read an adapter's files again.
        "--max-cpu-loras": 2 * maxLoras + 1,
        "--max-lora-rank": MAX_LORA_RANK,
      }),
    };
    const sideChannel = kvRole && { VLLM_NIXL_SIDE_CHANNEL_PORT: String(await freePort()) };
    const lora = maxLoras > 0 && { VLLM_ALLOW_RUNTIME_LORA_UPDATING: "True" };
    return { flags, ...sockets, variables: { VLLM_NO_USAGE_STATS: "1", ...sideChannel, ...lora } };
  },
};
