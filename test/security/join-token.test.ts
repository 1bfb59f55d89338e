import { readFileSync } from "node:fs";
import { afterEach, describe, expect, onTestFinished, test } from "vitest";
import { UP_COMMAND_OPTIONS } from "../../src/cli/commands/up.js";
import { givenOptions } from "../../src/cli/options/option-spec.js";
import { connect, ModelInput } from "../../src/index.js";
import { declareFromFlags } from "../../src/up/declaration.js";
import { describePlan } from "../../src/up/describe-plan.js";
import { planMesh } from "../../src/up/plan.js";
import { ENDPOINT, LocalMesh } from "../support/local-mesh.js";
import { readAnswer, tokenInput } from "../support/requests.js";
import { range } from "../support/sim-scheduler.js";
import { killAll, readyWorkers, runStator, spawnUp } from "../support/stator-process.js";
import { endless, meshFor, tryEvents, tryHealth, tryPull, tryRegister, tryStatus, warnings } from "./support/probes.js";

const joinToken = "the-token-of-this-test-mesh";
afterEach(killAll);

function planOf(flags: object) {
  const given = givenOptions(UP_COMMAND_OPTIONS, { ...flags }, {});
  return planMesh(declareFromFlags({ workers: 1, prefillWorkers: 0 }), { given, environment: {}, cores: 2 });
}

describe("a join token", () => {
  test("is needed for every call but health", async () => {
    const local = new LocalMesh(meshFor({ joinToken }));
    onTestFinished(() => local.close());
    const [gateway, worker] = [await local.gateway(), await local.worker()];
    const prompt = range(40, 100);
    await readAnswer(local.mesh.client(ENDPOINT).direct(worker.id, { input: tokenInput(prompt), maxTokens: 1 }));
    const { instance } = [...gateway.peers].find(({ id }) => id === worker.id);
    const attempts = (mesh) =>
      Promise.all([
        tryHealth(mesh, worker.address),
        tryStatus(mesh, worker.address),
        tryEvents(mesh, worker.address),
        tryPull(mesh, instance, prompt),
        tryRegister(mesh, gateway.service.address),
      ]);
    expect(await attempts(meshFor({ joinToken }))).toEqual(Array(5).fill("served"));
    expect(await attempts(meshFor())).toEqual([
      "served",
      ...Array(4).fill("Unauthenticated: this port needs the mesh's --join-token"),
    ]);
    expect(await attempts(meshFor({ joinToken: `${joinToken}x` }))).toEqual(
      Array(5).fill("Unauthenticated: the join token is not this mesh's"),
    );

    const { lines, logger } = warnings();
    const model = { name: "stranger", input: ModelInput.TEXT };
    await meshFor({ join: gateway.service.address, logger }).serve(ENDPOINT, endless, { model });
    await expect.poll(() => lines.join()).toContain("needs the mesh's --join-token");
    expect(gateway.catalog.models).not.toContain("stranger");
  });

  test.each(["too-short", "has a space in the middle", "ends-in-a-line-break\n"])(
    "is refused, unshown, as %j",
    (bad) => {
      const rule = "must be 16 to 512 ASCII characters, without spaces";
      expect(() => connect({ joinToken: bad })).toThrow(new RegExp(`^joinToken ${rule}$`));
      expect(() => planOf({ joinToken: bad })).toThrow(new RegExp(`^--join-token ${rule}$`));
    },
  );

  test("reaches `up`'s workers and their ranks, but no log, command line or dry run", async () => {
    expect(describePlan(planOf({ joinToken }))).not.toContain(joinToken);
    const env = { STATOR_JOIN_TOKEN: joinToken };
    const up = await spawnUp(["--engine=sim", "--workers=1", "--data-parallel-size=2", "--log-level=debug"], { env });
    const [head] = await readyWorkers(up);
    expect(head.ranks).toHaveLength(2);
    for (const { pid, address } of [head, ...head.ranks]) {
      expect(await tryStatus(meshFor(), address)).toMatch(/^Unauthenticated/);
      if (process.platform === "linux") expect(readFileSync(`/proc/${pid}/cmdline`, "utf8")).not.toContain(joinToken);
    }
    const drain = await runStator(["drain", head.id, "--url", up.url], { env });
    expect(drain).toMatchObject({ code: 0, stdout: expect.stringContaining("has stopped") });
    await up.kill("SIGTERM");
    expect(up.output + drain.output).not.toContain(joinToken);
  });
});

describe("a mesh port off loopback", () => {
  test.each(["0.0.0.0", "::", "192.0.2.1", "gateway.test"])("does not open on %s without a guard", async (host) => {
    await expect(meshFor().listen(ENDPOINT, endless, { host })).rejects.toThrow(
      /would be open to anyone.*--join-token.*--insecure/,
    );
  });

  test("is permitted by a token or by `insecure`, and loopback needs neither", () => {
    const permits = (options, host) => () => meshFor(options).security.server.credentials(host);
    for (const guard of [{ joinToken }, { insecure: true }]) expect(permits(guard, "0.0.0.0")).not.toThrow();
    for (const host of ["127.0.0.1", "127.8.9.1", "::1", "localhost"]) expect(permits({}, host)).not.toThrow();
  });

  test("is kept on loopback by `up`, if the mesh is its own", () => {
    const hostsWith = (flags) => {
      const { front, children } = planOf({ host: "0.0.0.0", ...flags });
      return [front, ...children].map(({ values }) => values.meshHost ?? values.host);
    };
    for (const flags of [{}, { meshPort: "0" }]) expect(hostsWith(flags)).toEqual(["127.0.0.1", "127.0.0.1"]);
    for (const flags of [{ meshPort: "7000" }, { consul: "agent:8500" }, { joinToken }, { insecure: true }]) {
      expect(hostsWith(flags)).toEqual(["0.0.0.0", "0.0.0.0"]);
    }
  });
});
