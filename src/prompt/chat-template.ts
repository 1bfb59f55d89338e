import { Code, messageOf, StatorError } from "../common/stator-error.js";
import { compileJinja, type RenderJinja } from "../jinja/jinja.js";
import { TooManySteps } from "../jinja/jinja-interpreter.js";
import type { SpecialTokens } from "../tokenizer/tokenizer-config.js";
import type { ChatMessage, TemplateCall } from "./chat-message.js";
import { formsOf, type TemplateInput } from "./chat-repairs.js";
import { type ContentShapes, inShape, probeContentShapes } from "./content-shapes.js";

export type { ChatMessage, TemplateCall };

const MAX_PROBE_STEPS = 20_000;

/** Something that makes a prompt of messages. */
export interface ChatLayout {
  render(messages: readonly ChatMessage[], variables: Record<string, unknown>, maxSteps?: number): string;
}

/** A model's Jinja template, which lays a conversation out the way the model was trained on. */
export class ChatTemplate implements ChatLayout {
  #compiled: RenderJinja | undefined;
  #shapes: ContentShapes | undefined;

  constructor(
    readonly source: string,
    readonly specialTokens: SpecialTokens,
  ) {}

  /** The prompt for the assistant's next turn. `variables` may replace anything but the messages. */
  render(messages: readonly ChatMessage[], variables: Record<string, unknown> = {}, maxSteps?: number): string {
    const render = this.#compile();
    // transformers passes `tools` and `documents` as None rather than leaving them undefined.
    const defaults = { ...this.specialTokens, tools: null, documents: null, add_generation_prompt: true };
    this.#shapes ??= probeContentShapes((sample) => render({ ...defaults, messages: sample }, MAX_PROBE_STEPS));
    const input = { ...defaults, ...variables, messages: messages.map((message) => inShape(message, this.#shapes!)) };
    try {
      return renderOrRepair(render, input, maxSteps);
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

/** Python's prompt if Python would make one, and otherwise that of the first repair that the template takes. */
function renderOrRepair(render: RenderJinja, input: TemplateInput, maxSteps: number | undefined): string {
  const failures: unknown[] = [];
  for (const form of formsOf(input)) {
    try {
      return render(form, maxSteps, failures.length === 0);
    } catch (error) {
      if (error instanceof TooManySteps) throw error;
      failures.push(error);
    }
  }
  // The first may be only that of strictness, and the later ones may be the fault of a repair.
  throw failures[1];
}
