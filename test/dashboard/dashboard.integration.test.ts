import { once } from "node:events";
import { createClient } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-node";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { FinishReason, GenerateService } from "../../src/gen/stator/v1/generate_pb.js";
import { ModelInput } from "../../src/gen/stator/v1/model_card_pb.js";
import { connect } from "../../src/index.js";
import { launchBrowser } from "../support/browser.js";
import { LocalMesh, silent } from "../support/local-mesh.js";
import { lacks } from "../support/programs.js";
import { collect, textInput } from "../support/requests.js";
import { killAll, MODEL, meshOf, spawnGateway, spawnWorker } from "../support/stator-process.js";
import { openDashboard } from "./watched-page.js";

const markup = (name: string) => `<img src=/${name} onerror="document.title=1"><b id=${name}>&amp;</b>`;
const TEXT_CARD = { input: ModelInput.TEXT };
const FINISH = { finish: { reason: FinishReason.STOP } };

describe.skipIf(lacks("chromium"))("the dashboard", () => {
  let browser;
  let gateway;
  let local: LocalMesh;
  let view: Awaited<ReturnType<typeof openDashboard>>;
  const node = (id: string) => `.node[data-id="${id}"]`;
  const simulated = (...args: string[]) =>
    spawnWorker(["--engine=sim", `--join=${gateway.meshAddress}`, "--kv-cache-tokens=1024", ...args]);

  beforeAll(async () => {
    [browser, gateway] = await Promise.all([launchBrowser(), spawnGateway()]);
    local = new LocalMesh(connect({ join: gateway.meshAddress, logger: silent }));
    view = await openDashboard(browser, gateway.url);
  });
  afterEach(async () => {
    expect(view.faults.splice(0)).toEqual([]);
    await view.page.getByRole("button", { name: "New chat" }).click();
  });
  afterAll(async () => {
    await browser?.close();
    await local?.close();
    await killAll();
  });

  test("says that an empty mesh is empty", async () => {
    await expect.poll(() => view.texts("#summary")).toEqual(["1 gateway · 0 models · 0 of 0 instances ready"]);
    expect(await view.page.innerText("main")).toMatch(
      /No model is ready.*The mesh has no workers.*No request has ended/s,
    );
    expect(await view.page.getByRole("button", { name: "Send" }).isDisabled()).toBe(true);
  });

  test("holds a conversation, and shows who answered, what was cached and why", async () => {
    const worker = await local.worker({ simSpeedup: 100 });
    const { page, ask, texts } = view;
    // The simulated engine fills the context unless it is told a length.
    await page.route("**/chat/completions", (route) =>
      route.continue({ postData: { ...route.request().postDataJSON(), max_tokens: 4 } }),
    );
    const first = await ask("What is a cache?", MODEL);
    const [, promptTokens] = /\n0 of (\d+) prompt tokens cached/.exec(await first.innerText());
    const second = await ask("And why?");
    await page.unrouteAll();
    const cached = Number(/(\d+) of \d+ prompt tokens cached/.exec(await second.innerText())[1]);
    expect(cached).toBeGreaterThanOrEqual(16 * Math.floor(promptTokens / 16));
    expect(await texts(".answer footer code")).toEqual([worker.id, worker.id]);
    await expect
      .poll(() => texts("#recent .why small"))
      .toEqual([
        expect.stringMatching(`^Cheapest by cache and load: ${cached} tokens believed cached, cost \\d`),
        expect.stringContaining("nothing believed cached"),
      ]);
    await expect
      .poll(() => texts("#usage td"))
      .toEqual([expect.stringContaining(MODEL), "2", "0", "0", expect.any(String), String(cached), "8"]);
    expect(await page.innerText(node(worker.id))).toMatch(/ready\s+idle\s+cache \d+% full/);
    expect((await texts(".figures")).at(-1)).toMatch(/^[1-9]\d%/);

    const late = await openDashboard(browser, gateway.url);
    await expect.poll(() => late.page.locator(".chart .line").count()).toBe(9);
    await late.page.close();
  });

  test("shows a killed worker as lost, and its answer move to another", async () => {
    const workers = await Promise.all([1, 2].map(() => simulated("--served-model-name=pair", "--context-length=600")));
    for (const { id } of workers) await view.page.locator(`${node(id)}.ready`).waitFor();
    const answer = await view.send("Go on", "pair");
    const firstId = await answer.locator("footer code").innerText();
    const [killed, survivor] = workers[0].id === firstId ? workers : workers.toReversed();
    await killed.kill("SIGKILL");
    await view.page.locator(`${node(killed.id)}.lost`).waitFor();
    expect(await view.page.innerText(node(killed.id))).toMatch(/lost\s+It stopped answering at [\d:]+\.$/);
    await answer.and(view.page.locator("[aria-busy=false]")).waitFor();
    await expect.poll(() => answer.locator("footer code").innerText()).toBe(`${killed.id} → ${survivor.id}`);
    await expect
      .poll(async () => (await view.texts(".why")).join())
      .toContain(`Failed over from ${killed.id} to ${survivor.id}.`);
    expect(await view.page.locator(`${node(survivor.id)}.ready`).count()).toBe(1);
  });

  test("stops an answer at its worker, and keeps what came", async () => {
    const prompts = [];
    let cancelled = false;
    const handler = async function* ({ input }, { signal }) {
      yield { text: "So far" };
      if (prompts.push(input.value.messages.map(({ role }) => role)) > 1) return yield FINISH;
      await once(signal, "abort");
      cancelled = true;
    };
    await local.custom(handler, { name: "endless", ...TEXT_CARD });
    const answer = await view.send("Go on", "endless");
    await answer.getByText("So far").waitFor();
    await view.page.getByRole("button", { name: "Stop" }).click();
    await expect.poll(() => cancelled).toBe(true);
    expect(await answer.innerText()).toMatch(/^So far.*stopped$/s);
    await view.ask("More");
    expect(prompts.map((roles) => roles.length)).toEqual([1, 3]);
  });

  test("keeps markup as text, and prompts out of the gateway's state", async () => {
    const model = markup("model");
    const handler = async function* () {
      yield { reasoning: markup("reasoning") };
      yield { text: markup("answer") };
      yield FINISH;
    };
    await local.custom(handler, { name: model, ...TEXT_CARD });
    const { page, texts } = view;
    await view.ask(markup("prompt"), model);
    // Only the RPC lets a client choose such an id.
    const client = createClient(GenerateService, createConnectTransport({ baseUrl: gateway.url, httpVersion: "1.1" }));
    await collect(client.generateOne({ start: { requestId: markup("id"), model, input: textInput("Hi") } }));
    await expect.poll(() => texts("tbody tr:first-child .clipped > *")).toEqual([markup("id"), model]);
    expect(await texts(".question, .reasoning p, .answer .text")).toEqual([
      markup("prompt"),
      markup("reasoning"),
      markup("answer").replace("&amp;", "&"),
    ]);
    expect(await texts(".branch h3")).toContain(model);
    expect(await page.locator("main img, #model *:not(option), b[id]").count()).toBe(0);
    expect(await page.title()).toBe("Stator");
    expect(await (await fetch(`${gateway.url}/v1/dashboard`)).text()).not.toMatch(/src=\/(prompt|reasoning|answer)/);
  });

  test("has a policy that blocks inline styles and innerHTML", async () => {
    const { page, faults } = await openDashboard(browser, gateway.url);
    await expect(page.evaluate('document.body.innerHTML = "<b>"')).rejects.toThrow("TrustedHTML");
    await page.evaluate('document.body.appendChild(document.createElement("style")).append("* { color: red }")');
    await expect.poll(() => faults.join()).toContain("style-src 'self'");
    await page.close();
    expect((await fetch(`${gateway.url}/dashboard/..%2Fhistory.js`)).status).toBe(404);
  });

  test("shows 200 workers as squares, with cards for ranks and trouble, and fits a phone", async () => {
    const { page } = await openDashboard(browser, gateway.url);
    const mesh = await meshOf(gateway);
    const like = mesh.instances.find(({ model }) => model === MODEL);
    const ranks = [{ ...like, rank: 0 }];
    mesh.instances = [
      ...Array.from({ length: 199 }, (_, index) => ({ ...like, id: `w${index}`, activeRequests: index % 2 })),
      { ...like, id: "broken", state: "failed", failure: "out of memory" },
      { ...like, id: "head", role: "prefill", dataParallelSize: 2, ranks },
    ];
    const state = await (await fetch(`${gateway.url}/v1/dashboard`)).json();
    await page.route("**/v1/dashboard", (route) => route.fulfill({ json: { ...state, lost: [] } }));
    await page.route("**/v1/mesh", (route) => route.fulfill({ json: mesh }));
    await page.reload();
    await expect.poll(() => page.locator(".tile").count()).toBe(200);
    expect(await page.locator(".stage .node:visible").allInnerTexts()).toEqual([
      expect.stringMatching(/^head.*rank 0.*1 of 2 ranks are up$/s),
      expect.stringMatching(/^broken\s+failed\s+out of memory$/),
    ]);
    await page.getByText("199 of 200 ready, 99 active requests").press("Enter");
    mesh.instances.shift();
    await page.getByText("198 of 199 ready").waitFor();
    expect(await page.locator(".stage .node:visible").count()).toBe(200);
    expect(await page.evaluate("document.activeElement.tagName")).toBe("SUMMARY");
    await page.setViewportSize({ width: 360, height: 700 });
    expect(await page.evaluate("document.documentElement.scrollWidth")).toBe(360);
    await page.close();
  });

  test("asks for nothing while hidden, and says when the gateway is out of reach", async () => {
    const { page, requests } = await openDashboard(browser, gateway.url);
    await page.clock.install();
    await page.getByText("Live", { exact: true }).waitFor();
    // A headless tab is never hidden.
    const setHidden = (hidden: boolean) =>
      page.evaluate(`Object.defineProperty(document, "hidden", { value: ${hidden}, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"))`);
    await setHidden(true);
    const before = requests.length;
    await page.clock.runFor(60_000);
    await view.page.waitForResponse("**/v1/mesh");
    await view.page.waitForResponse("**/v1/mesh");
    expect(requests.length).toBe(before);

    await page.context().setOffline(true);
    await setHidden(false);
    await expect.poll(() => page.innerText("#link")).toBe("Disconnected");
    expect(await page.getByRole("alert").innerText()).toMatch(/does not answer.*What you see is from \d\d:/);
    await page.context().setOffline(false);
    await expect.poll(() => page.innerText("#link")).toBe("Live");
    await page.close();
  });
});
