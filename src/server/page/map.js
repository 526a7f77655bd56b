// The map of nodes: one square each, darker the more of a resource is requested.

import { amount, byId, fill, make } from "./dom.js";

/** @typedef {{resource: string, allocatable: number[], requested: number[]}} Usage */

const TALLEST = 260;
const LEGEND = "Pale is empty, dark is full, orange is overfull and grey has none. Point at a node for its figures.";

/** @param {number} requested @param {number} allocatable @returns {string} */
function colour(requested, allocatable) {
  if (requested > allocatable) return "#d9822b";
  return allocatable ? `hsl(208 65% ${90 - (62 * requested) / allocatable}%)` : "#c4c8cc";
}

/** @param {{nodes: string[], resources: Usage[]}} utilization @returns {void} */
export function showMap(utilization) {
  const { nodes, resources } = utilization;
  const [select, canvas] = [byId("resource"), byId("map")];
  const { resource, allocatable, requested } = resources.find((it) => it.resource === select.value) ?? resources[0];
  if (select.length !== resources.length) fill("resource", ...resources.map((it) => make("option", it.resource)));
  select.value = resource;
  select.onchange = () => showMap(utilization);

  const [used, all] = [requested, allocatable].map((amounts) => amounts.reduce((sum, value) => sum + value, 0));
  fill("totals", `${amount(resource, used)} of ${amount(resource, all)} requested (${Math.round((100 * used) / (all || 1))}%)`);

  const order = nodes.map((_, index) => index).sort((a, b) => (nodes[a] < nodes[b] ? -1 : 1));
  const width = canvas.clientWidth;
  const side = Math.max(3, Math.min(36, Math.floor(Math.sqrt((width * TALLEST) / (nodes.length || 1)))));
  const columns = Math.max(1, Math.floor(width / side));
  [canvas.width, canvas.height] = [width, Math.ceil(nodes.length / columns) * side].map((length) => length * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  order.forEach((node, position) => {
    pen.fillStyle = colour(requested[node], allocatable[node]);
    pen.fillRect((position % columns) * side, Math.floor(position / columns) * side, side - 1, side - 1);
  });

  canvas.onpointermove = (/** @type {PointerEvent} */ { offsetX, offsetY }) => {
    const column = Math.floor(offsetX / side);
    const node = column < columns ? order[Math.floor(offsetY / side) * columns + column] : undefined;
    const figures = node !== undefined && `${nodes[node]}: ${amount(resource, requested[node])} of ${amount(resource, allocatable[node])}`;
    fill("pointed", figures || LEGEND);
  };
  canvas.onpointerleave = () => fill("pointed", LEGEND);
  if (!byId("pointed").textContent) fill("pointed", LEGEND);
}
