import axe from "axe-core";
import type { Browser, BrowserContextOptions } from "playwright-core";

/** Opens the dashboard, and notes every request, and every fault that the browser reports. */
export async function openDashboard(browser: Browser, url: string, options: BrowserContextOptions = {}) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 }, ...options });
  const requests: string[] = [];
  const faults: string[] = [];
  page.on("request", (request) => {
    requests.push(request.url());
    if (!request.url().startsWith("data:") && new URL(request.url()).origin !== url)
      faults.push(`left the origin for ${request.url()}`);
  });
  // Chromium reports what the Content-Security-Policy blocks as console errors.
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("pageerror", (error) => faults.push(error.message));
  await page.goto(url);
  const texts = (selector: string) => page.locator(selector).allInnerTexts();

  const button = (name: string) => page.getByRole("button", { name, exact: true });
  /** Spares the wait for the page's next round. */
  const refresh = () => page.evaluate('document.dispatchEvent(new Event("visibilitychange"))');

  async function choose(model: string) {
    await refresh();
    await page.getByLabel("Model").selectOption({ value: model });
  }

  /** What axe-core finds, by any of its rules. */
  async function violations() {
    await page.evaluate(`window.axe ?? void (function () { ${axe.source} }).call(window)`);
    const found: axe.Result[] = await page.evaluate("axe.run({ preload: false }).then(({ violations }) => violations)");
    return found.flatMap(({ id, nodes }) =>
      nodes.map(({ target, failureSummary }) => `${id} ${target} ${failureSummary}`),
    );
  }

  async function send(text: string, model?: string) {
    if (model) await choose(model);
    const earlier = await page.locator(".answer").count();
    await page.getByLabel("Message").fill(text);
    await page.keyboard.press("Enter");
    return page.locator(".answer").nth(earlier);
  }

  async function ask(text: string, model?: string) {
    const answer = await send(text, model);
    await answer.and(page.locator("[aria-busy=false]")).waitFor();
    return answer;
  }

  return { page, requests, faults, texts, button, refresh, choose, violations, send, ask };
}
