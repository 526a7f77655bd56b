// The tables of pending pods, queues, gangs and pools.

import { amount, bar, byId, compare, counted, figure, fill, keyed, make, podLink, shortened, span, table, viewLink } from "./dom.js";

/** @typedef {{message: string, count: number, pods: string[], ageSeconds: ?number}} Group */
/** @typedef {{namespace: string, name: string, state: string, quorum: ?number, members: number, placed: number, waitingMember: ?string, message: ?string}} Gang */
/** @typedef {{kind: string, place: string, name: string, unit: string, used: number, total: number}} Pool */
/** @typedef {{resource: string, used: number, share: number, limit: ?number, waiting: number}} QueueResource */
/** @typedef {{name: string, depth: number, problem: ?string, resources: QueueResource[], waitingPods: number, firstWaiting: ?string}} Queue */

const MOST_ROWS = 20;
const MOST_LINKS = 6;
/** What a pool belongs to, by its unit. @type {Record<string, string>} */
const PLACES = { bytes: "Node", devices: "Driver" };
const GANG_ORDER = ["held", "waiting", "incomplete", "scheduled"];

/** @param {Group} group @param {number} nodeCount @returns {HTMLElement | false} */
function lastTried({ message, ageSeconds }, nodeCount) {
  const then = Number(message.match(/\b0\/(\d+) nodes/)?.[1] ?? nodeCount);
  const when = ageSeconds === null ? "From an earlier attempt" : `As of ${span(ageSeconds)} ago`;
  const change = then !== nodeCount ? `, when there were ${counted(then, "node")}; there are ${figure(nodeCount)} now` : "";
  return (ageSeconds !== null || !!change) && make("p.quiet", `${when}${change}.`);
}

/** @param {{pending: Group[], pendingCount: number, profiles: string[], utilization: {nodes: string[]}}} overview @returns {void} */
export function showPending({ pending, pendingCount, profiles, utilization }) {
  /** @param {Group} group */
  const row = (group) => {
    const { message, count, pods } = group;
    const links = pods.sort(compare).slice(0, MOST_LINKS).flatMap((pod) => [podLink(pod), " "]);
    const rest = count > MOST_LINKS && viewLink("cause", message, `and ${figure(count - MOST_LINKS)} more`);
    return [figure(count), keyed(message, make("div", message, lastTried(group, utilization.nodes.length), make("p.links", ...links, rest)))];
  };
  const others = pendingCount - pending.reduce((sum, group) => sum + group.count, 0);
  fill(
    "pending",
    make("p.quiet", `${pendingCount ? "These are only the pods that name" : "No pod waits for"} the scheduler ${profiles.join(" or ")}.`),
    pendingCount > 0 && shortened("pending", pending, MOST_ROWS, (shown) => table(["Pods", "Cause"], shown.map(row), 1)),
    others > 0 && make("p.quiet", `${counted(others, "more pod")} with rarer causes; search to find them`),
  );
}

/** @param {Gang[]} gangs @returns {HTMLElement} */
export function gangTable(gangs) {
  /** @param {Gang} gang */
  const row = ({ namespace, name, state, quorum, members, placed, waitingMember, message }) => {
    const reached = state !== "scheduled" && message?.match(/ reached (\d+) of /)?.[1];
    const progress = quorum === null ? "no valid PodGroup" : `${figure(placed)} bound${placed < quorum ? `; needs ${figure(quorum)} at once` : ""}`;
    return [
      keyed(`${namespace}/${name}`, make("span", waitingMember ? podLink(`${namespace}/${waitingMember}`, `${namespace}/${name}`) : `${namespace}/${name}`)),
      state,
      make("div", progress, reached && make("p.quiet", `At its last attempt there was room for only ${reached}.`)),
      figure(members),
    ];
  };
  return table(["Group", "State", "Progress", "Members"], gangs.map(row));
}

/** @param {Gang[]} gangs @returns {void} */
export function showGangs(gangs) {
  gangs.sort((a, b) => GANG_ORDER.indexOf(a.state) - GANG_ORDER.indexOf(b.state) || compare(a.namespace, b.namespace) || compare(a.name, b.name));
  fill("gangs", gangs.length ? shortened("gangs", gangs, MOST_ROWS, gangTable) : make("p.quiet", "None."));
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
