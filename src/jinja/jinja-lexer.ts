import { strip } from "./python-strings.js";

/** A token as the library's parser takes it. */
export interface Token {
  type: string;
  value: string;
}

const SYMBOLS = new Map(
  Object.entries({
    OpenParen: "(",
    CloseParen: ")",
    OpenSquareBracket: "[",
    CloseSquareBracket: "]",
    OpenCurlyBracket: "{",
    CloseCurlyBracket: "}",
    Comma: ",",
    Dot: ".",
    Colon: ":",
    Pipe: "|",
    Equals: "=",
    AdditiveBinaryOperator: "+ - ~",
    MultiplicativeBinaryOperator: "* / // %",
    ExponentiationBinaryOperator: "**",
    ComparisonBinaryOperator: "< > <= >= == !=",
  }).flatMap(([type, symbols]) => symbols.split(" ").map((symbol) => [symbol, type] as const)),
);

/** `-` beside a tag takes all white space. Without `+`, a statement or comment takes the line break after it. */
const END = String.raw`(?:\+[%#]\}|-[%#]\}\s*|[%#]\}\n?)`;
const TEXT = /(.*?)(?:\{([{%#])([-+]?)|$)/sy;
const COMMENT = new RegExp(`.*?(?=[-+]?#\\})${END}`, "sy");
const RAW = new RegExp(String.raw`\s*raw\s*(?:-%\}\s*|%\})(.*?)\{%([-+]?)\s*endraw\s*${END}`, "sy");
const STATEMENT_END = new RegExp(String.raw`\s*${END}`, "y");
const EXPRESSION_END = /\s*(?:-\}\}\s*|\}\})/y;
const WORD =
  /\s*(?:('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|((?<!\.)\d[\d_]*(?:\.\d+)?(?:e[+-]?\d+)?|\d+)|([\p{L}_][\p{L}\p{N}_]*)|(\*\*|\/\/|[<>=!]=|\S))/isuy;

/**
 * As Jinja's lexer with `trim_blocks` and `lstrip_blocks`. The library's applies those to the whole source before it
 * reads it, so it also changes string literals and text that only look like tags.
 */
export function tokenize(template: string): Token[] {
  const source = template.replace(/\r\n?/g, "\n").replace(/\n$/, "");
  const tokens: Token[] = [];
  let at = 0;
  const take = (pattern: RegExp): RegExpExecArray | null => {
    pattern.lastIndex = at;
    const match = pattern.exec(source);
    if (match) at = pattern.lastIndex;
    return match;
  };
  const need = (pattern: RegExp): RegExpExecArray => {
    const match = take(pattern);
    if (!match) throw new SyntaxError("a tag is not closed");
    return match;
  };
  const readTag = (kind: "Statement" | "Expression", end: RegExp): void => {
    tokens.push({ type: `Open${kind}`, value: "" });
    for (let depth = 0; depth > 0 || !take(end); ) {
      const token = toToken(need(WORD));
      depth += Number(token.type.startsWith("Open")) - Number(token.type.startsWith("Close"));
      tokens.push(token);
    }
    tokens.push({ type: `Close${kind}`, value: "" });
  };

  while (at < source.length) {
    const startsLine = at === 0 || source[at - 1] === "\n";
    const [, text, kind, sign] = need(TEXT);
    const value = kind === undefined || (kind === "{" && sign !== "-") ? text! : beforeTag(text!, sign!, startsLine);
    if (value !== "") tokens.push({ type: "Text", value });
    const raw = kind === "%" && take(RAW);
    if (raw) tokens.push({ type: "Text", value: beforeTag(raw[1]!, raw[2]!, false) });
    else if (kind === "%") readTag("Statement", STATEMENT_END);
    else if (kind === "{") readTag("Expression", EXPRESSION_END);
    else if (kind === "#") need(COMMENT);
  }
  return tokens;
}

/** Without `+`, a statement or comment that starts a line takes its indentation. */
function beforeTag(text: string, sign: string, startsLine: boolean): string {
  if (sign === "-") return strip(text, null, "end");
  const lineStart = text.lastIndexOf("\n") + 1;
  const isIndentation = (lineStart > 0 || startsLine) && strip(text.slice(lineStart), null) === "";
  return sign === "" && isIndentation ? text.slice(0, lineStart) : text;
}

function toToken([, quoted, numeral, name, symbol]: RegExpExecArray): Token {
  if (quoted) return { type: "StringLiteral", value: unescaped(quoted.slice(1, -1)) };
  if (name) return { type: "Identifier", value: name };
  // The parser tells a float by its point.
  if (numeral) return { type: "NumericLiteral", value: numeral.replaceAll("_", "").replace(/^\d+(?=e)/i, "$&.0") };
  const type = SYMBOLS.get(symbol!);
  if (!type) throw new SyntaxError(`unexpected character ${symbol}`);
  return { type, value: symbol! };
}

const ESCAPES: Record<string, string> = { a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v", "\n": "" };

/** As in Python, a backslash that escapes nothing stays. */
function unescaped(literal: string): string {
  const sequence = /\\(?:(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U[\da-fA-F]{8})|([0-7]{1,3})|([abfnrtv\n\\'"]))/g;
  return literal.replace(sequence, (_, hex, octal, character) => {
    if (character) return ESCAPES[character] ?? character;
    return String.fromCodePoint(hex ? Number.parseInt(hex.slice(1), 16) : Number.parseInt(octal, 8));
  });
}
