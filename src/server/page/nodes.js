// The nodes: their map, their sortable list, and the view of one.

import { amount, bar, button, byId, compare, counted, fill, keyed, make, podLink, shortened, table, viewLink } from "./dom.js";
import { showMap } from "./map.js";

/** @typedef {{resource: string, allocatable: number[], requested: number[]}} Usage */
/** @typedef {{key: string, values: ?string[]}} Grouping */
/** @typedef {{name: string, isPending: boolean, requests: Record<string, number>}} PodOnNode */
/** @typedef {{name: string, group: string, requested: number, allocatable: number}} Row */

const MOST_ROWS = 10;
const UNGROUPED = "no grouping";

/** Each column's order when it is first chosen. @type {Record<string, (a: Row, b: Row) => number>} */
const ORDERS = {
  Node: () => 0,
  Place: (a, b) => compare(a.group, b.group),
  Requested: (a, b) => b.requested / (b.allocatable || 1) - a.requested / (a.allocatable || 1),
  Free: (a, b) => b.allocatable - b.requested - (a.allocatable - a.requested),
};
let sort = { column: "Requested", sign: 1 };

/** The reader's choice stays for as long as it is offered. @param {string} id @param {string[]} choices @returns {string} */
function menu(id, choices) {
  const select = byId(id);
  select.onchange = () => (select.dataset.chosen = select.value);
  fill(id, ...choices.map((choice) => keyed(choice, make("option", choice))));
  const value = choices.includes(select.dataset.chosen) ? select.dataset.chosen : choices[0];
  if (select.value !== value) select.value = value;
  return value;
}

/** @param {string} column @returns {HTMLElement} */
function sortingHead(column) {
  const choose = () => {
    sort = { column, sign: sort.column === column ? -sort.sign : 1 };
    dispatchEvent(new Event("redraw"));
  };
  const head = keyed(column, make("th", button(column, choose)));
  if (sort.column === column) head.ariaSort = sort.sign > 0 === ["Node", "Place"].includes(column) ? "ascending" : "descending";
  return head;
}

/** @param {{nodes: string[], resources: Usage[]}} utilization @param {Grouping[]} groupings @returns {void} */
export function showNodes({ nodes, resources }, groupings) {
  const resource = menu("resource", resources.map((it) => it.resource));
  const key = menu("grouping", [...groupings.map((it) => it.key), UNGROUPED]);
  byId("grouping").hidden = !groupings.length;
  const { allocatable, requested } = /** @type {Usage} */ (resources.find((it) => it.resource === resource));
  const places = groupings.find((it) => it.key === key)?.values;
  const [used, all] = [requested, allocatable].map((amounts) => amounts.reduce((sum, value) => sum + value, 0));
  fill("totals", `${amount(resource, used)} of ${amount(resource, all)} requested (${Math.round((100 * used) / (all || 1))}%)`);

  const rows = nodes.map((name, at) => ({ name, group: places ? (places[at] ?? "no label") : "", requested: requested[at], allocatable: allocatable[at] }));
  rows.sort((a, b) => compare(a.name, b.name));
  showMap(rows, resource);
  const sorted = rows.toSorted((a, b) => sort.sign * ORDERS[sort.column](a, b));
  if (sort.column === "Node" && sort.sign < 0) sorted.reverse();
  /** @param {Row} row */
  const cells = ({ name, group, requested, allocatable }) => [
    viewLink("node", name),
    ...(places ? [group] : []),
    bar(requested, allocatable, `${amount(resource, requested)} of ${amount(resource, allocatable)}`),
    amount(resource, Math.max(0, allocatable - requested)),
  ];
  const columns = Object.keys(ORDERS).filter((column) => places || column !== "Place");
  fill("nodes", shortened("nodes", sorted, MOST_ROWS, (shown) => table(columns.map(sortingHead), shown.map(cells))));
}

/** @param {{isCordoned: boolean, taints: string[], labels: Record<string, string>, resources: Usage[], pods: PodOnNode[]}} node @returns {HTMLElement[]} */
export function nodeView({ isCordoned, taints, labels, resources, pods }) {
  const usage = resources.filter((it) => it.allocatable[0] || it.requested[0]).map(({ resource, allocatable: [all], requested: [used] }) => [resource, bar(used, all, `${amount(resource, used)} of ${amount(resource, all)}`)]);
  const columns = resources.map((it) => it.resource).filter((resource) => pods.some((pod) => pod.requests[resource]));
  /** @param {PodOnNode} pod @returns {number} */
  const share = (pod) => Math.max(0, ...resources.map(({ resource, allocatable: [all] }) => (pod.requests[resource] ?? 0) / (all || 1)));
  /** @param {PodOnNode} pod */
  const row = ({ name, isPending, requests }) => [
    keyed(name, make("span", podLink(name), isPending && " (pending; room is kept for it)")),
    ...columns.map((resource) => amount(resource, requests[resource] ?? 0)),
  ];
  pods.sort((a, b) => share(b) - share(a) || compare(a.name, b.name));
  return [
    ...[...(isCordoned ? ["It is cordoned."] : []), ...taints.map((taint) => `It has the taint ${taint}.`)].map((text) => make("p.cause", text)),
    table(["Resource", "Requested"], usage),
    make("h3", pods.length ? `${counted(pods.length, "pod")}, the largest first` : "No pods"),
    ...(pods.length ? [table(["Pod", ...columns], pods.map(row))] : []),
    make("h3", "Labels"),
    make("ul.quiet", ...Object.entries(labels).map(([key, value]) => make("li", `${key}=${value}`))),
  ];
}
