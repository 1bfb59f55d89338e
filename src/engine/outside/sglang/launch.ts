import { eventSockets, type Launcher, LOOPBACK } from "../launch/launcher.js";

/** Its own default is 1, which would give routers a block to follow for every token. */
const PAGE_TOKENS = 16;

export const SGLANG_LAUNCHER: Launcher = {
  command: ["sglang", "serve"],
  howToInstall: "Install it with `pip install sglang`.",
  plan({ model, name, port, folder, task, contextLength, maxBatchSize, gpuShare }) {
    const { config, ...sockets } = eventSockets(folder);
    const [id, revision] = model.split("@");
    const flags = {
      "--model-path": id,
      "--revision": revision,
      "--served-model-name": name,
      "--host": LOOPBACK,
      "--port": port,
      "--log-level-http": "warning",
      "--page-size": PAGE_TOKENS,
      "--context-length": contextLength,
      "--max-running-requests": maxBatchSize,
      "--mem-fraction-static": gpuShare,
      "--is-embedding": task === "embed",
      "--kv-events-config": task === "generate" && JSON.stringify(config),
    };
    return { flags, ...sockets };
  },
};
