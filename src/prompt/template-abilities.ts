import type { ChatLayout, ChatMessage, TemplateCall } from "./chat-template.js";

/** What a chat template can lay out by itself. */
export interface TemplateAbilities {
  showsSystem: boolean;
  /** Whether it does anything with `tools`. */
  knowsTools: boolean;
  showsCalls: boolean;
  /** Whether it renders a message with several calls at all. gpt-oss's does, and shows only the first. */
  takesSeveralCalls: boolean;
  /** Whether a call's arguments may be a string. */
  takesTextArguments: boolean;
  /** The ids that it needs: any, nine characters as Mistral's do, or `functions.NAME:INDEX` as Kimi's do. */
  idStyle: "any" | "short" | "named";
}

export const USER = { role: "user", content: "Hello" };
const PARAMETERS = { type: "object", properties: { key: { type: "string", description: "A key" } }, required: ["key"] };
const TOOLS = [{ type: "function", function: { name: "probe", description: "A probe", parameters: PARAMETERS } }];

/** Samples are rendered as a model loads, which a template must not hold up. */
const MAX_SAMPLE_STEPS = 100_000;

const known = new WeakMap<ChatLayout, TemplateAbilities>();

/** Found by rendering a few small chats, since templates say the same thing in too many ways to search their source. */
export function abilitiesOf(layout: ChatLayout): TemplateAbilities {
  const abilities = known.get(layout) ?? probe(layout);
  known.set(layout, abilities);
  return abilities;
}

function probe(layout: ChatLayout): TemplateAbilities {
  const render = (messages: ChatMessage[], tools: object | null = TOOLS): string =>
    renderSample(layout, messages, { tools });
  const withTools = render([USER]);
  const withCall = render(historyOf({ key: "value0" }));
  const showsCalls = withCall.includes("value0");
  const withTwoCalls = render(historyOf({ key: "value0" }, { key: "value1" }));
  return {
    showsSystem: render([{ role: "system", content: "value0" }, USER], null).includes("value0"),
    knowsTools: withTools === "" ? render([USER], null) !== "" : withTools.includes("probe"),
    showsCalls,
    takesSeveralCalls: withTwoCalls !== "",
    takesTextArguments: render(historyOf("value0")).includes("value0"),
    idStyle: idStyleOf(render),
  };
}

function idStyleOf(render: (messages: ChatMessage[]) => string): TemplateAbilities["idStyle"] {
  const turn = (id: string): ChatMessage[] => [
    USER,
    { role: "assistant", content: "", tool_calls: [sampleCall(id, { key: "value0" }, "sonde")] },
  ];
  const short = render(turn("probe0000"));
  if (short.includes("probe0000") && !short.includes("sonde")) return "named";
  return short !== "" && render(turn("call_probe0000")) === "" ? "short" : "any";
}

/** With one tool on offer. Empty if the template refuses. */
export function renderSample(
  layout: ChatLayout,
  messages: ChatMessage[],
  variables: Record<string, unknown> = {},
): string {
  try {
    return layout.render(messages, { tools: TOOLS, ...variables }, MAX_SAMPLE_STEPS);
  } catch {
    return "";
  }
}

export function sampleCall(id: string, given: object | string, name = "probe"): TemplateCall {
  return { id, type: "function", function: { name, arguments: given } };
}

function historyOf(...argumentsOfCalls: (object | string)[]): ChatMessage[] {
  // Mistral's templates take only ids of nine characters.
  const calls = argumentsOfCalls.map((given, index) => sampleCall(`probe000${index}`, given));
  const results = calls.map(({ id }) => ({ role: "tool", content: "Done", tool_call_id: id, name: "probe" }));
  return [USER, { role: "assistant", content: "", tool_calls: calls }, ...results];
}
