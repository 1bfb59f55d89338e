import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { launchBrowser } from "../support/browser.js";
import { LocalMesh } from "../support/local-mesh.js";
import { lacks } from "../support/programs.js";
import { MODEL } from "../support/stator-process.js";
import { openDashboard } from "./watched-page.js";

const KEY = "sk-operator-0123456789";

test.skipIf(lacks("chromium"))("the page asks for an operator's key, and keeps it for the tab alone", async () => {
  const folder = mkdtempSync(join(tmpdir(), "stator-keys-"));
  const [local, browser] = [new LocalMesh(), await launchBrowser()];
  onTestFinished(async () => {
    await browser.close();
    await local.close();
    rmSync(folder, { recursive: true });
  });
  const apiKeysFile = join(folder, "keys.json");
  writeFileSync(apiKeysFile, JSON.stringify({ version: 1, keys: [{ name: "user", key: "sk-user-0123456789" }] }));
  const { url, service, closed } = await local.gateway({ apiKey: KEY, apiKeysFile });
  const worker = await local.worker({ contextLength: 64, simSpeedup: 100 });
  const { page, ask, texts, faults, requests, refresh, violations } = await openDashboard(browser, url);
  const enter = async (key: string) => {
    await page.locator("#key:focus").fill(key);
    await page.keyboard.press("Enter");
  };

  await enter("sk-wrong");
  await expect.poll(() => texts("#key-problem")).toEqual(["The gateway does not know that key."]);
  await enter("sk-user-0123456789");
  await expect.poll(() => texts("#key-problem")).toEqual(["That key may not see the mesh."]);
  expect(await violations()).toEqual([]);
  expect(await page.isVisible("#panels")).toBe(false);
  await enter(KEY);
  expect(await (await ask("Hi", MODEL)).locator("footer code").innerText()).toBe(worker.id);

  await page.reload();
  await page.locator(`[data-id="${worker.id}"]`).waitFor();
  expect(await page.evaluate("Object.values(sessionStorage)")).toContain(KEY);
  expect(await page.context().storageState()).toEqual({ cookies: [], origins: [] });
  expect(requests.join()).not.toContain(KEY);
  expect(faults.map((fault) => /status of (\d+)/.exec(fault)?.[1])).toEqual(["401", "401", "403"]);

  await page.getByRole("button", { name: "Forget key" }).click();
  await page.getByLabel("API key").waitFor();
  expect(await page.evaluate("sessionStorage.length")).toBe(0);

  // While the form waits, the page is refused nothing more, and it opens once no key is needed.
  const refused = service.requests.rejections.unauthenticated;
  await Promise.all([page.waitForResponse("**/access"), refresh()]);
  expect(service.requests.rejections.unauthenticated).toBe(refused);
  await service.drain(0);
  await closed;
  await local.gateway({ port: Number(new URL(url).port) });
  await page.locator(`[data-id="${worker.id}"]`).waitFor();
  expect([await page.isVisible("#key-form"), await texts(".question")]).toEqual([false, []]);
});
