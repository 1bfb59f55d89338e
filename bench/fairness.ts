import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { Command, Option } from "commander";
import type { UsageView } from "../src/dashboard/dashboard-state.js";
import { GenerateService } from "../src/index.js";
import { median, parseCount, printTable } from "./support/command-line.js";
import { complete, getJson, type KeyedMesh, type Reply, withKeyedMesh } from "./support/keyed-mesh.js";

const PARTS = { flood, weights, priority, usage };
const WARM_UP_MS = 8000;
const OUTPUT_TOKENS = 128;
const QUIET_GAP_MS = 700;

const options = new Command("bench/fairness.ts")
  .description("Measures how a full mesh is shared among keys. All parts but `priority` use the simulated engine.")
  .addOption(new Option("--only <parts...>", "the parts to run").choices(Object.keys(PARTS)))
  .option("--model <name>", "a hub id or a folder", "HuggingFaceTB/SmolLM2-135M-Instruct")
  .option("--seconds <count>", "how long each load is measured", parseCount, 40)
  .option("--prompts <tokens...>", "the prompt lengths of the floods", ["256", "2048"])
  .option("--port <port>", "the first of four loopback ports", parseCount, 18_400)
  .parse()
  .opts<{ only?: (keyof typeof PARTS)[]; model: string; seconds: number; prompts: string[]; port: number }>();

const { port } = options;
const measuredMs = options.seconds * 1000;
const simulated = { port, gateways: 1, workers: 2, workerFlags: [`--model=${options.model}`, "--engine=sim"] };
const randomIds = (length: number): number[] => Array.from({ length }, () => 1000 + Math.floor(Math.random() * 20_000));
const ask = (url: string, key: string, tokens: number, outputTokens = OUTPUT_TOKENS): Promise<Reply> =>
  complete(url, key, { prompt: randomIds(tokens), max_tokens: outputTokens });
const tokensOf = ({ usage }: Reply): number => (usage ? usage.prompt_tokens + usage.completion_tokens : 0);
const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);
const firstTokenOf = (replies: Reply[]): number => median(replies.map(({ firstTokenMs }) => firstTokenMs));

for (const name of options.only ?? (Object.keys(PARTS) as (keyof typeof PARTS)[])) await PARTS[name]();

/** Sends at random times, `perSecond` on average, until `end`. Gives the replies that had come by then. */
async function offer(perSecond: number, end: number, send: () => Promise<Reply>): Promise<Reply[]> {
  const replies: Reply[] = [];
  const gapMs = (): number => (-1000 * Math.log(1 - Math.random())) / perSecond;
  for (let at = performance.now(); at < end; at += gapMs()) {
    if (at > performance.now()) await sleep(at - performance.now());
    // What is still open is cut off when the mesh stops.
    send().then(
      (reply) => replies.push(reply),
      () => {},
    );
  }
  await sleep(Math.max(end - performance.now(), 0));
  return replies.filter(({ endedAt }) => endedAt <= end);
}

/** Requests a second, with no gateway: each worker is kept at twice its batch through its own port. */
async function capacityOf(mesh: KeyedMesh, tokens: number): Promise<number> {
  const [from, end] = [performance.now() + WARM_UP_MS, performance.now() + WARM_UP_MS + measuredMs];
  let outputs = 0;
  const clients = (await mesh.status()).instances.flatMap(({ address }) => {
    const worker = createClient(GenerateService, createGrpcTransport({ baseUrl: `http://${address}` }));
    return Array.from({ length: 128 }, async () => {
      while (performance.now() < end) {
        const input = { case: "tokens" as const, value: { ids: randomIds(tokens) } };
        for await (const _ of worker.generateOne({ start: { input, maxTokens: OUTPUT_TOKENS, ignoreEos: true } })) {
          if (performance.now() > end) break;
          if (performance.now() > from) outputs++;
        }
      }
    });
  });
  await Promise.all(clients);
  return outputs / OUTPUT_TOKENS / options.seconds;
}

async function flood(): Promise<void> {
  const rows: string[][] = [];
  for (const tokens of options.prompts.map(Number)) {
    await withKeyedMesh(simulated, async (mesh) => {
      const url = mesh.urls[0]!;
      const idle: Reply[] = [];
      for (let count = 0; count < 21; count++) idle.push(await ask(url, "quiet", tokens, 8));
      const capacity = await capacityOf(mesh, tokens);
      const end = performance.now() + WARM_UP_MS + measuredMs;
      const flooding = offer(3 * capacity, end, () => ask(url, "flood", tokens));
      await sleep(WARM_UP_MS);
      const asked: Promise<Reply>[] = [];
      const asking = setInterval(() => asked.push(ask(url, "quiet", tokens)), QUIET_GAP_MS);
      const flooded = await flooding;
      clearInterval(asking);
      const quiet = await Promise.all(asked);
      const isCounted = ({ status, endedAt }: Reply): boolean =>
        status === 200 && endedAt > end - measuredMs && endedAt <= end;
      const goodput = [...flooded, ...quiet].filter(isCounted).length / options.seconds;
      const refused = flooded.filter(({ status }) => status === 429);
      rows.push([
        String(tokens),
        `${quiet.filter(({ status }) => status !== 200).length} of ${quiet.length}`,
        `${firstTokenOf(quiet).toFixed(0)} / ${firstTokenOf(idle).toFixed(0)}`,
        (firstTokenOf(quiet) / firstTokenOf(idle)).toFixed(2),
        `${goodput.toFixed(1)} / ${capacity.toFixed(1)}`,
        (goodput / capacity).toFixed(3),
        `${refused.length}, after ${median(refused.map(({ retryAfter }) => retryAfter))} s`,
      ]);
    });
  }
  console.log("\nOne key offers 3x the capacity of two simulated workers, and another asks now and then\n");
  const first = ["Prompt", "Quiet key refused", "Its first token, ms: flooded / idle", "Ratio"];
  printTable([...first, "Goodput / capacity, a second", "Ratio", "Flood told to retry"], rows);
}

async function weights(): Promise<void> {
  const layouts = {
    "one gateway": [[0], [0]],
    "two, each with both keys": [
      [0, 1],
      [0, 1],
    ],
    "two, one key each": [[0], [1]],
  };
  const rows: string[][] = [];
  for (const [name, targets] of Object.entries(layouts)) {
    await withKeyedMesh({ ...simulated, gateways: new Set(targets.flat()).size }, async ({ urls }) => {
      const end = performance.now() + WARM_UP_MS + measuredMs;
      // The keys' requests differ in length, so that a share of requests would not pass for a share of tokens.
      const floods = [["triple", 1536] as const, ["flood", 512] as const].map(async ([key, tokens], index) => {
        const pick = (): string => urls[targets[index]![Math.floor(Math.random() * targets[index]!.length)]!]!;
        const replies = await offer(50, end, () => ask(pick(), key, tokens, 64));
        return sum(replies.filter(({ endedAt }) => endedAt > end - measuredMs).map(tokensOf)) / options.seconds;
      });
      const [heavy, light] = (await Promise.all(floods)) as [number, number];
      rows.push([name, heavy.toFixed(0), light.toFixed(0), (heavy / light).toFixed(2)]);
    });
  }
  console.log("\nTwo keys flood two simulated workers\n");
  printTable(["Through", "Tokens a second at weight 3", "At weight 1", "Ratio"], rows);
}

async function priority(): Promise<void> {
  const slots = 8;
  const workerFlags = [`--model=${options.model}`, `--max-batch-size=${slots}`];
  await withKeyedMesh({ port, gateways: 1, workers: 1, workerFlags }, async (mesh) => {
    const url = mesh.urls[0]!;
    const story = (index: number): object => ({ prompt: `Story ${index}. Once upon a time`, max_tokens: 500 });
    const questions = async (): Promise<Reply[]> => {
      const replies: Reply[] = [];
      for (let count = 0; count < 11; count++) replies.push(await sleep(100).then(() => ask(url, "person", 64, 8)));
      return replies;
    };
    const indexes = [...Array(slots + 4).keys()];
    const undisturbed: Reply[] = [];
    for (const index of indexes) undisturbed.push(await complete(url, "quiet", story(index)));
    const idle = await questions();
    let begun = 0;
    const batch = indexes.map((index) =>
      complete(url, "flood", { ...story(index), service_tier: "flex" }, () => begun++),
    );
    while (begun < slots) await sleep(10);
    const busy = await questions();
    const askedUntil = performance.now();
    const answers = await Promise.all(batch);
    if (answers.some(({ endedAt }) => endedAt < askedUntil)) throw new Error("a batch answer ended too soon");
    const same = answers.filter(({ text }, index) => text !== "" && text === undisturbed[index]!.text);
    console.log(`\n${options.model}, with all ${slots} slots held by batch answers\n`);
    printTable(
      ["Interactive first token, ms: full / idle", "Ratio", "Pauses", "Answers equal to undisturbed ones"],
      [
        [
          `${firstTokenOf(busy).toFixed(0)} / ${firstTokenOf(idle).toFixed(0)}`,
          (firstTokenOf(busy) / firstTokenOf(idle)).toFixed(2),
          String((await mesh.status()).instances[0]!.stats.pauses),
          `${same.length} of ${answers.length}`,
        ],
      ],
    );
  });
}

async function usage(): Promise<void> {
  await withKeyedMesh({ ...simulated, gateways: 2 }, async (mesh) => {
    const prefixes = Array.from({ length: 4 }, () => randomIds(256));
    const end = performance.now() + measuredMs;
    const clients = Array.from({ length: 160 }, async (_, index) => {
      const replies: Reply[] = [];
      while (performance.now() < end) {
        const prompt = [...prefixes[index % 4]!, ...randomIds(1 + index)];
        replies.push(
          await complete(mesh.urls[index % 2]!, "flood", { prompt, max_tokens: 200, n: 1 + Number(index % 5 === 0) }),
        );
      }
      return replies;
    });
    while (performance.now() < end - 6000) {
      const ready = (await sleep(6000).then(() => mesh.status())).instances.filter(({ state }) => state === "ready");
      // Each of these is a worker that this script started.
      if (ready.length > 1) process.kill(ready[0]!.pid, "SIGKILL");
      if (ready.length > 1) mesh.addWorker();
    }
    const usages = (await Promise.all(clients)).flat().map((reply) => reply.usage!);
    const { data } = await getJson<UsageView>(`${mesh.urls[0]}/v1/usage`, "flood");
    const failovers = sum((await mesh.status()).gateways.map(({ stats }) => stats.failovers ?? 0));
    const own = {
      prompt_tokens: sum(usages.map((each) => each.prompt_tokens)),
      cached_tokens: sum(usages.map((each) => each.prompt_tokens_details.cached_tokens)),
      output_tokens: sum(usages.map((each) => each.completion_tokens)),
    };
    console.log(
      `\n${usages.length} responses through two gateways, with ${failovers} failovers of simulated workers\n`,
    );
    const rows = Object.entries(own).map(([name, total]) => {
      return [name, String(total), String(sum(data.map((row) => row[name as keyof typeof own])))];
    });
    printTable(["Count", "Sum of the responses", "/v1/usage"], rows);
  });
}
