#!/usr/bin/env node
import { readFileSync } from "node:fs";
import { Command } from "commander";
import { StatorError } from "../common/stator-error.js";
import { printable } from "../telemetry/logger.js";
import { tracing } from "../telemetry/tracing.js";
import { BENCH_OPTIONS, runBench } from "./commands/bench.js";
import { CHAT_OPTIONS, runChat } from "./commands/chat.js";
import { CONFORMANCE_OPTIONS, runConformance } from "./commands/conformance.js";
import { DRAIN_OPTIONS, runDrain } from "./commands/drain.js";
import { ENCODER_COMMAND_OPTIONS, runEncoder } from "./commands/encoder.js";
import { GATEWAY_COMMAND_OPTIONS, runGateway } from "./commands/gateway.js";
import { PROCESSOR_COMMAND_OPTIONS, runProcessor } from "./commands/processor.js";
import { ROUTER_COMMAND_OPTIONS, runRouter } from "./commands/router.js";
import { runStatus, STATUS_OPTIONS } from "./commands/status.js";
import { runUp, UP_COMMAND_OPTIONS } from "./commands/up.js";
import { runWorker, WORKER_COMMAND_OPTIONS } from "./commands/worker.js";
import { addOptions, type OptionSpecs, resolveOptions, type Settings, type Values } from "./option-spec.js";
import { supervised } from "./supervisor.js";

const { version, description } = JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8"));
const program = new Command("stator").description(description).version(version);

function define<Specs extends OptionSpecs>(
  usage: string,
  summary: string,
  specs: Specs,
  run: (values: Values<Specs>, args: string[], flags: Settings) => Promise<void>,
): void {
  const command = addOptions(program.command(usage).description(summary), specs);
  command.action(() => run(resolveOptions(specs, command.opts()), command.args, command.opts()));
}

define("up", "run a gateway and its workers on this machine", UP_COMMAND_OPTIONS, (values, _, flags) =>
  runUp(values, flags),
);
define("gateway", "serve every model in the mesh on one port", GATEWAY_COMMAND_OPTIONS, runGateway);
define("worker", "run a model and join a mesh", WORKER_COMMAND_OPTIONS, runWorker);
define("router", "pick workers for an outside front end", ROUTER_COMMAND_OPTIONS, runRouter);
define(
  "processor",
  "turn chats with media into prompts for a model's workers",
  PROCESSOR_COMMAND_OPTIONS,
  runProcessor,
);
define("encoder", "turn pictures, clips and recordings into embeddings", ENCODER_COMMAND_OPTIONS, runEncoder);
define("chat [question...]", "talk to a model", CHAT_OPTIONS, (values, words) => runChat(values, words.join(" ")));
define("status", "list the mesh's instances", STATUS_OPTIONS, runStatus);
define(
  "drain <instance>",
  "stop an instance, by id or HOST:PORT, without losing an answer",
  DRAIN_OPTIONS,
  (values, [target]) => runDrain(values, target!),
);
define("bench [reports...]", "load an endpoint and report its speed, or compare reports", BENCH_OPTIONS, runBench);
define(
  "conformance <address>",
  "check the worker at HOST:PORT against the protocol",
  CONFORMANCE_OPTIONS,
  (values, [address]) => runConformance(values, address!),
);

// A reader that has gone, as `head` does, must not bring down a server.
for (const output of [process.stdout, process.stderr]) output.on("error", () => {});

try {
  await program.parseAsync();
} catch (error) {
  process.exitCode = 1;
  const message = error instanceof StatorError ? printable(error.message) : String((error as Error)?.stack ?? error);
  // A supervisor says it once for all of its children.
  if (supervised.active) await supervised.tell({ kind: "failed", message });
  else process.stderr.write(`error: ${message}\n`);
}
await tracing.tracer?.close();
// Pipes are written asynchronously on some systems.
process.stdout.write("", () => process.exit());
