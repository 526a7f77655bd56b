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

/** @param {string} id @param {Child[]} children @returns {void} */
export function fill(id, ...children) {
  byId(id).replaceChildren(...children.filter((child) => !!child));
}

/** @param {string} id @returns {any} */
export const byId = (id) => document.getElementById(id);

/** @param {string} pod As `namespace/name`. @param {string} text @returns {HTMLElement} */
export const podLink = (pod, text = pod) => Object.assign(make("a", text), { href: `#${encodeURI(pod)}` });

/** @param {string[]} heads @param {Child[][]} rows @returns {HTMLElement} */
export function table(heads, rows) {
  const cells = rows.map((row) => make("tr", ...row.map((cell) => make("td", cell))));
  return make("table", make("tr", ...heads.map((head) => make("th", head))), ...cells);
}

/** @param {number} value @param {number} max @param {string} text @returns {HTMLElement} */
export const bar = (value, max, text) => make("span", Object.assign(make("meter"), { max: max || 1, value }), text);

/** @param {number} number @returns {string} */
export const figure = (number) => number.toLocaleString("en", { maximumFractionDigits: 2 });

/** @param {number} count @param {string} noun @returns {string} */
export const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string} unit A resource, `bytes`, or anything that is counted. @param {number} value @returns {string} */
export function amount(unit, value) {
  if (unit === "cpu") return figure(value / 1000);
  if (!/^(bytes|memory|ephemeral-storage|hugepages-.*)$/.test(unit) || value < 1024) return figure(value);
  const power = Math.min(Math.floor(Math.log2(value) / 10), 6);
  return `${figure(value / 1024 ** power)}${" KMGTPE"[power]}i`;
}
