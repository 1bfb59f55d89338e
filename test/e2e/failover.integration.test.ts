import { afterAll, beforeAll, expect, test } from "vitest";
import { events, postJson } from "../support/requests.js";
import { killAll, meshOf, readyWorkers, spawnUp } from "../support/stator-process.js";

let up;
beforeAll(async () => {
  up = await spawnUp(["--precision=f32"]);
});
afterAll(killAll);

/** Streams a story from real weights. `disturb` gets the serving worker's pid once the answer is under way. */
async function story(sampling, disturb = (_pid: number): unknown => undefined) {
  await expect.poll(() => readyWorkers(up), { timeout: 90_000 }).toHaveLength(2);
  const workers = await readyWorkers(up);
  const messages = [{ role: "user", content: "Tell me a long story about a lighthouse." }];
  const body = {
    messages,
    max_tokens: 64,
    ignore_eos: true,
    stream: true,
    stream_options: { include_usage: true },
    ...sampling,
  };
  const response = await postJson(`${up.url}/v1/chat/completions`, body);
  const { pid } = workers.find(({ id }) => id === response.headers.get("x-stator-worker"));
  const pieces = [];
  for await (const { choices, usage } of events(response)) {
    if (usage) return { text: pieces.join(""), tokens: [usage.prompt_tokens, usage.completion_tokens], pid };
    if (pieces.push(choices[0].delta.content ?? "") === 12) disturb(pid);
  }
}

const failovers = async () => (await meshOf(up)).gateways[0].stats.failovers;

test.each([
  ["SIGKILL", { temperature: 0 }],
  ["SIGKILL", { temperature: 1, top_p: 0.95, seed: 42 }],
  ["SIGSTOP", { temperature: 0 }],
  ["SIGSTOP", { temperature: 1, seed: 7 }],
])("%s mid-answer with %o gives exactly the undisturbed text", async (signal, sampling) => {
  const before = await failovers();
  const disturbed = await story(sampling, (pid) => process.kill(pid, signal));
  if (signal === "SIGSTOP") process.kill(disturbed.pid, "SIGCONT");
  expect(await failovers()).toBe(before + 1);
  const { text, tokens } = await story(sampling);
  expect(text.length).toBeGreaterThan(100);
  expect(disturbed).toMatchObject({ text, tokens });
});
