// Building elements. Strings only ever become text nodes.

/** @typedef {Node | string | null | undefined | false} Child */

/** @param {string} selector A tag, with an optional `.class`. @param {Child[]} children @returns {HTMLElement} */
export function make(selector, ...children) {
  const [tag, className] = selector.split(".");
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter((child) => !!child));
  return element;
}

/** Names an element, so that it is known again when it has moved. @param {string} key @param {HTMLElement} element @returns {HTMLElement} */
export function keyed(key, element) {
  element.dataset.key = key;
  return element;
}

/** @param {Node[]} nodes @returns {Map<string, Node>} */
function byKey(nodes) {
  /** @type {Map<string, number>} */
  const seen = new Map();
  return new Map(
    nodes.map((node) => {
      const name = `${node.nodeName} ${/** @type {HTMLElement} */ (node).dataset?.key ?? ""}`;
      seen.set(name, (seen.get(name) ?? 0) + 1);
      return [`${seen.get(name)} ${name}`, node];
    }),
  );
}

/** @param {any} old @param {any} fresh @returns {Node} */
function updated(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  old.onclick = fresh.onclick;
  update(old, [...fresh.childNodes]);
  return old;
}

/** Changes only what differs, so that the reader keeps their focus and their selection. @param {Element} parent @param {Node[]} children @returns {void} */
function update(parent, children) {
  const [old, fresh] = [byKey([...parent.childNodes]), byKey(children)];
  for (const [key, node] of old) if (!fresh.has(key)) parent.removeChild(node);
  let next = parent.firstChild;
  for (const [key, child] of fresh) {
    const node = old.has(key) ? updated(old.get(key), child) : child;
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {string} id @param {Child[]} children @returns {void} */
export function fill(id, ...children) {
  const focused = /** @type {HTMLElement} */ (document.activeElement);
  update(byId(id), [...make("div", ...children).childNodes]);
  // An element that has moved has lost the focus.
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/** @param {string} id @returns {any} */
export const byId = (id) => document.getElementById(id);

/** @param {string} fragment @param {string} text @returns {HTMLElement} */
const link = (fragment, text) => keyed(fragment, Object.assign(make("a", text), { href: `#${fragment}` }));

/** @param {string} pod As `namespace/name`. @param {string} text @returns {HTMLElement} */
export const podLink = (pod, text = pod) => link(encodeURI(pod), text);

/** @param {"node" | "cause"} view @param {string} subject @param {string} text @returns {HTMLElement} */
export const viewLink = (view, subject, text = subject) => link(`${view}=${encodeURIComponent(subject)}`, text);

/** @param {string} text @param {() => void} onclick @returns {HTMLElement} */
export const button = (text, onclick) => Object.assign(make("button", text), { onclick });

/** A row's key is the text of its cell in `keyColumn`. @param {Child[]} heads @param {Child[][]} rows @param {number} keyColumn @returns {HTMLElement} */
export function table(heads, rows, keyColumn = 0) {
  /** @param {any} cell @returns {string} */
  const keyOf = (cell) => cell?.dataset?.key ?? cell?.textContent ?? cell;
  const cells = rows.map((row) => keyed(keyOf(row[keyColumn]), make("tr", ...row.map((cell) => make("td", cell)))));
  const titles = heads.map((head) => (head instanceof HTMLTableCellElement ? head : make("th", head)));
  return make("div.table", make("table", make("tr", ...titles), ...cells));
}

const MOST_SHOWN = 500;
/** The lists that the reader has opened. @type {Set<string>} */
const opened = new Set();

/**
 * The first few, and a button for more.
 * @template T
 * @param {string} key @param {T[]} items @param {number} most @param {(shown: T[]) => HTMLElement} draw
 * @returns {HTMLElement}
 */
export function shortened(key, items, most, draw) {
  const limit = opened.has(key) ? MOST_SHOWN : most;
  const toggle = () => {
    if (!opened.delete(key)) opened.add(key);
    dispatchEvent(new Event("redraw"));
  };
  const note = opened.has(key) && items.length > limit && make("p.quiet", `and ${figure(items.length - limit)} more; search to find them`);
  const more = items.length > most && button(opened.has(key) ? "Show fewer" : `Show more (${figure(items.length - most)})`, toggle);
  return keyed(key, make("div", draw(items.slice(0, limit)), note, more));
}

/** @param {number} value @param {number} max @param {string} text @returns {HTMLElement} */
export const bar = (value, max, text) => make("span", Object.assign(make("meter"), { max: max || 1, value }), text);

/** @param {number} number @returns {string} */
export const figure = (number) => number.toLocaleString("en", { maximumFractionDigits: 2 });

/** @param {number} count @param {string} noun @returns {string} */
export const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} seconds @returns {string} */
export const span = (seconds) => (seconds < 120 ? `${Math.floor(seconds)} s` : seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`);

/** Orders `node-2` before `node-10`. */
export const { compare } = new Intl.Collator("en", { numeric: true });

/** @param {string} unit A resource, `bytes`, or anything that is counted. @param {number} value @returns {string} */
export function amount(unit, value) {
  if (unit === "cpu") return figure(value / 1000);
  if (!/^(bytes|memory|ephemeral-storage|hugepages-.*)$/.test(unit) || value < 1024) return figure(value);
  const power = Math.min(Math.floor(Math.log2(value) / 10), 6);
  return `${figure(value / 1024 ** power)}${" KMGTPE"[power]}i`;
}
