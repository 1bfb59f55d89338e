import type { ChatMessage } from "./chat-message.js";

type Content = ChatMessage["content"];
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
