/** How a family of models writes tool calls. The parser, the grammar and the template probe all follow from it. */
export interface CallFormat {
  /** For --tool-format and the model card. */
  name: string;
  /** For error messages. */
  title: string;
  /** The markers around each call, and the white space just inside them. Without them, only `tools` tells a call from text. */
  tags?: { open: string; close: string; padding: string };
  /** For calls without tags: a marker that the model may write before one. */
  prefix?: string;
  /** The characters, other than white space, that may stand between two calls. */
  separators?: string;
  body: JsonBody;
}

/** A call written as one JSON object. */
export interface JsonBody {
  nameKey: string;
  /** Stator writes the first, and reads any of them. */
  argumentsKeys: readonly [string, ...string[]];
  /** Keys that may come before the name in a call without tags. Any other key there shows that it is no call. */
  ignoredKeys?: readonly string[];
}

/** The text of a call before and after the JSON of its arguments. */
export function frameOf({ tags, body }: CallFormat, toolName: string): { begin: string; end: string } {
  const begin = `{"${body.nameKey}": ${JSON.stringify(toolName)}, "${body.argumentsKeys[0]}": `;
  return tags ? { begin: tags.open + tags.padding + begin, end: `}${tags.padding}${tags.close}` } : { begin, end: "}" };
}
