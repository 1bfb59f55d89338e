import { invalid } from "../common/stator-error.js";
import type { ChatLayout, ChatMessage } from "../prompt/chat-template.js";

const USER_TEXT = "<prompt>";

export interface Turn {
  role: string;
  text: string;
  /** How many files come with it as embeddings. */
  files: number;
}

/** An operator's stand-in for a chat template, such as "USER: <image>\n<prompt> ASSISTANT:". */
export class PromptTemplate {
  readonly #source: string;

  constructor(source: string) {
    if (!source.includes(USER_TEXT))
      throw invalid("--prompt-template", `must hold ${USER_TEXT}, for the user's text`, source);
    // A shell passes on "\n" as two characters.
    this.#source = source.replaceAll("\\n", "\n");
  }

  /** The template in the place of a chat template. It has no variables. */
  layoutFor(placeholder: string): ChatLayout {
    return { render: (messages) => this.render(messages.map(toTurn), placeholder) };
  }

  /** Each user turn goes through the template, and the other turns stand between them as they are. */
  render(turns: readonly Turn[], placeholder: string): string {
    const renderTurn = ({ role, text, files }: Turn): string => {
      const markers = placeholder.repeat(files);
      if (role !== "user") return `${role === "assistant" ? " " : ""}${markers}${text}\n`;
      const [before, ...after] = placeholder === "" ? [this.#source] : this.#source.split(placeholder);
      const frame =
        after.length > 0
          ? before + markers + after.join("")
          : this.#source.replace(USER_TEXT, () => markers + USER_TEXT);
      return frame.split(USER_TEXT).join(text);
    };
    return turns.map(renderTurn).join("");
  }
}

export function textOfParts(parts: Exclude<ChatMessage["content"], string>): string {
  return parts.flatMap(({ text }) => text ?? []).join("\n");
}

function toTurn({ role, content }: ChatMessage): Turn {
  if (typeof content === "string") return { role, text: content, files: 0 };
  return { role, text: textOfParts(content), files: content.filter(({ type }) => type !== "text").length };
}
