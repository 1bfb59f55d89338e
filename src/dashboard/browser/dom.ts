type Child = Node | string | false | null | undefined;
type Attributes = Record<string, string | number | undefined>;

/** Strings become text nodes, so nothing that is passed here is ever parsed as markup. */
export function h(tag: string, attributes: Attributes, ...children: Child[]): HTMLElement {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag: string, attributes: Attributes, ...children: Child[]): SVGElement {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function byId<Type extends HTMLElement = HTMLElement>(id: string): Type {
  return document.getElementById(id) as Type;
}

/** Makes `parent`'s children like these, and keeps the nodes that it can: with them stay focus, selection and scroll. */
export function patch(parent: Element, children: readonly Node[]): void {
  for (const [index, fresh] of children.entries()) {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old instanceof Element && fresh instanceof Element) patchElement(old, fresh);
    else if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  }
  while (parent.childNodes.length > children.length) parent.lastChild!.remove();
}

function patchElement(old: Element, fresh: Element): void {
  // Whether a <details> is open is up to the reader.
  for (const name of old.getAttributeNames())
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patch(old, [...fresh.childNodes]);
}

function fill<Type extends Element>(element: Type, attributes: Attributes, children: readonly Child[]): Type {
  for (const [name, value] of Object.entries(attributes))
    if (value !== undefined) element.setAttribute(name, `${value}`);
  element.append(...children.filter((child): child is Node | string => Boolean(child)));
  return element;
}
