import { freePorts } from "./consul.js";
import { ggufOf } from "./gguf.js";
import { findProgram } from "./programs.js";
import { MODEL, StatorProcess } from "./stator-process.js";

/**
 * A real llama-server that serves `MODEL` in 32-bit floats, on loopback. Skip with `lacks("llama-server")`.
 * A later flag wins. `stop` ends it, and so does `killAll`.
 */
export async function startLlamaServer(args: string[] = [], env = {}) {
  const [free] = await freePorts(1);
  const flags = [
    "--host",
    "127.0.0.1",
    "--port",
    String(free),
    "--ctx-size",
    "2048",
    "--parallel",
    "2",
    "--threads",
    "1",
  ];
  flags.push("--alias", MODEL, "--no-webui", "--offline");
  const server = new StatorProcess(["--model", await ggufOf(MODEL), ...flags, ...args], {
    command: [findProgram("llama-server")],
    env,
  });
  const [, url, port] = await server.waitFor(/server is listening on (http:\/\/[\d.]+:(\d+))/);
  return Object.assign(server, { url, port, stop: () => server.kill() });
}
