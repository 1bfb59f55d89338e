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

/** A screen reader speaks a live region each time that it is written. */
export function setText(id: string, text: string): void {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/** Gives a way to ask for `draw`, which then runs at most once a frame, and takes at most a quarter of the time. */
export function paced(draw: () => void): () => void {
  let isDue = false;
  let restUntil = 0;
  const run = (): void => {
    isDue = false;
    const startedAt = performance.now();
    draw();
    restUntil = startedAt + 4 * (performance.now() - startedAt);
  };
  return () => {
    if (!isDue) setTimeout(() => requestAnimationFrame(run), restUntil - performance.now());
    isDue = true;
  };
}

/** Whether the reader has selected any of it. */
export function isSelected(node: Node): boolean {
  const selection = getSelection();
  return selection?.isCollapsed === false && selection.containsNode(node, true);
}

/**
 * Makes `parent`'s children like these, and keeps the nodes that it can: with them stay focus, selection and scroll.
 * An element with a `data-key` only ever stands for that key. Others are paired in order.
 */
export function patch(parent: Element, children: readonly Node[]): void {
  const spare = Map.groupBy(parent.childNodes, kindOf);
  const nodes = children.map((fresh) => {
    const old = spare.get(kindOf(fresh))?.shift();
    if (old instanceof Element) patchElement(old, fresh as Element);
    else if (old instanceof Text) patchText(old, (fresh as Text).data);
    return old ?? fresh;
  });
  for (const unused of spare.values()) for (const node of unused) node.remove();
  for (const [index, node] of nodes.entries()) {
    const inPlace = (): boolean => parent.childNodes[index] === node;
    if (inPlace()) continue;
    // Moving a node ends its selection, so those in its way move instead.
    if (node.parentNode === parent && isSelected(node)) while (!inPlace()) parent.append(parent.childNodes[index]!);
    else parent.insertBefore(node, parent.childNodes[index] ?? null);
  }
}

function kindOf(node: Node): string {
  return `${node.nodeName} ${node instanceof HTMLElement ? (node.dataset.key ?? "") : ""}`;
}

function patchText(old: Text, data: string): void {
  if (!data.startsWith(old.data)) old.data = data;
  else if (data.length > old.length) old.appendData(data.slice(old.length));
}

function patchElement(old: Element, fresh: Element): void {
  // Whether a <details> is open is up to the reader.
  for (const name of old.getAttributeNames())
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes)
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  patch(old, [...fresh.childNodes]);
}

function fill<Type extends Element>(element: Type, attributes: Attributes, children: readonly Child[]): Type {
  for (const [name, value] of Object.entries(attributes))
    if (value !== undefined) element.setAttribute(name, `${value}`);
  element.append(...children.filter((child): child is Node | string => Boolean(child)));
  return element;
}
