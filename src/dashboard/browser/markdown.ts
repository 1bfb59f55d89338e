import { decodeHTMLStrict } from "entities/decode";
import { Lexer, type MarkedToken, type Token, type Tokens } from "marked";
import { h } from "./dom.js";

type Piece = HTMLElement | string;

const SAFE_LINK = /^(https?:\/\/|mailto:)/i;
/** The chat's own heading is an h2. */
const HEADING_TAG = "h3";

/**
 * Builds elements from marked's tokens, so that no HTML is ever parsed. HTML in the text stays text, and an image
 * becomes a link, since loading it would tell its host what the model wrote.
 */
export function markdown(text: string): Piece[] {
  try {
    return pieces(Lexer.lex(text, { gfm: true }));
  } catch {
    // Thousands of nested quotes or lists overflow the stack.
    return [h("p", {}, text)];
  }
}

function pieces(tokens: readonly Token[]): Piece[] {
  return tokens.flatMap((token) => pieceOf(token as MarkedToken));
}

function pieceOf(token: MarkedToken): Piece | Piece[] {
  switch (token.type) {
    case "text":
      return token.tokens ? pieces(token.tokens) : decodeHTMLStrict(token.text);
    case "escape":
      return token.text;
    case "html":
      return token.block ? h("p", {}, token.text.trimEnd()) : token.text;
    case "paragraph":
      return h("p", {}, ...pieces(token.tokens));
    case "heading":
      return h(HEADING_TAG, { class: `level-${token.depth}` }, ...pieces(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return h(token.type, {}, ...pieces(token.tokens));
    case "br":
    case "hr":
      return h(token.type, {});
    case "codespan":
      return h("code", {}, token.text);
    case "code":
      return h("pre", { tabindex: 0 }, h("code", {}, token.text));
    case "list":
      return h(token.ordered ? "ol" : "ul", { start: token.ordered ? token.start : undefined }, ...pieces(token.items));
    case "list_item":
      return h("li", {}, ...pieces(token.tokens));
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table":
      return table(token);
    case "link":
      return link(token.href, pieces(token.tokens));
    case "image":
      return link(token.href, [`[picture: ${token.text || token.href}]`]);
    case "space":
    case "def":
      return [];
  }
}

/** A relative link would point into the gateway, so it too is only its text. */
function link(target: string, label: Piece[]): Piece | Piece[] {
  const href = target.replaceAll("&amp;", "&");
  if (!SAFE_LINK.test(href)) return label;
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, ...label);
}

function table({ header, rows }: Tokens.Table): HTMLElement {
  const row = (cells: Tokens.TableCell[]): HTMLElement =>
    h(
      "tr",
      {},
      ...cells.map((cell) => h(cell.header ? "th" : "td", { class: cell.align ?? undefined }, ...pieces(cell.tokens))),
    );
  const whole = h("table", {}, h("thead", {}, row(header)), h("tbody", {}, ...rows.map(row)));
  return h("div", { class: "wide", tabindex: 0 }, whole);
}
