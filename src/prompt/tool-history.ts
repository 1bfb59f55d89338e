import type { ChatMessage } from "./chat-template.js";
import type { TemplateAbilities } from "./template-abilities.js";

/** Makes earlier calls acceptable to a template that writes them itself. */
export function fitHistory(messages: readonly ChatMessage[], abilities: TemplateAbilities): readonly ChatMessage[] {
  const fitted = abilities.takesTextArguments ? messages : messages.map(withoutTextArguments);
  return abilities.takesSeveralCalls ? fitted : oneCallToATurn(fitted);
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
