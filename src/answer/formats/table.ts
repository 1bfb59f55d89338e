import { type ModelCard, ToolFormat } from "../../gen/stator/v1/model_card_pb.js";
import type { CallFormat } from "../call-format.js";
import { THINK_CLOSE, THINK_OPEN } from "../markers.js";
import { HERMES } from "./hermes.js";
import { LLAMA3 } from "./llama3.js";

/** Every format that Stator reads. If a chat template fits two, the earlier one is taken. */
export const FORMATS: readonly CallFormat[] = [HERMES, LLAMA3];
export const FORMAT_NAMES = FORMATS.map(({ name }) => name);

/** These decode to their text even where the tokenizer calls them special, since parsers and grammars go by text. */
export const SPELT_MARKERS: ReadonlySet<string> = new Set([
  THINK_OPEN,
  THINK_CLOSE,
  ...FORMATS.flatMap(({ tags, prefix }) => (tags ? [tags.open, tags.close] : (prefix ?? []))),
]);

type FormatFields = Pick<ModelCard, "toolFormat" | "toolFormatName">;

/** Older gateways read only the enum, so a format that it lists is given both ways. */
export function formatFieldsOf(name = ""): FormatFields {
  const listed = ToolFormat[name.toUpperCase() as keyof typeof ToolFormat];
  return { toolFormatName: name, toolFormat: listed ?? ToolFormat.UNSPECIFIED };
}

/** Undefined if the card names no format, or one that this release lacks. Older workers set only the enum. */
export function formatOnCard({ toolFormatName, toolFormat }: FormatFields): CallFormat | undefined {
  const wanted = toolFormatName || ToolFormat[toolFormat]?.toLowerCase();
  return FORMATS.find(({ name }) => name === wanted);
}
