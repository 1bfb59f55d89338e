// Remakes docs/dashboard.png: a real mesh on real weights, under load. Run `npx tsx scripts/picture-dashboard.ts`.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import sharp from "sharp";
import { launchBrowser } from "../test/support/browser.js";
import { killAll, MODEL, SPEECH_MODEL, StatorProcess } from "../test/support/stator-process.js";

const LOAD_MS = 60_000;
const SHOPS = ["bakery", "florist", "bookshop"];
const TOPICS = ["opening hours", "returns", "delivery", "gift cards", "discounts", "parking", "jobs"];
const QUESTIONS = ["What is the capital of France?", "And of Japan?", "Write a Python function that adds two numbers."];
const OPERATOR = { name: "operator", key: "made-up-key-of-the-operator", operator: true };

const keyOf = (user: number): string => `made-up-key-of-shop-${user}`;

/** Short conversations that share a few system prompts, as a help desk's would. */
async function converse(url: string, user: number, signal: AbortSignal): Promise<void> {
  for (let visit = 0; !signal.aborted; visit++) {
    const rules = TOPICS.map((topic) => `Be brief and kind about ${topic}.`).join(" ");
    const messages = [{ role: "system", content: `You help at a ${SHOPS[user]}. ${rules}` }];
    for (let turn = 0; turn < 3 && !signal.aborted; turn++) {
      messages.push({
        role: "user",
        content: `Customer ${visit} asks about ${TOPICS[(visit + turn) % TOPICS.length]}.`,
      });
      const body = JSON.stringify({ model: MODEL, messages, max_tokens: 32 });
      const response = await fetch(`${url}/v1/chat/completions`, {
        method: "POST",
        body,
        headers: { authorization: `Bearer ${keyOf(user)}` },
      });
      if (!response.ok) throw new Error(await response.text());
      messages.push({ role: "assistant", content: (await response.json()).choices[0].message.content });
    }
  }
}

/** Two workers that chat, and a model that loads on demand. Each shop has a key. */
function writeMesh(folder: string): string {
  const keys = SHOPS.map((name, user) => ({ name, key: keyOf(user) }));
  writeFileSync(join(folder, "keys.json"), JSON.stringify({ version: 1, keys: [...keys, OPERATOR] }));
  const worker = { role: "worker", threads: 1 };
  const services = {
    gateway: { "api-keys-file": join(folder, "keys.json") },
    chat: { ...worker, model: MODEL, replicas: 2, "kv-cache-tokens": 8192 },
    speech: { ...worker, model: SPEECH_MODEL, "min-replicas": 0, "max-replicas": 1 },
  };
  writeFileSync(join(folder, "mesh.yaml"), JSON.stringify({ version: 1, services }));
  return join(folder, "mesh.yaml");
}

const folder = mkdtempSync(join(tmpdir(), "stator-picture-"));
const browser = await launchBrowser();
try {
  const up = new StatorProcess(["up", "-f", writeMesh(folder), "--port=0", "--mesh-port=0"]);
  await up.waitFor(/Ctrl-C stops it/, 600_000);
  const [, url] = await up.waitFor(/is listening url="(\S+)"/);
  const done = new AbortController();
  const load = Promise.all(SHOPS.map((_, user) => converse(url, user, done.signal)));
  await Promise.race([load, sleep(LOAD_MS)]);
  const page = await browser.newPage({ viewport: { width: 1360, height: 880 }, deviceScaleFactor: 1.5 });
  // So small a model rambles unless it is greedy.
  await page.route("**/chat/completions", (route) =>
    route.continue({ postData: { ...route.request().postDataJSON(), temperature: 0, max_tokens: 120 } }),
  );
  await page.goto(url);
  await page.getByLabel("API key").fill(OPERATOR.key);
  await page.keyboard.press("Enter");
  await page.getByLabel("Model").selectOption(MODEL);
  for (const [index, question] of QUESTIONS.entries()) {
    await page.getByLabel("Message").fill(question);
    await page.getByRole("button", { name: "Send" }).click();
    await page.locator(".answer[aria-busy=false]").nth(index).waitFor({ timeout: 120_000 });
  }
  await page.getByLabel("Message").blur();
  await page.mouse.move(0, 0);
  await sharp(await page.screenshot())
    .png({ palette: true, dither: 0, effort: 10 })
    .toFile("docs/dashboard.png");
  done.abort();
  await load;
} finally {
  await browser.close();
  await killAll();
  rmSync(folder, { recursive: true });
}
