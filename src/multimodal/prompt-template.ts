import { invalid } from "../common/stator-error.js";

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
