import type { Processes, Server } from "../support/processes.js";

const QUIET = { VLLM_NO_USAGE_STATS: "1", DO_NOT_TRACK: "1", HF_HUB_OFFLINE: "1" };
const LOOPBACK = { VLLM_HOST_IP: "127.0.0.1", GLOO_SOCKET_IFNAME: "lo" };

/** With its defaults, which compile the model and capture graphs, and half of the GPU's memory. */
export function startVllm(
  processes: Processes,
  { python, model, port, log }: { python: string; model: string; port: number; log: number },
): Server {
  const args = [
    ...["-m", "vllm.entrypoints.openai.api_server", `--model=${model}`, "--served-model-name=bench"],
    ...["--host=127.0.0.1", `--port=${port}`, "--gpu-memory-utilization=0.5", "--disable-uvicorn-access-log"],
  ];
  const env = { ...QUIET, ...LOOPBACK, VLLM_LOGGING_STREAM: "ext://sys.stderr" };
  return { url: `http://127.0.0.1:${port}`, pid: processes.start(python, args, env, log) };
}
