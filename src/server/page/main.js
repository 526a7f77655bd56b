// Keeps the page up to date.

import { byId } from "./dom.js";
import { ask, noteFailure, noteOverview, showAge } from "./freshness.js";
import { showNodes } from "./nodes.js";
import { showGangs, showPending, showPools, showQueues } from "./overview.js";
import { drawPanel, openPanel, refreshPanel, search } from "./panel.js";

const REFRESH_MS = 5000;
const AFTER_TYPING_MS = 250;

/** @type {any} */
let overview = null;
let typing = 0;

/** @returns {void} */
function draw() {
  drawPanel();
  if (!overview) return;
  showPending(overview);
  showGangs(overview.gangs);
  showQueues(overview.queues);
  showPools(overview.pools);
  showNodes(overview.utilization, overview.groupings);
}

/** @returns {Promise<void>} */
async function refresh() {
  if (document.hidden) return;
  const panel = refreshPanel();
  await ask("overview").then((answer) => noteOverview((overview = answer)), noteFailure);
  await panel;
  draw();
}

/** @returns {Promise<void>} */
async function keepRefreshing() {
  await refresh().catch(noteFailure);
  setTimeout(keepRefreshing, REFRESH_MS);
}

byId("search").onsubmit = (/** @type {Event} */ event) => {
  event.preventDefault();
  clearTimeout(typing);
  search(byId("pod").value.trim(), true).then(draw);
};
byId("pod").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => search(byId("pod").value.trim(), false).then(draw), AFTER_TYPING_MS);
};
addEventListener("keydown", ({ key }) => key === "Escape" && location.hash && (location.hash = ""));
addEventListener("hashchange", () => {
  openPanel(true);
  draw();
  refreshPanel().then(draw);
});
for (const event of ["redraw", "resize", "change"]) addEventListener(event, draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
document.addEventListener("visibilitychange", refresh);
setInterval(showAge, 1000);
openPanel(true);
keepRefreshing();
