import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test, vi } from "vitest";
import { collect, events, postJson } from "../support/requests.js";
import { killAll, readyWorkers, STATOR, spawnGateway, spawnWorker } from "../support/stator-process.js";
import { WORKER_FLAGS, WORST_BODIES } from "../support/worst-bodies.js";

/** What the manifests give a gateway. */
const LIMIT_BYTES = 2 ** 30;

/** A memory cgroup below this process's own, with no swap. Undefined if the system does not allow one. */
function makeCgroup() {
  const own = existsSync("/proc/self/cgroup") ? readFileSync("/proc/self/cgroup", "utf8") : "";
  const [first, second] = [/:memory:(.*)/.exec(own)?.[1], /^0::(.*)/m.exec(own)?.[1]];
  if ((first ?? second) === undefined) return undefined;
  const folder = join("/sys/fs/cgroup", first === undefined ? second : `memory${first}`, `stator-test-${process.pid}`);
  const [limit, swap, swapValue, peak] =
    first === undefined
      ? ["memory.max", "memory.swap.max", "0", "memory.peak"]
      : ["memory.limit_in_bytes", "memory.swappiness", "0", "memory.max_usage_in_bytes"];
  try {
    mkdirSync(folder);
    writeFileSync(join(folder, limit), String(LIMIT_BYTES), { flag: "r+" });
    if (existsSync(join(folder, swap))) writeFileSync(join(folder, swap), swapValue);
    return { folder, peak: join(folder, peak) };
  } catch {
    if (existsSync(folder)) rmdirSync(folder);
    return undefined;
  }
}

const cgroup = makeCgroup();
if (!cgroup) process.stderr.write("\nSKIPPING the worst bodies: this user cannot make a memory cgroup\n");

afterAll(async () => {
  await killAll();
  if (cgroup) rmdirSync(cgroup.folder);
});

test.skipIf(!cgroup)(
  "a gateway with 1 GiB outlives the worst bodies, and a bystander's answers are whole",
  { timeout: 600_000 },
  async () => {
    const inCgroup = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', cgroup.folder, process.execPath];
    const seen = spawnSync(inCgroup[0], [...inCgroup.slice(1), "-p", "process.constrainedMemory()"]);
    expect(Number(seen.stdout)).toBe(LIMIT_BYTES);
    const gateway = await spawnGateway([], { command: [...inCgroup, STATOR] });
    await spawnWorker([...WORKER_FLAGS, "--sim-speedup=200", "--join", gateway.meshAddress]);
    await vi.waitFor(async () => expect(await readyWorkers(gateway)).toHaveLength(1), { timeout: 60_000 });

    const answer = async () => {
      const body = { prompt: "Hi", temperature: 0, max_tokens: 500, ignore_eos: true, stream: true };
      const chunks = await collect(events(await postJson(`${gateway.url}/v1/completions`, body)));
      return chunks.map(({ choices: [{ text, finish_reason }] }) => text + (finish_reason ?? "")).join("");
    };
    const undisturbed = await answer();
    expect(undisturbed).toMatch(/.{500}length$/s);

    for (const { name, send } of WORST_BODIES) {
      const [status, text] = await Promise.all([send(gateway.address), answer()]);
      expect(status, name).toBeOneOf(/^(40|10,000) (uploads|streams|gRPC|silent)/.test(name) ? [200] : [200, 400, 429]);
      expect(text, name).toBe(undisturbed);
    }
    expect([gateway.child.exitCode, gateway.child.signalCode]).toEqual([null, null]);
    expect(gateway.output).not.toMatch(/\berror\b/i);
    if (existsSync(cgroup.peak)) console.log(`The peak was ${Number(readFileSync(cgroup.peak, "utf8")) >> 20} MiB`);
  },
);
