import { type CallFormat, frameOf } from "../answer/call-format.js";
import { FORMATS } from "../answer/formats/table.js";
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
  /** How it writes calls, if that is one of `FORMATS`. */
  format: CallFormat | undefined;
}

const USER = { role: "user", content: "Hello" };
const PARAMETERS = { type: "object", properties: { key: { type: "string", description: "A key" } }, required: ["key"] };
const TOOLS = [{ type: "function", function: { name: "probe", description: "A probe", parameters: PARAMETERS } }];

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
  return {
    showsSystem: render([{ role: "system", content: "value0" }, USER], null).includes("value0"),
    knowsTools: withTools === "" ? render([USER], null) !== "" : withTools.includes("probe"),
    showsCalls,
    takesSeveralCalls: withTwoCalls !== "",
    takesTextArguments: render(historyOf("value0")).includes("value0"),
    format: showsCalls ? formatWritten(withCall) : formatAskedFor(withTools),
  };
}

/** The format in which a prompt has the sample call, white space aside. */
function formatWritten(prompt: string): CallFormat | undefined {
  const compact = (text: string): string => text.replace(/\s/g, "");
  const has = (text: string): boolean => compact(prompt).includes(compact(text));
  return FORMATS.find((format) => {
    const call = `${frameOf(format, "probe").begin}{"key": "value0"`;
    // The same JSON inside another format's tags is not this format.
    return has(call) && !FORMATS.some(({ tags }) => tags && has(tags.open + call));
  });
}

/** Some templates tell the model how to write a call, but leave it to the client to write out earlier ones. */
function formatAskedFor(prompt: string): CallFormat | undefined {
  return FORMATS.find(
    ({ tags, body }) => tags && prompt.includes(tags.open) && prompt.includes(`"${body.argumentsKeys[0]}"`),
  );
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
