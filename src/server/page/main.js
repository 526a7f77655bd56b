// Fetches the answers and keeps the page up to date. The address's fragment names the pod to explain.

import { byId, counted, fill, make } from "./dom.js";
import { explanation } from "./explanation.js";
import { showMap } from "./map.js";
import { showGangs, showPending, showPools, showQueues } from "./overview.js";

const REFRESH_MS = 5000;
let lastOverview = "";

/** @param {string} path @returns {Promise<string>} */
async function ask(path) {
  const reply = await fetch(path);
  const body = await reply.text();
  if (!reply.ok) throw new Error(body.trim() || `status ${reply.status}`);
  return body;
}

/** @param {string} json @returns {void} */
function showOverview(json) {
  const { isLeader, pendingCount, pending, gangs, queues, utilization, pools } = JSON.parse(json);
  fill("status", `${isLeader ? "Leader" : "Standby"} · ${counted(utilization.nodes.length, "node")} · ${counted(pendingCount, "pending pod")}`);
  showMap(utilization);
  // Redrawing would take away the reader's selection and focus.
  if (json === lastOverview) return;
  lastOverview = json;
  showPending(pending, pendingCount);
  showGangs(gangs);
  showQueues(queues);
  showPools(pools);
}

/** @returns {Promise<void>} */
async function refresh() {
  if (!document.hidden) {
    await ask("overview")
      .then(showOverview)
      .catch((error) => fill("status", make("span.trouble", `Cannot refresh: ${error.message}`)));
  }
  setTimeout(refresh, REFRESH_MS);
}

/** @param {string} fragment @returns {string} */
function podIn(fragment) {
  try {
    return decodeURI(fragment.slice(1));
  } catch {
    return fragment.slice(1);
  }
}

/** @returns {Promise<void>} */
async function explain() {
  const [fragment, panel] = [location.hash, byId("explanation")];
  const pod = podIn(fragment);
  panel.hidden = !pod;
  if (lastOverview) showOverview(lastOverview);
  if (!pod) return;
  const heading = make("h2", pod, Object.assign(make("a", "Close"), { href: "#" }));
  fill("explanation", heading, make("p.quiet", "Asking…"));
  panel.focus();
  const slash = pod.indexOf("/");
  const path = [slash < 0 ? "default" : pod.slice(0, slash), pod.slice(slash + 1)].map(encodeURIComponent).join("/");
  const parts = await ask(`explain/${path}`).then(
    (json) => explanation(JSON.parse(json)),
    (error) => [make("p.cause", error.message)],
  );
  if (location.hash === fragment) fill("explanation", heading, ...parts);
}

byId("search").onsubmit = (/** @type {Event} */ event) => {
  event.preventDefault();
  const fragment = `#${encodeURI(byId("pod").value.trim())}`;
  if (location.hash === fragment) explain();
  location.hash = fragment;
};
addEventListener("hashchange", explain);
addEventListener("resize", () => lastOverview && showOverview(lastOverview));
explain();
refresh();
