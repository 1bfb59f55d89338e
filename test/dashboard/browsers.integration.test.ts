import { randomBytes } from "node:crypto";
import sharp from "sharp";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { Mailbox } from "../../src/common/mailbox.js";
import { Code, StatorError } from "../../src/common/stator-error.js";
import { launchBrowser, launchFirefox } from "../support/browser.js";
import { LocalMesh } from "../support/local-mesh.js";
import { lacks } from "../support/programs.js";
import { postJson } from "../support/requests.js";
import { spell } from "../support/scripted-model.js";
import { FINISH, isProbe, scriptedChat } from "./scripted-chat.js";
import { openDashboard } from "./watched-page.js";

const NAME = "an-organisation-with-a-long-name/A-Model-With-A-Long-Name-70B-Instruct";
const PHONE = { width: 360, height: 640 };
const WIDE_MARKDOWN = "# W\n\n- [W](https://example.com) `W`\n\n```\nW\n```\n\n| W |\n|-|\n| W |".replaceAll(
  "W",
  "x".repeat(200),
);
const lines = (count: number) => "A line.\n\n".repeat(count);
const noise = (width: number, height: number) =>
  sharp(randomBytes(width * height), { raw: { width, height, channels: 1 } })
    .png()
    .toBuffer();

for (const [program, launch] of Object.entries({ chromium: launchBrowser, "firefox-esr": launchFirefox })) {
  describe.skipIf(lacks(program))(`the dashboard in ${program}`, () => {
    let [browser, gateway, page] = [];
    let local: LocalMesh;
    let worker: Awaited<ReturnType<typeof scriptedChat>>;
    let view: Awaited<ReturnType<typeof openDashboard>>;
    const box = () => page.getByLabel("Message");
    const prompts = () => worker.calls.map(({ texts }) => texts);
    const untilIdle = () => page.locator("#send:enabled").waitFor();
    const focused = () => page.evaluate("document.activeElement.id || document.activeElement.textContent");
    const complete = (id: string) =>
      postJson(
        `${gateway.url}/v1/chat/completions`,
        { model: NAME, messages: [{ role: "user", content: "Hi" }] },
        { headers: { "x-request-id": id } },
      ).then((response) => response.text());

    beforeAll(async () => {
      local = new LocalMesh();
      [browser, gateway] = await Promise.all([launch(), local.gateway()]);
      worker = await scriptedChat(local, NAME);
      view = await openDashboard(browser, gateway.url);
      page = view.page;
      await view.choose(NAME);
    });
    beforeEach(() => {
      worker.calls.length = 0;
      worker.answerWith([{ text: "Yes." }, FINISH]);
    });
    afterEach(async () => {
      expect(view.faults.splice(0)).toEqual([]);
      await box().fill("");
      await view.button("New chat").press("Enter");
    });
    afterAll(async () => {
      await browser?.close();
      await local?.close();
    });

    test("a double click on Send or on Stop is one action", async () => {
      worker.answerWith([{ text: "So far" }]);
      await box().fill("One");
      await view.button("Send").dblclick({ delay: 40 });
      await page.getByText("So far").waitFor();
      await box().fill("A draft");
      expect(worker.calls.map(({ signal }) => signal.aborted)).toEqual([false]);
      await view.button("Stop").dblclick({ delay: 40 });
      await expect.poll(() => worker.calls[0].signal.aborted).toBe(true);
      expect([await view.texts(".question"), await box().inputValue()]).toEqual([["One"], "A draft"]);
    });

    test("sends a message as it was typed, and nothing that is blank", async () => {
      const code = "    if (a)\n\treturn;\n";
      await view.send(" \n ");
      await view.ask(code);
      expect([prompts(), await page.locator(".question").allTextContents()]).toEqual([[[code]], [code]]);
    });

    test("a message that fails can be sent again or edited, and says that it is left out", async () => {
      await view.ask("One");
      worker.answerWith(new StatorError(Code.InvalidArgument, "it is too long"));
      expect(await (await view.ask("Two")).innerText()).toMatch(/Failed: .*it is too long.*leave this one out/s);
      await view.ask("Three");
      await box().fill("A draft");
      await view.button("Edit").last().click();
      expect(await box().inputValue()).toBe("Three\nA draft");
      worker.answerWith([{ text: "Now." }, FINISH]);
      await view.button("Retry").dblclick();
      await page.getByText("Now.").waitFor();
      expect(prompts().slice(2)).toEqual([
        ["One", "Yes.", "Three"],
        ["One", "Yes.", "Two"],
      ]);
      expect([await view.texts(".question"), await view.texts(".answer .problem")]).toEqual([["One", "Two"], []]);
      view.faults.splice(0, Infinity, ...view.faults.filter((fault) => !fault.includes("status of 400")));
    });

    test("names both workers of an answer as it moves, and still after a follow-up", async () => {
      const [served, steps] = [[] as string[], new Mailbox<void>()];
      const step = steps[Symbol.asyncIterator]();
      const pair = await Promise.all(
        [0, 1].map((index) =>
          local.custom(async function* ({ requestId }) {
            if (isProbe(requestId)) return yield FINISH;
            const turn = served.push(pair[index].id);
            yield { tokenIds: await spell(`[${turn}]`) };
            if (turn < 3) await step.next();
            if (turn === 1) throw new StatorError(Code.Unavailable, "it is gone");
            yield FINISH;
          }),
        ),
      );
      const answer = await view.send("One", "custom");
      await answer.getByText("[1]").waitFor();
      steps.push();
      await answer.getByText(`${served[0]} → `).waitFor();
      steps.push();
      await untilIdle();
      await view.ask("Two");
      await expect.poll(() => view.texts(".answer footer code")).toEqual([`${served[0]} → ${served[1]}`, served[2]]);
      await view.choose(NAME);
      await Promise.all(pair.map((service) => service.drain()));
    });

    test("follows an answer while the box grows, until the reader scrolls up", async () => {
      const below = () => page.evaluate("turns.scrollHeight - turns.scrollTop - turns.clientHeight");
      const say = async (word: string) => {
        worker.calls[0].outputs.push({ text: lines(20) + word });
        await page.getByText(word).waitFor();
      };
      worker.answerWith([{ text: lines(50) }]);
      await (await view.send("Go on")).getByText("A line.").first().waitFor();
      await box().fill("1\n2\n3\n4");
      expect((await box().boundingBox()).height).toBeGreaterThan(80);
      await say("Pear");
      await expect.poll(below).toBeLessThan(2);
      await page.evaluate("turns.scrollTop = 100");
      await say("Plum");
      expect(await page.evaluate("turns.scrollTop")).toBe(100);
    });

    test("renders Markdown, with no HTML, no loaded image and no link but to the web", async () => {
      const text = [
        "### Plan\n\n2. **a** &lt; `b &amp; <c>`\n3. [web](https://example.com/?a=1&b=2)\n\n```js\n  if (a < b) c();\n```",
        "| x | y |\n|--|--:|\n| 1 | 2 |",
        "[one](javascript:alert(1)) [two](JaVa&#115;cript:alert(1)) <javascript:three> [four](data:text/html,x) [five](/metrics)",
        `![six](${gateway.url}/six.png) <img src=/seven.png onerror=alert(1)>`,
        "<script>alert(1)</script>",
      ].join("\n\n");
      worker.answerWith([...[...text].map((character) => ({ text: character })), FINISH]);
      await view.ask("Plan it");
      const all = (selector: string) => page.locator(`.text ${selector}`).allTextContents();
      expect(await all(":is(h3, ol[start='2'] strong, code, td.right)")).toEqual([
        "Plan",
        "a",
        "b &amp; <c>",
        "  if (a < b) c();",
        "2",
      ]);
      expect(await page.evaluate('[...document.querySelectorAll(".text a")].map((a) => a.href)')).toEqual([
        "https://example.com/?a=1&b=2",
        `${gateway.url}/six.png`,
      ]);
      expect(await page.innerText(".text")).toMatch(
        /a < b.*one two javascript:three four five.*<img src=.*<script>alert/s,
      );
      expect([await all(":is(img, script)"), view.requests.filter((url) => /(six|seven)\.png/.test(url))]).toEqual([
        [],
        [],
      ]);
    });

    test("takes pictures, shrinks a large one, and refuses another kind of file", async () => {
      const [small, large] = await Promise.all([noise(40, 30), noise(2048, 512)]);
      await page.locator("#picture-file").setInputFiles([
        { name: "small.png", mimeType: "image/png", buffer: small },
        { name: "large.png", mimeType: "image/png", buffer: large },
        { name: "extra.png", mimeType: "image/png", buffer: small },
        { name: "notes.txt", mimeType: "text/plain", buffer: Buffer.from("Hi") },
      ]);
      await page.getByText("notes.txt is not a picture.").waitFor();
      await view.button("Remove extra.png").click();
      await view.ask("What are these?");
      const [first, second, ...others] = worker.calls[0].files;
      expect([first, others]).toEqual([small, []]);
      expect(await sharp(second).metadata()).toMatchObject({ format: "jpeg", width: 1536, height: 384 });
      const widths = '[...document.querySelectorAll(".question img")].map((img) => img.naturalWidth)';
      await expect.poll(() => page.evaluate(widths)).toEqual([40, 1536]);
    });

    test("keeps the conversation, its reasoning, a picture and the draft over a reload in mid-answer", async () => {
      worker.answerWith([{ reasoning: "Let me think." }, { text: "Yes." }, FINISH]);
      const buffer = await noise(8, 8);
      await page.locator("#picture-file").setInputFiles({ name: "dots.png", mimeType: "image/png", buffer });
      await view.ask("One");
      worker.answerWith([{ text: "So far" }]);
      await (await view.send("Two")).getByText("So far").waitFor();
      await box().fill("Three");
      const huge = { name: "huge.heic", mimeType: "image/heic", buffer: Buffer.alloc(4_200_000) };
      await page.locator("#picture-file").setInputFiles(huge);
      await page.getByText("huge.heic").waitFor();
      await page.reload();
      await untilIdle();
      expect(await view.texts("#attached span")).toEqual(["huge.heic was too large to keep over the reload"]);
      expect(await page.innerText("#turns")).toMatch(
        /^One\s+Reasoning\s+Let me think\.\s+Yes\..*Two\s+So far.*stopped$/s,
      );
      await box().press("Enter");
      await expect.poll(() => worker.calls[2]?.texts).toEqual(["One", "Yes.", "Two", "So far", "Three"]);
      expect(worker.calls[2].files).toEqual([buffer]);
    });

    test("a request's id stays selected while others end, even past the end of the list", async () => {
      await complete("chosen");
      await view.refresh();
      await page.getByText("chosen", { exact: true }).click();
      for (const [batch, size] of [2, 60].entries()) {
        await Promise.all(Array.from({ length: size }, (_, index) => complete(`other-${batch}-${index}`)));
        await view.refresh();
        await page.getByText(`other-${batch}-`).first().waitFor();
        expect(await page.evaluate("String(getSelection()).trim()")).toBe("chosen");
      }
    });

    test("works by keyboard alone", async () => {
      await page.reload();
      await untilIdle();
      const stops = [];
      for (let count = 0; count < 4; count++) stops.push(await page.keyboard.press("Tab").then(focused));
      expect(stops).toEqual(["model", "new-chat", "turns", "message"]);
      worker.answerWith([{ reasoning: "Well" }]);
      for (const key of ["a", "Shift+Enter", "b", "Enter"]) await page.keyboard.press(key);
      await page.getByText("Well").waitFor();
      await page.keyboard.press("Escape");
      await untilIdle();
      for (const key of ["Shift+Tab", "Shift+Tab"]) await page.keyboard.press(key);
      expect(await focused()).toBe("Retry");
      await page.keyboard.press("Enter");
      await expect.poll(prompts).toEqual([["a\nb"], ["a\nb"]]);
      for (const key of ["Tab", "Tab", "Space"]) await page.keyboard.press(key);
      await untilIdle();
      expect(await focused()).toBe("message");
      for (const key of ["Tab", "Tab", "Tab", "Space"]) await page.keyboard.press(key);
      expect(await page.getAttribute("#pause:focus", "aria-pressed")).toBe("true");
      await page.keyboard.press("Space");
    });

    test("fits each size of window with the message box in view, and passes axe-core in both themes", async () => {
      gateway.gateway.monitor.statsOf(NAME).outputTokens += 1e11;
      gateway.gateway.monitor.statsOf("").embeddedInputs += 1e9;
      worker.answerWith([{ reasoning: "Well." }, { text: WIDE_MARKDOWN }, FINISH]);
      await view.ask("y".repeat(500));
      await view.refresh();
      await page.getByText("inputs/s").waitFor();
      const overflowing = `[...document.querySelectorAll("html, .card, .figures, .node, .scroller, #turns")]
        .filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => box.id || box.className || box.tagName)`;
      for (const size of [
        PHONE,
        { width: 960, height: 600 },
        { width: 1100, height: 800 },
        { width: 1366, height: 650 },
      ]) {
        await page.setViewportSize(size);
        await page.evaluate("scrollTo(0, 0)");
        const { y, height } = await view.button("Send").boundingBox();
        expect([size, await page.evaluate(overflowing), y + height <= size.height]).toEqual([size, [], true]);
      }
      // The page's colours follow this property, which by default follows the system.
      for (const [scheme, size] of Object.entries({ dark: PHONE, light: { width: 1440, height: 900 } })) {
        await page.setViewportSize(size);
        await page.evaluate(`document.documentElement.style.colorScheme = "${scheme}"`);
        expect(await view.violations()).toEqual([]);
      }
    });

    // Playwright cannot give a stock Firefox a touch screen.
    test.runIf(program === "chromium")("on a touch screen Enter breaks the line, and the button sends", async () => {
      const phone = await openDashboard(browser, gateway.url, { viewport: PHONE, isMobile: true, hasTouch: true });
      await phone.page.getByLabel("Message").pressSequentially("a\nb");
      await phone.button("Send").tap();
      await expect.poll(prompts).toEqual([["a\nb"]]);
      await phone.page.close();
    });
  });
}
