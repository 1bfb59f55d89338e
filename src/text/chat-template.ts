import { Template } from "@huggingface/jinja";
import { Code, messageOf, StatorError } from "../common/stator-error.js";
import type { SpecialTokens } from "./tokenizer-config.js";

export interface ChatMessage {
  role: string;
  content: string;
}

/** A model's Jinja template, which lays a conversation out as the model saw them in training. */
export class ChatTemplate {
  readonly #source: string;
  readonly #specialTokens: SpecialTokens;
  #template: Template | undefined;

  constructor(source: string, specialTokens: SpecialTokens) {
    this.#source = source;
    this.#specialTokens = specialTokens;
  }

  /** The prompt for the assistant's next turn. `variables` may replace anything but the messages. */
  render(messages: readonly ChatMessage[], variables: Record<string, unknown> = {}): string {
    const template = this.#parse();
    try {
      // transformers passes `tools` and `documents` as None rather than leaving them undefined.
      const defaults = { ...this.#specialTokens, tools: null, documents: null, add_generation_prompt: true };
      return template.render({ ...defaults, ...variables, messages });
    } catch (error) {
      throw new StatorError(Code.InvalidArgument, `The model's chat template refused messages: ${messageOf(error)}`, {
        field: "messages",
        cause: error,
      });
    }
  }

  /** Parses on first use, so that a model with a broken template still serves plain completions. */
  #parse(): Template {
    try {
      this.#template ??= new Template(this.#source);
      return this.#template;
    } catch (error) {
      throw new StatorError(
        Code.FailedPrecondition,
        `The model's chat template cannot be parsed: ${messageOf(error)}`,
        {
          cause: error,
        },
      );
    }
  }
}
