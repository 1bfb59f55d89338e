#!/usr/bin/env node
import { messageOf } from "../common/stator-error.js";
import { surviveHangUp } from "../supervisor/stop-signals.js";
import { supervised } from "../supervisor/supervisor.js";
import { createLogger, printable } from "../telemetry/logger.js";
import { tracing } from "../telemetry/tracing.js";
import { logUnexpected } from "../telemetry/unexpected.js";
import { createProgram } from "./program.js";

const SERVERS = ["up", "gateway", "worker", "router", "processor", "encoder", "planner"];
// Before the command's modules load, which takes a while.
if (SERVERS.includes(process.argv[2]!)) surviveHangUp();
void supervised.sendHeartbeats();

const program = await createProgram(process.argv.slice(2));

// A reader that has gone, as `head` does, must not bring down a server.
for (const output of [process.stdout, process.stderr]) output.on("error", () => {});

try {
  await program.parseAsync();
} catch (error) {
  process.exitCode = 1;
  logUnexpected(createLogger("stator", "error"), error);
  const message = printable(messageOf(error));
  // Children that fail alike would each print it, so their supervisor prints it once.
  if (supervised.active) await supervised.tell({ kind: "failed", message });
  else process.stderr.write(`error: ${message}\n`);
}
await tracing.tracer?.close();
// Pipes are written asynchronously on some systems.
process.stdout.write("", () => process.exit());
