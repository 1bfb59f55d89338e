import type { ChatMessage } from "./chat-message.js";

export type Content = ChatMessage["content"];
type Shape = "string" | "parts";

/** The one shape of content that a template can show, for each role that cannot have both. */
export type ContentShapes = ReadonlyMap<string, Shape>;

const SAMPLE = "value0";
const CALL = { id: "probe0000", type: "function", function: { name: "probe", arguments: {} } } as const;

/** Found by rendering a sample in each shape. Given the wrong one, a template may fail, lose it, or print the list. */
export function probeContentShapes(render: (messages: readonly ChatMessage[]) => string): ContentShapes {
  const shapes = new Map<string, Shape>();
  const turn = (role: string, text = "Hello"): ChatMessage => inShape({ role, content: text }, shapes);
  const chats: Record<string, (sample: ChatMessage) => ChatMessage[]> = {
    user: (sample) => [sample],
    system: (sample) => [sample, turn("user")],
    assistant: (sample) => [turn("user"), sample, turn("user")],
    tool: (sample) => [
      turn("user"),
      { ...turn("assistant", ""), tool_calls: [CALL] },
      { ...sample, tool_call_id: CALL.id, name: CALL.function.name },
    ],
  };
  for (const [role, chatWith] of Object.entries(chats)) {
    const shows = (content: Content): boolean => {
      try {
        const prompt = render(chatWith({ role, content }));
        return prompt.includes(SAMPLE) && !new RegExp(`text['"]: ?['"]${SAMPLE}['"]}\\]`).test(prompt);
      } catch {
        return false;
      }
    };
    const showsString = shows(SAMPLE);
    if (showsString !== shows([{ type: "text", text: SAMPLE }])) shapes.set(role, showsString ? "string" : "parts");
  }
  return shapes;
}

/** Parts with media stay as they are, since a string cannot hold them. */
export function inShape(message: ChatMessage, shapes: ContentShapes): ChatMessage {
  const { role, content } = message;
  if (typeof content === "string") {
    return shapes.get(role) === "parts" ? { ...message, content: [{ type: "text", text: content }] } : message;
  }
  // A probe of the template may send a null content.
  if (!content || shapes.get(role) !== "string" || content.some(({ text }) => text === undefined)) return message;
  return { ...message, content: content.map(({ text }) => text).join("\n") };
}

/** Gives parts if any of the contents is parts. Text next to text becomes one part, as templates join them unalike. */
export function joined(contents: readonly Content[], separator: string): Content {
  if (contents.every((content) => typeof content === "string")) return contents.filter(Boolean).join(separator);
  const parts: { type: string; text?: string }[] = [];
  for (const part of contents.flatMap((content) => (typeof content === "string" ? textParts(content) : content))) {
    const last = parts.at(-1);
    if (part.text === "") continue;
    if (last?.text === undefined || part.text === undefined) parts.push({ ...part });
    else last.text += separator + part.text;
  }
  return parts;
}

export function shapedLike(example: Content, text: string): Content {
  return typeof example === "string" ? text : textParts(text);
}

function textParts(text: string): Exclude<Content, string> {
  return [{ type: "text", text }];
}
