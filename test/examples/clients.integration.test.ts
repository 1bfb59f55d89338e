import { context } from "esbuild";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Code, StatorError } from "../../src/common/stator-error.js";
import { ModelInput } from "../../src/gen/stator/v1/model_card_pb.js";
import { launchBrowser } from "../support/browser.js";
import { LocalMesh } from "../support/local-mesh.js";
import { lacks } from "../support/programs.js";
import { lacksPython, PYTHON } from "../support/python.js";
import { killAll, StatorProcess } from "../support/stator-process.js";
import { buildExample } from "./support/build-example.js";

const QUESTION = "<b>Où</b> 東京 🙂?";
const local = new LocalMesh();
let answering: { proceed: () => void; signal: AbortSignal };

/** Holds back the end of each answer until the test has seen its beginning, which only a streaming client shows. */
async function* echo({ input }, { signal }) {
  const { content } = input.value.messages[0];
  if (content === "refuse") throw new StatorError(Code.InvalidArgument, "that is no question");
  const seen = new Promise<void>((proceed) => {
    answering = { proceed, signal };
    signal.addEventListener("abort", () => proceed());
  });
  yield { text: "You said: " };
  await seen;
  yield { text: content, finish: { reason: 1, usage: { completionTokens: 2 } } };
}

beforeAll(() => local.custom(echo, { input: ModelInput.TEXT }));
afterAll(async () => {
  await killAll();
  await local.close();
});

for (const { name, command, missing } of [
  { name: "python", command: [PYTHON, "client.py"], missing: lacksPython("grpc", "grpc_tools") },
  { name: "go", command: ["bin/client"], missing: lacks("go") },
] as const) {
  test.skipIf(missing)(`the ${name} client streams an answer, and reports a refusal`, async () => {
    const { folder, remove } = await buildExample(name);
    onTestFinished(remove);
    const { address } = await local.gateway();
    const ask = (question) =>
      new StatorProcess(["--gateway", address, question], { command: [...command], cwd: folder });

    const client = ask(QUESTION);
    await client.waitFor(/You said: /);
    answering.proceed();
    expect((await client.exited).code).toBe(0);
    expect(client.stdout).toBe(`You said: ${QUESTION}\n`);
    expect(client.output).toContain("FINISH_REASON_STOP after 2 tokens");

    const refused = ask("refuse");
    expect((await refused.exited).code).toBe(1);
    expect(refused.output).toMatch(/INVALID_?ARGUMENT.*that is no question/i);
  });
}

describe.skipIf(lacks("chromium"))("the browser client", () => {
  let example;
  let site;
  let browser;
  let page;
  let gateway;
  beforeAll(async () => {
    example = await buildExample("browser");
    site = await context({});
    const { port } = await site.serve({ servedir: example.folder, host: "127.0.0.1", port: 0 });
    gateway = await local.gateway({ corsOrigin: `http://127.0.0.1:${port}` });
    browser = await launchBrowser();
    page = await browser.newPage();
    await page.goto(`http://127.0.0.1:${port}`);
  });
  afterAll(() => Promise.all([browser?.close(), site?.dispose(), example?.remove()]));

  async function ask(question: string, url = gateway.url) {
    await page.getByLabel("Gateway").fill(url);
    await page.getByLabel("Question").fill(question);
    await page.getByRole("button", { name: "Ask" }).click();
  }
  const shown = (selector: string) => expect.poll(() => page.textContent(selector));

  test("streams an answer from another origin, as text", async () => {
    await ask(QUESTION);
    await shown("#answer").toBe("You said: ");
    answering.proceed();
    await shown("#status").toBe("STOP after 2 tokens");
    await shown("#answer").toBe(`You said: ${QUESTION}`);
  });

  test("stops the worker when Stop is pressed", async () => {
    await ask(QUESTION);
    await shown("#answer").toBe("You said: ");
    await page.getByRole("button", { name: "Stop" }).click();
    await shown("#status").toBe("Stopped");
    await expect.poll(() => answering.signal.aborted).toBe(true);
  });

  test("shows a refusal", async () => {
    await ask("refuse");
    await shown("#status").toMatch(/invalid_argument.*that is no question/);
  });

  test("gets nothing from a gateway that does not allow its origin", async () => {
    await ask(QUESTION, (await local.gateway()).url);
    await shown("#status").toContain("Failed to fetch");
  });
});
