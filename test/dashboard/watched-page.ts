import type { Browser } from "playwright-core";

/** Opens the dashboard, and notes every request, and every fault that the browser reports. */
export async function openDashboard(browser: Browser, url: string) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  const requests: string[] = [];
  const faults: string[] = [];
  page.on("request", (request) => {
    requests.push(request.url());
    if (new URL(request.url()).origin !== url) faults.push(`left the origin for ${request.url()}`);
  });
  // Chromium reports what the Content-Security-Policy blocks as console errors.
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("pageerror", (error) => faults.push(error.message));
  await page.goto(url);
  const texts = (selector: string) => page.locator(selector).allInnerTexts();

  async function send(text: string, model?: string) {
    if (model) await page.getByLabel("Model").selectOption(model);
    await page.getByLabel("Message").fill(text);
    await page.keyboard.press("Enter");
    return page.locator(".answer").last();
  }

  async function ask(text: string, model?: string) {
    const answer = await send(text, model);
    await answer.and(page.locator("[aria-busy=false]")).waitFor();
    return answer;
  }

  return { page, requests, faults, texts, send, ask };
}
