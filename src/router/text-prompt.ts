import type { Start } from "../gen/stator/v1/generate_pb.js";
import { textOf } from "../request/chat-media.js";

/** More of a prompt tells little more about where it is cached. */
const MAX_CHARACTERS = 2 ** 18;

/** Stands in for the tokens of a prompt that only its worker tokenizes: four characters each, in a template's order. */
export function standInTokens({ input }: Start): number[] {
  const parts =
    input.case === "chat"
      ? [
          ...input.value.tools.flatMap(({ name, description, parameters }) => [name, description, parameters]),
          ...input.value.messages.flatMap((message) => [
            message.role,
            textOf(message),
            ...message.toolCalls.map((call) => call.arguments),
          ]),
        ]
      : [String(input.value)];
  const text = parts.join("\n").slice(0, MAX_CHARACTERS);
  return Array.from({ length: text.length >> 2 }, (_, index) => {
    let token = 0;
    for (let at = 4 * index; at < 4 * index + 4; at++) token = Math.imul(token, 65_599) + text.charCodeAt(at);
    return token >>> 0;
  });
}
