import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Neighbours } from "../../../../src/engine/onnx/cpu/neighbours.js";
import { scratchFolder } from "../../../common/support/scratch-folder.js";

function twoWorkers() {
  const path = join(scratchFolder(), "cores");
  const workers = [new Neighbours(path), new Neighbours(path)];
  for (const worker of workers) onTestFinished(() => worker.close());
  return workers;
}

test("a worker is alone but for as long as another has claimed, however often it asks", () => {
  const [quick, slow] = twoWorkers();
  expect([quick.claim(10, 0), quick.claim(10, 10)]).toEqual([true, true]);
  expect(slow.claim(1000, 15)).toBe(false);
  expect([20, 30, 1000, 1100].map((now) => quick.claim(10, now))).toEqual([false, false, false, true]);
  expect(slow.claim(1000, 2000)).toBe(true);
});

test.runIf(process.platform === "linux")("on a full disk a worker keeps to its share", () => {
  const worker = new Neighbours("/dev/full");
  onTestFinished(() => worker.close());
  expect(worker.claim(10)).toBe(false);
});

test("a claim from before the clock was set back is ignored", () => {
  const [first, second] = twoWorkers();
  first.claim(10, 3_600_000);
  expect(second.claim(10, 0)).toBe(true);
});
