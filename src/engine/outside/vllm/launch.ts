import { eventSockets, freePort, type Launcher, LOOPBACK } from "../launch/launcher.js";

const CONNECTOR = JSON.stringify({ kv_connector: "NixlConnector", kv_role: "kv_both" });

export const VLLM_LAUNCHER: Launcher = {
  command: ["vllm", "serve"],
  howToInstall: "Install it with `pip install vllm`.",
  async plan({ model, name, port, folder, task, movesKv, contextLength, maxBatchSize, gpuShare }) {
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
      "--kv-transfer-config": movesKv && CONNECTOR,
    };
    const sideChannel = movesKv && { VLLM_NIXL_SIDE_CHANNEL_PORT: String(await freePort()) };
    return { flags, ...sockets, variables: { VLLM_NO_USAGE_STATS: "1", ...sideChannel } };
  },
};
