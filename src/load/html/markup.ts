/** HTML that is safe to put in a page as it is. Only `html` makes it, so outside text always stays text. */
class Markup {
  constructor(readonly source: string) {}
}

export type { Markup };
export type Content = Markup | string | number | false | readonly Content[];

/** A template tag that escapes whatever is put in it, unless that is Markup. */
export function html(strings: TemplateStringsArray, ...values: Content[]): Markup {
  return new Markup(String.raw({ raw: strings }, ...values.map(sourceOf)));
}

function sourceOf(content: Content): string {
  if (content instanceof Markup) return content.source;
  if (content === false) return "";
  if (typeof content === "object") return content.map(sourceOf).join("");
  return String(content).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}
