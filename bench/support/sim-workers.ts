// Many workers on the simulated engine in one process: `sim-workers.ts COUNT OPTIONS_AS_JSON`.

import { resolveOptions } from "../../src/cli/options/option-spec.js";
import { connect } from "../../src/index.js";
import { WORKER_COMMAND_OPTIONS, workerOptionsOf } from "../../src/roles/worker.js";
import { Worker } from "../../src/worker/worker.js";

const values = resolveOptions(WORKER_COMMAND_OPTIONS, { engine: "sim", ...JSON.parse(process.argv[3]!) }, {});
const mesh = connect({ join: values.join });
for (let count = Number(process.argv[2]); count > 0; count--) {
  const worker = await Worker.listen(mesh, workerOptionsOf(values));
  await new Promise<void>((resolve, reject) => worker.run(resolve).catch(reject));
}
