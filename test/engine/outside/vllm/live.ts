// Runs the vLLM adapter's checks against two real servers on the CPU. It needs Linux, and vLLM with NIXL.
//
//   npx tsx test/engine/outside/vllm/live.ts --vllm PATH [--record]
//
// --record replaces the traffic that vllm.test.ts replays.
import { spawnSync } from "node:child_process";
import { parseArgs } from "node:util";
import { startVitest } from "vitest/node";
import { openCheckpoint } from "../../../../src/model/checkpoint.js";
import { MODEL } from "../../../support/stator-process.js";

const { values } = parseArgs({
  options: { vllm: { type: "string", default: "vllm" }, record: { type: "boolean" }, isolated: { type: "boolean" } },
});

if (values.isolated) {
  const { directory } = await openCheckpoint(MODEL, { weights: true });
  await startVitest("test", [], {
    config: false,
    watch: false,
    include: ["test/engine/outside/vllm/real-servers.ts"],
    reporters: ["verbose"],
    testTimeout: 600_000,
    hookTimeout: 600_000,
    expect: { poll: { timeout: 30_000, interval: 25 } },
    provide: { live: { ...values, directory } },
  });
} else {
  await openCheckpoint(MODEL, { weights: true });
  // vLLM binds every interface, so it gets a network with loopback alone. Its processes end with this one's.
  const namespaces = ["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"];
  const self = [process.execPath, ...process.execArgv, ...process.argv.slice(1), "--isolated"];
  const { status, error } = spawnSync(
    "unshare",
    [...namespaces, "sh", "-c", 'ip link set lo up && "$@"', "sh", ...self],
    {
      stdio: "inherit",
      env: { ...process.env, HF_HUB_OFFLINE: "1" },
    },
  );
  if (error) throw error;
  process.exitCode = status ?? 1;
}
