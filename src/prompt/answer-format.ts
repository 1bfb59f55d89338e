import { type CallFormat, markerTextsOf, TAG, THINK } from "../answer/call-format.js";
import { SAMPLE_ARGUMENTS } from "../answer/derive-format.js";
import { HERMES } from "../answer/formats/hermes.js";
import { LLAMA3 } from "../answer/formats/llama3.js";
import { FORMATS } from "../answer/formats/table.js";
import type { Declared } from "../answer/response-template.js";
import type { ChatLayout } from "./chat-template.js";
import { abilitiesOf } from "./template-abilities.js";
import { formatOfTemplate, reads, sampleWrittenIn } from "./template-format.js";

export interface AnswerFormat {
  format: CallFormat;
  /** False if the template shows tools in a way whose calls Stator cannot read. The format is then only for reasoning. */
  readsCalls: boolean;
}

/** Finds how one model marks its answers. */
export class AnswerFormats {
  readonly #known = new WeakMap<ChatLayout, Map<CallFormat | undefined, AnswerFormat>>();

  /** `declared` is what the checkpoint's response template says. */
  constructor(private readonly declared: Declared) {}

  /** `chosen` is the operator's word, which wins. */
  of(layout: ChatLayout, chosen?: CallFormat): AnswerFormat {
    const byChoice = this.#known.get(layout) ?? new Map<CallFormat | undefined, AnswerFormat>();
    this.#known.set(layout, byChoice);
    if (!byChoice.has(chosen)) byChoice.set(chosen, this.#find(layout, chosen));
    return byChoice.get(chosen)!;
  }

  /**
   * The special tokens that must decode to their text, since parsers and grammars go by text: those of the model's
   * own formats, and of any format that --tool-format could sensibly name, as it begins with one of the model's tokens.
   */
  markersAmong(specialTokens: readonly string[], layouts: readonly ChatLayout[]): string[] {
    const possible = FORMATS.filter(({ section, open }) =>
      specialTokens.includes(TAG.exec(`${section?.open}${open}`)?.[0] ?? ""),
    );
    const formats = [HERMES, LLAMA3, ...possible, ...layouts.map((layout) => this.of(layout).format)];
    const texts = [THINK.open, THINK.close, ...formats.flatMap(markerTextsOf)].join(" ");
    return specialTokens.filter((token) => texts.includes(token));
  }

  #find(layout: ChatLayout, chosen: CallFormat | undefined): AnswerFormat {
    const { declared } = this;
    const shown = formatOfTemplate(layout);
    // A response template leaves out white space, which a grammar needs. So the same format is better taken from elsewhere.
    const sample = declared.calls && { turn: sampleWrittenIn(declared.calls), calls: [SAMPLE_ARGUMENTS] };
    const isSame = sample && shown.calls && reads(shown.calls, sample);
    const calls = chosen ?? (isSame ? shown.calls : (declared.calls ?? shown.calls));
    const own = calls ?? HERMES;
    const isWhole = isSame && own.text !== undefined;
    const reasoning = (isWhole ? undefined : declared.reasoning) ?? own.reasoning ?? shown.reasoning;
    const text = (isWhole ? undefined : declared.text) ?? own.text ?? shown.text;
    return { format: { ...own, reasoning, text }, readsCalls: calls !== undefined || !abilitiesOf(layout).knowsTools };
  }
}
