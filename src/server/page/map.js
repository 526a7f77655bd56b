// The map of nodes: one square each, stronger in colour the more of a resource is requested.

import { amount, byId, compare, fill } from "./dom.js";

/** @typedef {import("./nodes.js").Row} Row */
/** @typedef {{row: Row, x: number, y: number}} Square */

const USUAL_HEIGHT = 260;
const NARROWEST_GROUP = 84;
const TITLE = 18;
const GAP = 10;
const LEGEND = "Faint is empty, strong is full, orange is overfull and grey has none. Point at a node or use the arrow keys; click or Enter opens it.";

/** The name of the node that the pointer or the keyboard is on. @type {?string} */
let current = null;

/** @param {Row} row @param {boolean} isDark @returns {string} */
function colour({ requested, allocatable }, isDark) {
  if (requested > allocatable) return "#d9822b";
  if (!allocatable) return isDark ? "#33363b" : "#c4c8cc";
  return isDark ? `hsl(208 65% ${18 + (50 * requested) / allocatable}%)` : `hsl(208 65% ${90 - (62 * requested) / allocatable}%)`;
}

/**
 * Each group is a block under its title. Small groups, such as racks, stand side by side.
 * @param {Row[]} rows @param {number} width
 * @returns {{side: number, height: number, squares: Square[], titles: {text: string, x: number, y: number, width: number}[]}}
 */
function layOut(rows, width) {
  const groups = [...Map.groupBy(rows, (row) => row.group)].sort(([a], [b]) => compare(a, b));
  const side = Math.max(5, Math.min(36, Math.floor(Math.sqrt((width * USUAL_HEIGHT) / (rows.length || 1)))));
  const [squares, titles] = [[], []];
  let [x, y, height] = [0, 0, 0];
  for (const [text, members] of groups) {
    const wanted = text ? Math.max(NARROWEST_GROUP, side * Math.ceil(members.length / 4)) : width;
    const columns = Math.max(1, Math.floor(Math.min(width, wanted) / side));
    if (x > 0 && x + columns * side > width) [x, y] = [0, height + GAP];
    const top = y + (text ? TITLE : 0);
    titles.push({ text, x, y, width: columns * side });
    members.forEach((row, at) => squares.push({ row, x: x + (at % columns) * side, y: top + Math.floor(at / columns) * side }));
    height = Math.max(height, top + Math.ceil(members.length / columns) * side);
    x += columns * side + GAP;
  }
  return { side, height, squares, titles };
}

/** @param {Square[]} squares @param {Square} from @param {string} key @returns {Square | undefined} */
function neighbour(squares, from, key) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step) return squares[squares.indexOf(from) + step];
  const sign = key === "ArrowUp" ? -1 : 1;
  /** @param {Square} square @returns {number} */
  const distance = ({ x, y }) => (sign * (y - from.y) > 0 ? Math.abs(y - from.y) + Math.abs(x - from.x) : Infinity);
  return squares.reduce((best, next) => (distance(next) < distance(best) ? next : best), from);
}

/** @param {Row[]} rows @param {string} resource @returns {void} */
export function showMap(rows, resource) {
  const [canvas, isDark] = [byId("map"), matchMedia("(prefers-color-scheme: dark)").matches];
  const { side, height, squares, titles } = layOut(rows, canvas.clientWidth);
  [canvas.width, canvas.height] = [canvas.clientWidth, height].map((length) => length * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  [pen.font, pen.fillStyle] = ["12px system-ui, sans-serif", getComputedStyle(canvas).color];
  for (const { text, x, y, width } of titles) pen.fillText(text, x, y + TITLE - 5, width);
  /** @param {Square | undefined} square @returns {void} */
  const paint = (square) => {
    if (!square) return;
    const { row, x, y } = square;
    pen.fillStyle = row.name === current ? (isDark ? "#fff" : "#000") : colour(row, isDark);
    pen.fillRect(x, y, side - 1, side - 1);
    pen.fillStyle = colour(row, isDark);
    pen.fillRect(x + 2, y + 2, side - 5, side - 5);
  };
  const pointed = () => squares.find(({ row }) => row.name === current);
  /** @param {Square | undefined} square @returns {void} */
  const pointAt = (square) => {
    const [before, row] = [pointed(), square?.row];
    current = row?.name ?? null;
    [before, square].forEach(paint);
    fill("pointed", row ? `${row.name}: ${amount(resource, row.requested)} of ${amount(resource, row.allocatable)} ${resource}${row.group && `, in ${row.group}`}` : LEGEND);
  };
  const open = () => current && (location.hash = `node=${encodeURIComponent(current)}`);
  squares.forEach(paint);
  pointAt(pointed());

  canvas.onpointermove = canvas.onpointerdown = (/** @type {PointerEvent} */ { offsetX, offsetY }) =>
    pointAt(squares.find(({ x, y }) => offsetX >= x && offsetX < x + side && offsetY >= y && offsetY < y + side));
  canvas.onpointerleave = (/** @type {PointerEvent} */ { pointerType }) => pointerType === "mouse" && pointAt(undefined);
  canvas.onclick = open;
  canvas.onfocus = () => pointAt(pointed() ?? squares[0]);
  canvas.onkeydown = (/** @type {KeyboardEvent} */ event) => {
    const from = pointed() ?? squares[0];
    if (event.key === "Enter") open();
    if (!from || !event.key.startsWith("Arrow")) return;
    event.preventDefault();
    pointAt(neighbour(squares, from, event.key) ?? from);
  };
}
