import { z } from "zod";
import { invalid } from "../../common/stator-error.js";
import { exponential, randomFrom } from "../random.js";
import { emptyPrompt, parseSettings, promptFormat, withPassages, withReply } from "./prompts.js";
import { groupOrder, sharedPrefixOptions } from "./shared-prefix.js";
import { type LoadRequest, MAX_REQUESTS, type Reply, requestCount, type Workload } from "./workload.js";

export const multiTurnOptions = sharedPrefixOptions.omit({ requests: true }).extend({
  prompt: promptFormat.default("chat"),
  conversations: requestCount.default(16),
  turns: z.int().min(1).max(1000).default(4),
  thinkTimeMs: z.number().min(0).max(3_600_000).default(0),
});
export type MultiTurnOptions = z.input<typeof multiTurnOptions>;
type Settings = z.output<typeof multiTurnOptions>;

/** A conversation opens with its group's prefix, and each turn adds the server's last answer and a new suffix. */
export function multiTurnWorkload(options: MultiTurnOptions = {}): Workload {
  const settings = parseSettings(multiTurnOptions, options);
  const { conversations, turns, groups, seed } = settings;
  if (conversations * turns > MAX_REQUESTS) {
    throw invalid("conversations times turns", `must be at most ${MAX_REQUESTS}`, conversations * turns);
  }
  const sessions = groupOrder(conversations, groups, seed).map((group, index) => ({
    length: turns,
    requests: () => converse(index, group, settings),
  }));
  return { name: "multi-turn", settings, sessions, needsReplyTokens: settings.prompt === "tokens" };
}

function* converse(index: number, group: number, settings: Settings): Generator<LoadRequest, void, Reply> {
  const random = randomFrom(settings.seed, "think time", index);
  const prefix = { key: `system ${group}`, length: settings.prefixLength };
  let prompt = withPassages(emptyPrompt(settings.prompt), "system", [prefix], settings);
  let promptTokens = prefix.length;
  for (let turn = 0; turn < settings.turns; turn++) {
    const question = { key: `conversation ${index} turn ${turn}`, length: settings.suffixLength };
    prompt = withPassages(prompt, "user", [question], settings);
    promptTokens += question.length;
    const thinkMs = turn === 0 ? 0 : exponential(settings.thinkTimeMs, random);
    const reply = yield { prompt, promptTokens, maxTokens: settings.outputLength, thinkMs };
    prompt = withReply(prompt, reply);
    promptTokens += reply.outputTokens;
  }
}
