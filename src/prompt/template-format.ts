import { isDeepStrictEqual } from "node:util";
import { type CallFormat, frameOf, TAG, writeCalls } from "../answer/call-format.js";
import {
  commonStart,
  deriveFormats,
  deriveMarkers,
  SAMPLE_ARGUMENTS,
  SAMPLE_IDS,
  SAMPLE_NAMES,
  SAMPLE_REASONING,
  SAMPLE_TEXT,
} from "../answer/derive-format.js";
import { FormatParser, NO_CALLS } from "../answer/format-parser.js";
import { FORMATS } from "../answer/formats/table.js";
import { holdsJsonObject } from "../common/json.js";
import type { ChatLayout, ChatMessage } from "./chat-template.js";
import { abilitiesOf, renderSample, sampleCall, USER } from "./template-abilities.js";

/** Tells the formats that escape a string from those that do not. */
const AWKWARD_ARGUMENTS = { alpha: "a\\n\n'b' \"c\"", beta: 4217 };

/** What a chat template shows of its model's answers. */
export interface TemplateFormat extends Pick<CallFormat, "reasoning" | "text"> {
  /** Undefined if it shows no call, or none that Stator can read. */
  calls: CallFormat | undefined;
}

/** An assistant's turn, without what every turn has around it, and the arguments of the calls in it. */
export interface Sample {
  turn: string;
  calls: readonly object[];
}

/** `table` has the formats to try before one is derived. */
export function formatOfTemplate(layout: ChatLayout, table = FORMATS): TemplateFormat {
  const { idStyle } = abilitiesOf(layout);
  const render = (turn?: object): string => {
    const messages = (turn ? [USER, { role: "assistant", ...turn }] : [USER]) as ChatMessage[];
    const text = renderSample(layout, messages, { add_generation_prompt: !turn });
    return text.slice(text.lastIndexOf(USER.content) + USER.content.length);
  };
  const [prompt, plain] = [render(), render({ content: SAMPLE_TEXT })];
  const callsOf = (calls: readonly (object | string)[]): object[] =>
    calls.map((values, index) => {
      const name = SAMPLE_NAMES[index]!;
      return sampleCall(idStyle === "named" ? `functions.${name}:${index}` : SAMPLE_IDS[index]!, values, name);
    });
  const sampleOf = (...calls: object[]): Sample | undefined => {
    // Some templates write calls only beside a null content, or take their arguments only as text.
    for (const given of [calls, calls.map((values) => JSON.stringify(values))]) {
      const turns = ["", null].map((content) => render({ content, tool_calls: callsOf(given) }));
      const whole = turns.filter((turn) => turn.split(String(SAMPLE_ARGUMENTS.beta)).length > calls.length);
      const [shortest] = whole.sort((a, b) => a.length - b.length);
      if (shortest) return { turn: ownPartOf(shortest, prompt, plain), calls };
    }
    return undefined;
  };

  const thoughts = {
    reasoning_content: SAMPLE_REASONING,
    reasoning: SAMPLE_REASONING,
    thinking: SAMPLE_REASONING,
    tool_plan: SAMPLE_REASONING,
  };
  const thought = [{ content: SAMPLE_TEXT }, { content: "", tool_calls: callsOf([SAMPLE_ARGUMENTS]) }]
    .map((turn) => render({ ...turn, ...thoughts }))
    .find((turn) => turn.includes(SAMPLE_REASONING));
  const preamble = render({ content: SAMPLE_TEXT, tool_calls: callsOf([SAMPLE_ARGUMENTS]) });
  const markers = deriveMarkers({ prompt, plain, preamble, thought });
  const one = sampleOf(SAMPLE_ARGUMENTS);
  if (!one) return { ...markers, calls: formatAskedFor(renderSample(layout, [USER]), table) };

  const two = sampleOf(SAMPLE_ARGUMENTS, SAMPLE_ARGUMENTS);
  const awkward = sampleOf(AWKWARD_ARGUMENTS);
  const fitting = (formats: readonly CallFormat[]): CallFormat[] =>
    formats.filter((format) => [one, two].every((sample) => !sample || reads(format, sample)));
  const listed = fitting(table).filter((format) => compact(one.turn).includes(compact(openingOf(format))));
  const exact = listed.filter((format) => one.turn.includes(sampleWrittenIn({ ...format, section: undefined })));
  const candidates = [
    ...exact,
    ...listed,
    ...fitting([...deriveFormats(one.turn, two?.turn), ...deriveFormats(one.turn, undefined)]),
  ];
  return { ...markers, calls: candidates.find((format) => awkward && reads(format, awkward)) ?? candidates[0] };
}

/** Without what the prompt or a turn of plain text also begins with, and what ends that turn. */
function ownPartOf(turn: string, prompt: string, plain: string): string {
  const [head = "", ending = ""] = plain.split(SAMPLE_TEXT);
  const own = turn.slice(Math.max(commonStart(turn, prompt).length, turn.startsWith(head) ? head.length : 0));
  const from = own.lastIndexOf(String(SAMPLE_ARGUMENTS.beta));
  const ends = (ending.match(new RegExp(TAG, "g")) ?? [ending.trim()])
    .filter(Boolean)
    .map((end) => own.indexOf(end, from));
  return own.slice(0, Math.min(own.length, ...ends.filter((at) => at >= 0)));
}

/** Whether a format gives back the sample's calls. After them may come the one token that ends such a turn. */
export function reads(format: CallFormat, { turn, calls }: Sample): boolean {
  const parser = new FormatParser(format, { ...NO_CALLS, scope: "any", names: new Set(SAMPLE_NAMES) });
  const parts = parser.flush(false, parser.push(turn)).takeAll();
  const pieces = parts.flatMap(({ toolCalls = [] }) => toolCalls);
  const text = parts
    .map((part) => part.text)
    .join("")
    .trim();
  const isRead = (values: object, index: number): boolean => {
    const own = pieces.filter((piece) => piece.index === index);
    const json = own.map((piece) => piece.arguments).join("");
    return own[0]?.name === SAMPLE_NAMES[index] && holdsJsonObject(json) && isDeepStrictEqual(JSON.parse(json), values);
  };
  return text.replace(TAG, "") === "" && turn.trimEnd().endsWith(text) && calls.every(isRead);
}

/** The first sample call, as a format writes it. */
export function sampleWrittenIn(format: CallFormat): string {
  const members = Object.entries(SAMPLE_ARGUMENTS).map(([key, value]) => [key, JSON.stringify(value)] as const);
  const json = `{${members.map(([key, value]) => `"${key}": ${value}`).join(", ")}}`;
  return writeCalls(format, [{ name: SAMPLE_NAMES[0], json, members }]);
}

/** Harmony's templates write a call in one of its variants, so for such a format the trigger alone must be there. */
function openingOf(format: CallFormat): string {
  return format.trigger ?? `${format.section?.open ?? ""}${frameOf(format, SAMPLE_NAMES[0]).begin}`;
}

function compact(text: string): string {
  return text.replace(/\s/g, "");
}

/** Some templates tell the model how to write a call, but leave it to the client to write out earlier ones. */
function formatAskedFor(prompt: string, table: readonly CallFormat[]): CallFormat | undefined {
  return table.find(({ hint }) => hint !== undefined && prompt.includes(hint));
}
