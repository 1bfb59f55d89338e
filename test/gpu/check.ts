// Checks a GPU against the CPU. `npm test` cannot assume a GPU, so this is a command of its own. Build first.
import { Command, Option } from "commander";
import { convertCheckpoint, storedPrecision, WORKER_PRECISIONS } from "../../src/engine/onnx/convert/convert.js";
import { openCheckpoint } from "../../src/model/checkpoint.js";
import { planCuda } from "../../src/worker/engines/onnx-cuda.js";
import { planWebGpu } from "../../src/worker/engines/onnx-device.js";
import { MODEL } from "../support/stator-process.js";
import { checkEngine } from "./engine-check.js";
import { checkLogits } from "./logits-check.js";
import { checkMesh } from "./mesh-check.js";
import { checkSampling } from "./sampling-check.js";
import { checkTiers } from "./tiers-check.js";

const options = new Command()
  .option("--model <model>", "a hub id or a folder", MODEL)
  .addOption(new Option("--device <name>").choices(["webgpu", "cuda"]).default("cuda"))
  .addOption(new Option("--precision <bits>").choices(WORKER_PRECISIONS).default("f16"))
  .option("--python <path>", "a Python with torch and transformers, to compare logits with")
  .option("--cache-on-cpu", "run the engine as on a GPU without f16")
  .option("--no-mesh", "start no processes")
  .parse()
  .opts();

const plan = options.device === "cuda" ? planCuda : planWebGpu;
const { deviceSetup, sizes, prepare } = await plan({ ...options, blockSize: 16, workersOnHost: 1 });
if (options.cacheOnCpu) deviceSetup.cacheOnGpu = false;
const checkpoint = await openCheckpoint(options.model, { weights: true });
const onDevice = { model: await prepare(checkpoint, {}), deviceSetup, pageBlocks: sizes.pageBlocks ?? 1 };
const onCpu = await convertCheckpoint(checkpoint, { precision: storedPrecision(options.precision) });
console.log(options.precision, deviceSetup, await checkEngine(onDevice, onCpu));
console.log(await checkSampling(onDevice));
if (options.python) console.log(await checkLogits(onDevice, checkpoint.directory, options.python));
if (options.mesh) console.log(await checkMesh(options));
if (options.mesh) console.log(await checkTiers(options));
console.log("The GPU agrees with the CPU.");
