// Views describe the page, and `patch` changes only what differs, so focus, drafts and frames survive.
// A string is always text. The one way to markup is the `markdown` property.

/** @typedef {{tag: string, props: Record<string, any>, children: Item[]}} Description */
/** @typedef {Description | string} Item */
/** @typedef {Item | number | false | null | undefined | Children} Child */
/** @typedef {{length: number, [index: number]: Child}} Children */

const SVG = new Set(["svg", "path"]);
const policy = window.trustedTypes?.createPolicy("markdown", { createHTML: (html) => html });
/** @type {WeakMap<Node, Description>} */
const drawn = new WeakMap();

/**
 * Beside attributes and `on…` handlers, `props` may have a `key` that follows an element through a list,
 * `style` as an object, `markdown` as the server rendered it, or `mount` to fill the element by hand.
 * @param {string} selector a tag and its classes, such as `p.note`
 * @param {Record<string, any> | null} [props]
 * @param {Child[]} children
 * @returns {Description}
 */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const shown = /** @type {unknown[]} */ (children).flat(9).filter((child) => child || child === 0);
  return {
    tag,
    props: { ...props, class: [...classes, props?.class].filter(Boolean).join(" ") || null },
    children: shown.map((child) => (typeof child === "object" ? /** @type {Description} */ (child) : String(child))),
  };
}

/** @param {Item} item */
const kindOf = (item) => (typeof item === "string" ? "" : `${item.tag} ${item.props.key ?? item.props.class}`);

/** @param {Element} parent @param {Item[]} items */
export function patch(parent, items) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of [...parent.childNodes].reverse()) {
    const kind = kindOf(drawn.get(node) ?? "");
    spare.get(kind)?.push(node) ?? spare.set(kind, [node]);
  }
  const nodes = items.map((item) => update(spare.get(kindOf(item))?.pop() ?? create(item), item));
  // Removed first, so that what stays need not move: a move would reload a frame and drop the focus.
  spare.forEach((unused) => unused.forEach((node) => node.remove()));
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Item} item @returns {ChildNode} */
function create(item) {
  if (typeof item === "string") return document.createTextNode(item);
  return SVG.has(item.tag) ? document.createElementNS("http://www.w3.org/2000/svg", item.tag) : document.createElement(item.tag);
}

/** @param {ChildNode} node @param {Item} item */
function update(node, item) {
  if (typeof item === "string") {
    if (node.nodeValue !== item) node.nodeValue = item;
    return node;
  }
  const element = /** @type {HTMLElement} */ (node);
  const before = drawn.get(node);
  if (before === item) return node;
  drawn.set(node, item);
  for (const name in { ...before?.props, ...item.props }) {
    if (before?.props[name] !== item.props[name]) set(element, name, item.props[name]);
  }
  if (item.props.mount && !before) item.props.mount(element);
  if (!item.props.mount && item.props.markdown === undefined) patch(element, item.children);
  return node;
}

/** @param {HTMLElement} element @param {string} name @param {any} value */
function set(element, name, value) {
  if (name === "key" || name === "mount") return;
  if (name.startsWith("on")) Object.assign(element, { [name]: value });
  else if (name === "style") Object.assign(element.style, value);
  else if (name === "markdown") {
    element.innerHTML = policy?.createHTML(value) ?? value;
    for (const link of element.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noreferrer", title: link.href });
  } else if (value === false || value === null || value === undefined) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}
