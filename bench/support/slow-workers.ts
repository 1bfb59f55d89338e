// Workers that give a token at once, and then one at each interval: `slow-workers.ts COUNT JOIN HUB_ID INTERVAL_MS`.

import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "../../src/index.js";

const [count, join, hubId, interval] = process.argv.slice(2) as [string, string, string, string];
const intervalMs = Number(interval);
const tokenizer = { source: { case: "hubId", value: hubId } } as const;
const model = { name: "bench", contextLength: 8192, blockSize: 16, tokenizer };

const mesh = connect({ join });
for (let index = 0; index < Number(count); index++) {
  // All of a worker's answers wait for the same step, as in an engine.
  let step = sleep((index * intervalMs) / Number(count));
  const keepStepping = (): void => {
    step = sleep(intervalMs);
    void step.then(keepStepping);
  };
  void step.then(keepStepping);
  await mesh.serve(
    "dyn://dynamo.backend.generate",
    async function* (_, { signal }) {
      for (let made = 0; !signal.aborted; made++) {
        yield { tokenIds: [1000 + made] };
        await step;
      }
    },
    { model },
  );
}
