import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { expect, onTestFinished, test } from "vitest";
import { MeshService, ModelState } from "../../src/gen/stator/v1/mesh_pb.js";
import { Role } from "../../src/gen/stator/v1/register_pb.js";
import { launchBrowser } from "../support/browser.js";
import { lacks } from "../support/programs.js";
import { killAll, MODEL, readyWorkers, spawnUp } from "../support/stator-process.js";
import { openDashboard } from "./watched-page.js";

const GATE = `import { existsSync } from "node:fs";
while (existsSync(process.env.GATE)) await new Promise((resolve) => setTimeout(resolve, 20));`;
const worker = { role: "worker", engine: "sim", model: MODEL };
const SERVICES = {
  pair: { ...worker, "served-model-name": "pair", replicas: 2 },
  spare: { ...worker, "served-model-name": "spare", "min-replicas": 0, "max-replicas": 1 },
};

test.skipIf(lacks("chromium"))(
  "the page follows `stator up` through losses, a load on demand and a drain",
  async () => {
    const folder = mkdtempSync(join(tmpdir(), "stator-dashboard-"));
    writeFileSync(join(folder, "mesh.yaml"), JSON.stringify({ version: 1, services: SERVICES }));
    // While the gate's file is there, a new worker waits at its start, so that a restart lasts as long as the test needs.
    const gate = join(folder, "gate");
    writeFileSync(`${gate}.mjs`, GATE);
    const env = { NODE_OPTIONS: `--import=${gate}.mjs`, GATE: gate };
    const [browser, up] = await Promise.all([launchBrowser(), spawnUp(["-f", join(folder, "mesh.yaml")], { env })]);
    onTestFinished(async () => {
      await Promise.all([browser.close(), killAll()]);
      rmSync(folder, { recursive: true });
    });
    const { page, texts, refresh, send, button, violations } = await openDashboard(browser, up.url);
    const shown = (selector: string) =>
      expect.poll(() => refresh().then(() => page.innerText(selector)), { interval: 400 });
    const client = createClient(MeshService, createGrpcTransport({ baseUrl: up.url }));

    await shown("#summary").toBe("1 gateway · 1 of 2 models ready · 2 of 2 instances ready");
    expect(await page.innerText("[data-key=spare].branch")).toMatch(
      /unloaded\s+A request loads it.*0 replicas \(0 to 1\)/s,
    );
    const [first, second] = await readyWorkers(up);
    writeFileSync(gate, "");
    process.kill(first.pid, "SIGKILL");
    await shown("#summary").toMatch(/1 of 2 instances ready · 1 lost$/);
    process.kill(second.pid, "SIGKILL");
    await expect
      .poll(() => client.getActivity({}))
      .toMatchObject({
        models: [{ state: ModelState.RESTARTING }, { state: ModelState.UNLOADED }],
        lost: [first, second].map(({ id }) => ({ id, role: Role.WORKER, model: "pair", restarting: true })),
      });
    await shown("[data-key=pair].branch").toMatch(new RegExp(`${second.id}\\s+lost\\s+It stopped .* It is restarting`));
    expect(await violations()).toEqual([]);
    rmSync(gate);
    await shown("#summary").toMatch(/ 2 of 2 instances ready$/);

    // The simulated engine goes on until its context is full.
    await (await send("Go on", "spare")).locator("footer code").waitFor();
    await shown("[data-key=spare].branch").toMatch(
      /ready.*wants 1 replica \(0 to 1\), because a request asked for it/s,
    );
    void up.kill("SIGINT");
    await shown("#link").toBe("Draining");
    expect(await texts("#notice, #summary, .fronts .state")).toEqual([
      expect.stringMatching(/^1 gateway/),
      "This gateway is draining. It takes no new requests, and has 1 open one.",
      "draining",
    ]);
    expect(await client.getActivity({})).toMatchObject({ draining: true, openRequests: 1 });
    await button("Stop").click();
    await shown("#notice").toContain("was draining, and no longer answers");
    expect(await (await send("More")).getByRole("button").first().innerText()).toBe("Retry");
  },
);
