import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { compileJinja, type RenderJinja } from "../jinja/jinja.js";
import type { SpecialTokens } from "../tokenizer/tokenizer-config.js";

/** A message as templates know it. */
export interface ChatMessage {
  role: string;
  /** Parts are for the templates of multimodal models. */
  content: string | readonly { type: string; text?: string }[];
  name?: string;
  reasoning_content?: string;
  tool_calls?: readonly TemplateCall[];
  tool_call_id?: string;
}

export interface TemplateCall {
  id: string;
  type: "function";
  function: { name: string; arguments: object | string };
}

/** Something that makes a prompt of messages. */
export interface ChatLayout {
  render(messages: readonly ChatMessage[], variables: Record<string, unknown>, maxSteps?: number): string;
}

/** A model's Jinja template, which lays a conversation out the way the model was trained on. */
export class ChatTemplate implements ChatLayout {
  #compiled: RenderJinja | undefined;

  constructor(
    readonly source: string,
    readonly specialTokens: SpecialTokens,
  ) {}

  /** The prompt for the assistant's next turn. `variables` may replace anything but the messages. */
  render(messages: readonly ChatMessage[], variables: Record<string, unknown> = {}, maxSteps?: number): string {
    const render = this.#compile();
    try {
      // transformers passes `tools` and `documents` as None rather than leaving them undefined.
      const defaults = { ...this.specialTokens, tools: null, documents: null, add_generation_prompt: true };
      return render({ ...defaults, ...variables, messages }, maxSteps);
    } catch (error) {
      const message = `The model's chat template refused these messages: ${messageOf(error)}`;
      throw new StatorError(Code.InvalidArgument, message, { field: "messages", cause: error });
    }
  }

  /** Compiles on first use, so that a model with a broken template still serves plain completions. */
  #compile(): RenderJinja {
    try {
      this.#compiled ??= compileJinja(this.source);
      return this.#compiled;
    } catch (error) {
      const message = `The model's chat template cannot be parsed: ${messageOf(error)}`;
      throw new StatorError(Code.FailedPrecondition, message, { cause: error });
    }
  }
}
