// The tables of pending pods, queues, gangs and pools.

import { amount, bar, byId, counted, figure, fill, make, podLink, table } from "./dom.js";

/** @typedef {{message: string, count: number, pods: string[]}} Group */
/** @typedef {{namespace: string, name: string, state: string, quorum: ?number, members: number, placed: number, waitingMember: ?string}} Gang */
/** @typedef {{kind: string, place: string, name: string, unit: string, used: number, total: number}} Pool */
/** @typedef {{resource: string, used: number, share: number, limit: ?number, waiting: number}} QueueResource */
/** @typedef {{name: string, depth: number, problem: ?string, resources: QueueResource[], waitingPods: number, firstWaiting: ?string}} Queue */

const MOST_ROWS = 20;
const MOST_LINKS = 6;
/** What a pool belongs to, by its unit. @type {Record<string, string>} */
const PLACES = { bytes: "Node", devices: "Driver" };
const GANG_ORDER = ["held", "waiting", "incomplete", "scheduled"];

/** The lists that the reader has opened, which stay open across refreshes. @type {Set<string>} */
const opened = new Set();

/**
 * @template T
 * @param {string} key @param {T[]} items @param {number} most @param {(shown: T[]) => HTMLElement} draw
 * @returns {HTMLElement}
 */
function shortened(key, items, most, draw) {
  const limit = opened.has(key) ? 500 : most;
  const list = make("div", draw(items.slice(0, limit)));
  if (items.length > limit && opened.has(key)) list.append(make("p.quiet", `and ${figure(items.length - limit)} more`));
  if (items.length > limit && !opened.has(key)) {
    const onclick = () => opened.add(key) && list.replaceWith(shortened(key, items, most, draw));
    list.append(Object.assign(make("button", "Show more"), { onclick }));
  }
  return list;
}

/** @param {Group[]} groups @param {number} count @returns {void} */
export function showPending(groups, count) {
  /** @param {Group} group */
  const row = ({ message, count, pods }) => {
    const links = shortened(message, pods.sort(), MOST_LINKS, (shown) => make("p.links", ...shown.flatMap((pod) => [podLink(pod), " "])));
    return [figure(count), make("div", message, links)];
  };
  const others = count - groups.reduce((sum, group) => sum + group.count, 0);
  const list = count ? shortened("pending", groups, MOST_ROWS, (shown) => table(["Pods", "Cause"], shown.map(row))) : make("p.quiet", "None.");
  fill("pending", list, others > 0 && make("p.quiet", `${counted(others, "more pod")} with rarer causes`));
}

/** @param {Gang[]} gangs @returns {void} */
export function showGangs(gangs) {
  /** @param {Gang} gang */
  const row = ({ namespace, name, state, quorum, members, placed, waitingMember }) => [
    waitingMember ? podLink(`${namespace}/${waitingMember}`, `${namespace}/${name}`) : `${namespace}/${name}`,
    state,
    quorum === null ? "no valid PodGroup" : bar(placed, quorum, `${figure(placed)} of ${figure(quorum)}`),
    figure(members),
  ];
  gangs.sort((a, b) => GANG_ORDER.indexOf(a.state) - GANG_ORDER.indexOf(b.state) || a.namespace.localeCompare(b.namespace) || a.name.localeCompare(b.name));
  const heads = ["Group", "State", "Placed, of its quorum", "Members"];
  fill("gangs", gangs.length ? shortened("gangs", gangs, MOST_ROWS, (shown) => table(heads, shown.map(row))) : make("p.quiet", "None."));
}

/** @param {Pool[]} pools @returns {void} */
export function showPools(pools) {
  /** @param {Pool} pool */
  const row = ({ place, name, unit, used, total }) => [place, name, bar(used, total, `${amount(unit, used)} of ${amount(unit, total)}`)];
  pools.sort((a, b) => b.used / (b.total || 1) - a.used / (a.total || 1) || (a.place + a.name < b.place + b.name ? -1 : 1));
  const kinds = [...new Set(pools.map((pool) => pool.kind))].sort().map((kind) => {
    const own = pools.filter((pool) => pool.kind === kind);
    const heads = [PLACES[own[0].unit] ?? "Subnet", kind, "Used"];
    return shortened(kind, own, MOST_ROWS / 2, (shown) => table(heads, shown.map(row)));
  });
  fill("pools", ...kinds, !pools.length && make("p.quiet", "None."));
}

/** @param {Queue[]} queues @returns {void} */
export function showQueues(queues) {
  /** @param {QueueResource} resource */
  const line = ({ resource, used, share, limit, waiting }) => {
    const more = [limit !== null && `limit ${amount(resource, limit)}`, waiting > 0 && `${amount(resource, waiting)} waiting`];
    return make("div", bar(used, share, [`${amount(resource, used)} of ${amount(resource, share)} ${resource}`, ...more].filter(Boolean).join(", ")));
  };
  /** @param {Queue} queue */
  const row = ({ name, depth, problem, resources, waitingPods, firstWaiting }) => [
    "\u2003".repeat(depth) + name,
    make("div", problem ?? "", ...resources.map(line)),
    firstWaiting ? podLink(firstWaiting, figure(waitingPods)) : figure(waitingPods),
  ];
  byId("queues").parentElement.hidden = !queues.length;
  fill("queues", shortened("queues", queues, MOST_ROWS, (shown) => table(["Queue", "Used, of its share", "Waiting pods"], shown.map(row))));
}
