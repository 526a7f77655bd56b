// Asking berth, and saying how old its answers are.

import { byId, counted, fill, make, span } from "./dom.js";

const LONGEST_WAIT_MS = 6000;

/** When an overview last came from a berth that could reach the API server. @type {?number} */
let freshAt = null;
/** Why the page may be out of date. @type {?string} */
let trouble = null;
let role = "Loading…";
let counts = "";

/** @param {string} path @returns {Promise<any>} */
export async function ask(path) {
  const reply = await fetch(path, { signal: AbortSignal.timeout(LONGEST_WAIT_MS) }).catch(() => {
    throw new Error("berth does not answer");
  });
  if (!reply.ok) throw new Error((await reply.text()).trim() || `status ${reply.status}`);
  return reply.json();
}

/** @returns {void} */
export function showAge() {
  const age = freshAt === null ? null : span((Date.now() - freshAt) / 1000);
  fill("status", trouble ? `Out of date${counts}` : role + counts);
  fill("age", age !== null && `Updated ${age} ago`);
  byId("stale").hidden = !trouble;
  fill("stale", trouble && make("b", "This page may be out of date: "), trouble && `${trouble}.`);
}

/** @param {{isLeader: boolean, trouble: ?string, profiles: string[], pendingCount: number, utilization: {nodes: string[]}}} overview @returns {void} */
export function noteOverview(overview) {
  trouble = overview.trouble;
  if (!trouble) freshAt = Date.now();
  role = overview.isLeader ? "Leader" : "Standby";
  counts = ` · ${counted(overview.utilization.nodes.length, "node")} · ${counted(overview.pendingCount, "pending pod")} for ${overview.profiles.join(" and ")}`;
  showAge();
}

/** @param {Error} error @returns {void} */
export function noteFailure(error) {
  trouble = error.message;
  showAge();
}
