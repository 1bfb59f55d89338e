import { parse } from "@huggingface/jinja";
import { type Token, tokenize } from "./jinja-lexer.js";

/** The library's syntax tree. It is not part of its API, so package.json pins the library's version exactly. */
export type Expression =
  | Name
  | Call
  | { type: "StringLiteral" | "IntegerLiteral"; value: string | number }
  | { type: "FloatLiteral"; value: number }
  | { type: "ArrayLiteral" | "TupleLiteral"; value: Expression[] }
  | { type: "ObjectLiteral"; value: Map<Expression, Expression> }
  | { type: "MemberExpression"; object: Expression; property: Expression | Slice; computed: boolean }
  | { type: "FilterExpression"; operand: Expression; filter: Name | Call }
  | { type: "UnaryExpression"; operator: Token; argument: Expression }
  | { type: "BinaryExpression"; operator: Token; left: Expression; right: Expression }
  | { type: "SelectExpression"; lhs: Expression; test: Expression }
  | { type: "Ternary"; condition: Expression; trueExpr: Expression; falseExpr: Expression };

export type Statement =
  | Expression
  | { type: "Break" | "Continue" }
  | { type: "If"; test: Expression; body: Statement[]; alternate: Statement[] }
  | { type: "For"; loopvar: Expression; iterable: Expression; body: Statement[]; defaultBlock: Statement[] }
  | { type: "Set"; assignee: Expression; value: Expression | null; body: Statement[] }
  | { type: "Macro"; name: Name; args: Parameter[]; body: Statement[] }
  | { type: "CallStatement"; call: Call; callerArgs: Parameter[] | null; body: Statement[] }
  | { type: "FilterStatement"; filter: Name | Call; body: Statement[] };

export type Name = { type: "Identifier"; value: string };
export type Call = { type: "CallExpression"; callee: Expression; args: Argument[] };
export type Parameter = Name | Keyword;
export type Argument =
  | Expression
  | Keyword
  | { type: "SpreadExpression"; argument: Expression }
  | { type: "KeywordSpreadExpression"; argument: Expression };
type Keyword = { type: "KeywordArgumentExpression"; key: Name; value: Expression };
type Slice = { type: "SliceExpression"; start?: Expression; stop?: Expression; step?: Expression };

/** Stands in for the item that the library's parser wants after the comma of `(1,)` and inside `()`. */
export const NO_ITEM = "no item";

const OPEN: Token = { type: "OpenParen", value: "(" };
const CLOSE: Token = { type: "CloseParen", value: ")" };
const KEYWORDS = new Set(["and", "or", "not", "in", "is", "if", "elif", "else"]);

/** Parses with the settings of transformers. Throws for bad syntax. */
export function parseTemplate(source: string): Statement[] {
  return parse(withShortTuples(withTestsAsFilters(withoutGenerationTags(tokenize(source))))).body;
}

/** transformers marks the assistant's text for training with `{% generation %}`, a block that changes nothing. */
function withoutGenerationTags(tokens: readonly Token[]): Token[] {
  return tokens.flatMap((token, at) => {
    if (tokens[at - 1]?.type !== "OpenStatement") return token;
    if (isWord(token, "generation")) return [identifier("filter"), identifier("string")];
    return isWord(token, "endgeneration") ? identifier("endfilter") : token;
  });
}

/** The library's tests take no arguments, but its filters do. So `x is not eq 1` becomes the filter `is not eq(1)`. */
function withTestsAsFilters(tokens: readonly Token[]): Token[] {
  const mended: Token[] = [];
  for (let at = 0; at < tokens.length; ) {
    if (!isWord(tokens[at], "is") || tokens[at - 1]?.type === "Dot") {
      mended.push(tokens[at++]!);
      continue;
    }
    const words = tokens.slice(at, at + (isWord(tokens[at + 1], "not") ? 3 : 2));
    mended.push({ type: "Pipe", value: "|" }, identifier(words.map(({ value }) => value).join(" ")));
    at += words.length;
    const end = endOfBareArgument(tokens, at);
    if (end > at) mended.push(OPEN, ...tokens.slice(at, end), CLOSE);
    at = end;
  }
  return mended;
}

/** Where an argument without parentheses ends, such as the `a.b[0]` of `x is eq a.b[0]`. `start` if there is none. */
function endOfBareArgument(tokens: readonly Token[], start: number): number {
  if (!isOperand(tokens[start]) && !/^Open.*Bracket$/.test(tokens[start]?.type ?? "")) return start;
  let [at, depth] = [start, 0];
  do {
    const { type } = tokens[at++]!;
    if (type.startsWith("Open")) depth++;
    else if (type.startsWith("Close")) depth--;
    else if (type === "Dot") at++;
  } while (at < tokens.length && (depth > 0 || /^(Dot|OpenSquareBracket|OpenParen)$/.test(tokens[at]!.type)));
  return at;
}

function withShortTuples(tokens: readonly Token[]): Token[] {
  const opensCall: boolean[] = [];
  return tokens.flatMap((token, at) => {
    const before = tokens[at - 1];
    if (token.type === "OpenParen") opensCall.push(isOperand(before) || !!before?.type.startsWith("Close"));
    if (token.type !== "CloseParen" || opensCall.pop()) return token;
    if (before?.type === "Comma") return [identifier(NO_ITEM), token];
    if (before?.type !== "OpenParen") return token;
    return [identifier(NO_ITEM), { type: "Comma", value: "," }, identifier(NO_ITEM), token];
  });
}

function isOperand(token: Token | undefined): boolean {
  return token?.type === "Identifier" ? !KEYWORDS.has(token.value) : !!token?.type.endsWith("Literal");
}

function isWord(token: Token | undefined, word: string): boolean {
  return token?.type === "Identifier" && token.value === word;
}

function identifier(value: string): Token {
  return { type: "Identifier", value };
}
