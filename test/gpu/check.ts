// Checks a GPU against the CPU. `npm test` cannot assume a GPU, so this is a command of its own. Build first.
import { Command, Option } from "commander";
import { convertCheckpoint, PRECISIONS } from "../../src/engine/onnx/convert/convert.js";
import { probeDevice } from "../../src/engine/onnx/gpu/probe-device.js";
import { openCheckpoint } from "../../src/model/checkpoint.js";
import { MODEL } from "../support/stator-process.js";
import { checkEngine } from "./engine-check.js";
import { checkMesh } from "./mesh-check.js";

const options = new Command()
  .option("--model <model>", "a hub id or a folder", MODEL)
  .addOption(new Option("--device <name>").choices(["webgpu", "cuda"]).default("webgpu"))
  .addOption(new Option("--precision <bits>").choices(PRECISIONS).default("q8"))
  .option("--cache-on-cpu", "run the engine as on a GPU without f16")
  .option("--no-mesh", "start no processes")
  .parse()
  .opts();

const deviceSetup = await probeDevice(options.device);
if (options.cacheOnCpu) deviceSetup.cacheOnGpu = false;
const checkpoint = await openCheckpoint(options.model, { weights: true });
const model = await convertCheckpoint(checkpoint, { precision: options.precision });
console.log(options.precision, deviceSetup, await checkEngine(model, deviceSetup));
if (options.mesh) console.log(await checkMesh(options));
console.log("The GPU agrees with the CPU.");
