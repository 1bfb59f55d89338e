import type { ChatMessage, TemplateCall } from "./chat-template.js";
import type { TemplateAbilities } from "./template-abilities.js";

/** Makes earlier calls acceptable to a template that writes them itself. */
export function fitHistory(messages: readonly ChatMessage[], abilities: TemplateAbilities): readonly ChatMessage[] {
  const named = abilities.idStyle === "any" ? messages : withIds(messages, abilities.idStyle);
  const fitted = abilities.takesTextArguments ? named : named.map(withoutTextArguments);
  return abilities.takesSeveralCalls ? fitted : oneCallToATurn(fitted);
}

/** Gives each call, and its result, an id in the style that the template needs. The same history gets the same ids. */
function withIds(messages: readonly ChatMessage[], style: "short" | "named"): ChatMessage[] {
  const ids = new Map<string, string>();
  let count = 0;
  const rename = (call: TemplateCall): TemplateCall => {
    const short = call.id.length === 9 ? call.id : `call${count.toString(36).padStart(5, "0")}`;
    const id = style === "short" ? short : `functions.${call.function.name}:${count}`;
    ids.set(call.id, id);
    count++;
    return { ...call, id };
  };
  return messages.map((message) => {
    if (message.tool_calls) return { ...message, tool_calls: message.tool_calls.map(rename) };
    const id = message.role === "tool" ? ids.get(message.tool_call_id ?? "") : undefined;
    return id === undefined ? message : { ...message, tool_call_id: id };
  });
}

function withoutTextArguments(message: ChatMessage): ChatMessage {
  if (!message.tool_calls) return message;
  const calls = message.tool_calls.map((call) =>
    typeof call.function.arguments === "string" ? { ...call, function: { ...call.function, arguments: {} } } : call,
  );
  return { ...message, tool_calls: calls };
}

/** Tells parallel calls as if each had been made after the result of the one before, as Llama 3 needs. */
function oneCallToATurn(messages: readonly ChatMessage[]): ChatMessage[] {
  const turns: ChatMessage[] = [];
  for (let at = 0; at < messages.length; ) {
    const message = messages[at++]!;
    const calls = message.tool_calls ?? [];
    if (calls.length < 2) {
      turns.push(message);
      continue;
    }
    const placeOfId = new Map(calls.map(({ id }, index) => [id, index]));
    const hasIds = placeOfId.size === calls.length;
    const results = calls.map((): ChatMessage[] => []);
    for (let order = 0; messages[at]?.role === "tool"; order++, at++) {
      const place = hasIds ? placeOfId.get(messages[at]!.tool_call_id ?? "") : undefined;
      results[place ?? Math.min(order, calls.length - 1)]!.push(messages[at]!);
    }
    const silent = { role: message.role, content: typeof message.content === "string" ? "" : [] };
    for (const [index, call] of calls.entries()) {
      turns.push({ ...(index === 0 ? message : silent), tool_calls: [call] }, ...results[index]!);
    }
  }
  return turns;
}
