import { pause } from "../../../src/common/abort.js";
import { messageOf } from "../../../src/common/stator-error.js";
import { postJson } from "../../support/requests.js";

const MAX_REQUESTS = 2000;
const GAP_MS = 100;

interface Gateway {
  url: string;
}

/** The id of the worker that answered. Throws on any failure. */
export async function ask({ url }: Gateway, model?: string): Promise<string> {
  const response = await postJson(`${url}/v1/completions`, { model, prompt: "Hello", max_tokens: 2 });
  const body = await response.text();
  if (!response.ok) throw new Error(`${response.status}: ${body}`);
  return response.headers.get("x-stator-worker");
}

export async function modelsOf({ url }: Gateway): Promise<string[]> {
  return (await (await fetch(`${url}/v1/models`)).json()).data.map(({ id }) => id);
}

/** Asks one question after another, from before `work` until after it. Gives the failures. */
export async function failuresDuring(gateway: Gateway, work: () => Promise<unknown>): Promise<string[]> {
  const failures: string[] = [];
  const askOnce = () => ask(gateway).catch((error) => failures.push(messageOf(error)));
  let working = true;
  const asking = (async () => {
    for (let sent = 0; working && sent < MAX_REQUESTS; sent++) await askOnce().then(() => pause(GAP_MS));
  })();
  try {
    await work();
  } finally {
    working = false;
    await asking;
  }
  await askOnce();
  return failures;
}
