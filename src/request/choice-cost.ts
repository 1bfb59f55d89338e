import type { Start } from "../gen/stator/v1/generate_pb.js";
import { MAX_TOP_LOGPROBS } from "./request-limits.js";
import { textLengthOf } from "./request-rules.js";

// What each choice of a request costs beside the body that they share. These are estimates.

const BYTES_PER_SCORE = 150;
/** Its packed id on the way to a worker, and its part of a block's hash. */
const BYTES_PER_TOKEN = 4;
const CHARACTERS_PER_TOKEN = 4;

/** In bytes of memory. */
export function weightOfChoices(starts: readonly Start[]): number {
  const [first] = starts;
  if (!first || (starts.length === 1 && !first.echo)) return 0;
  const { echo, logprobs } = first;
  // A prompt's scores come all at once, whether or not the client reads.
  const scores = echo && logprobs !== undefined ? logprobs + 1 : 0;
  const settings = 4 * sizeOfSettings(first);
  let [weight, tokens] = [0, 0];
  for (const [index, start] of starts.entries()) {
    const { input } = start;
    if (input !== starts[index - 1]?.input)
      tokens = input.case === "tokens" ? input.value.ids.length : Math.ceil(textLengthOf(start) / CHARACTERS_PER_TOKEN);
    weight += settings + tokens * (BYTES_PER_TOKEN + Math.min(scores, MAX_TOP_LOGPROBS + 1) * BYTES_PER_SCORE);
  }
  return weight;
}

/** In microseconds, to set up its answer, route it and send it to a worker. */
export function workOfChoice(start: Start, promptTokens: number): number {
  return 100 + (promptTokens + sizeOfSettings(start)) / 10;
}

/** About their bytes on the wire. */
function sizeOfSettings({ stop, sampling, constraint, resume }: Start): number {
  const schemaLength = constraint?.form.case === "jsonSchema" ? constraint.form.value.length : 0;
  const entries = Object.keys(sampling?.logitBias ?? {}).length + (resume?.tokenIds.length ?? 0);
  return stop.reduce((sum, { length }) => sum + length, schemaLength + 16 * entries);
}
