import { type CallFormat, HERMES, LLAMA3 } from "../answer/call-format.js";
import { CALL_OPEN } from "../answer/markers.js";
import type { ChatLayout, ChatMessage, TemplateCall } from "./chat-template.js";

/** What a chat template can lay out by itself. */
export interface TemplateAbilities {
  showsSystem: boolean;
  /** Whether it does anything with `tools`. */
  knowsTools: boolean;
  showsCalls: boolean;
  showsSeveralCalls: boolean;
  /** Whether a call's arguments may be a string. */
  takesTextArguments: boolean;
  /** How it writes calls, if that is a way that we read. */
  format: CallFormat | undefined;
}

const USER = { role: "user", content: "Hello" };
const PARAMETERS = { type: "object", properties: { key: { type: "string", description: "A key" } }, required: ["key"] };
const TOOLS = [{ type: "function", function: { name: "probe", description: "A probe", parameters: PARAMETERS } }];

const CALL_PATTERNS = new Map([
  [HERMES, /<tool_call>\s*\{\s*"name":\s*"probe",\s*"arguments":\s*\{\s*"key":\s*"value0"/],
  [LLAMA3, /(?<!<tool_call>\s*)\{\s*"name":\s*"probe",\s*"parameters":\s*\{\s*"key":\s*"value0"/],
]);

const known = new WeakMap<ChatLayout, TemplateAbilities>();

/** Found by rendering a few small chats, since templates say the same thing in too many ways to search their source. */
export function abilitiesOf(layout: ChatLayout): TemplateAbilities {
  const abilities = known.get(layout) ?? probe(layout);
  known.set(layout, abilities);
  return abilities;
}

function probe(layout: ChatLayout): TemplateAbilities {
  const render = (messages: ChatMessage[], tools: object | null = TOOLS): string => {
    try {
      return layout.render(messages, { tools });
    } catch {
      return "";
    }
  };
  const withTools = render([USER]);
  const withCall = render(historyOf({ key: "value0" }));
  const showsCalls = withCall.includes("value0");
  const withTwoCalls = render(historyOf({ key: "value0" }, { key: "value1" }));
  // Some ask for calls of this form, but leave it to the client to write earlier ones.
  const asksForHermes = !showsCalls && withTools.includes(CALL_OPEN) && withTools.includes('"arguments"');
  return {
    showsSystem: render([{ role: "system", content: "value0" }, USER], null).includes("value0"),
    knowsTools: withTools === "" ? render([USER], null) !== "" : withTools.includes("probe"),
    showsCalls,
    showsSeveralCalls: withTwoCalls.includes("value0") && withTwoCalls.includes("value1"),
    takesTextArguments: render(historyOf("value0")).includes("value0"),
    format: asksForHermes ? HERMES : [...CALL_PATTERNS].find(([, pattern]) => pattern.test(withCall))?.[0],
  };
}

function historyOf(...argumentsOfCalls: (object | string)[]): ChatMessage[] {
  const calls = argumentsOfCalls.map(
    // Mistral's templates take only ids of nine characters.
    (given, index): TemplateCall => ({
      id: `probe000${index}`,
      type: "function",
      function: { name: "probe", arguments: given },
    }),
  );
  const results = calls.map(({ id }) => ({ role: "tool", content: "Done", tool_call_id: id, name: "probe" }));
  return [USER, { role: "assistant", content: "", tool_calls: calls }, ...results];
}
