// Remakes docs/dashboard.png: a real mesh on real weights, under load. Run `npx tsx scripts/picture-dashboard.ts`.
import { setTimeout as sleep } from "node:timers/promises";
import sharp from "sharp";
import { launchBrowser } from "../test/support/browser.js";
import { killAll, MODEL, spawnUp } from "../test/support/stator-process.js";

const LOAD_MS = 60_000;
const SHOPS = ["bakery", "bicycle shop", "bookshop"];
const TOPICS = ["opening hours", "returns", "delivery", "gift cards", "discounts", "parking", "jobs"];
const QUESTIONS = ["What is the capital of France?", "And what is the capital of Japan?", "And of Italy?"];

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
      const response = await fetch(`${url}/v1/chat/completions`, { method: "POST", body });
      if (!response.ok) throw new Error(await response.text());
      messages.push({ role: "assistant", content: (await response.json()).choices[0].message.content });
    }
  }
}

const browser = await launchBrowser();
try {
  const disaggregated = ["--prefill-workers=1", "--conditional-disagg", "--max-local-prefill-length=64"];
  const { url } = await spawnUp(["--workers=2", "--threads=1", "--kv-cache-tokens=8192", ...disaggregated]);
  const done = new AbortController();
  const load = Promise.all(SHOPS.map((_, user) => converse(url, user, done.signal)));
  await Promise.race([load, sleep(LOAD_MS)]);
  const page = await browser.newPage({ viewport: { width: 1440, height: 1000 }, deviceScaleFactor: 1.5 });
  // So small a model rambles unless it is greedy.
  await page.route("**/chat/completions", (route) =>
    route.continue({ postData: { ...route.request().postDataJSON(), temperature: 0, max_tokens: 100 } }),
  );
  await page.goto(url);
  for (const [index, question] of QUESTIONS.entries()) {
    await page.getByLabel("Message").fill(question);
    await page.getByRole("button", { name: "Send" }).click();
    await page.locator(".answer[aria-busy=false]").nth(index).waitFor({ timeout: 120_000 });
  }
  await page.getByLabel("Message").blur();
  const picture = await page.screenshot({ fullPage: true });
  await sharp(picture).png({ palette: true, dither: 0, effort: 10 }).toFile("docs/dashboard.png");
  done.abort();
  await load;
} finally {
  await browser.close();
  await killAll();
}
