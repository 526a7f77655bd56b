// The side panel. The address's fragment says what it shows: `namespace/pod`, `node=…`, `search=…` or `cause=…`.

import { byId, compare, counted, figure, fill, keyed, make, podLink, table, viewLink } from "./dom.js";
import { explanation } from "./explanation.js";
import { ask } from "./freshness.js";
import { nodeView } from "./nodes.js";
import { gangTable } from "./overview.js";

/** @typedef {{podCount: number, pods: [string, ?string][], gangs: import("./overview.js").Gang[], nodes: string[]}} Found */
/** @typedef {{title: string, path: string, draw: (answer: any) => HTMLElement[], answer?: any, error?: string}} View */

const MOST_MATCHES = 100;

/** @type {?View} */
let view = null;
/** What had the focus before the panel did. @type {?HTMLElement} */
let opener = null;

/** @param {Found} found @param {number} most @returns {HTMLElement[]} */
function results({ podCount, pods, gangs, nodes }, most) {
  pods.sort(([a, aNode], [b, bNode]) => Number(!!aNode) - Number(!!bNode) || compare(a, b));
  const rows = pods.slice(0, most).map(([pod, node]) => [podLink(pod), node ? viewLink("node", node) : "pending"]);
  const nodeLinks = nodes.sort(compare).slice(0, most).flatMap((node) => [viewLink("node", node), " "]);
  /** @param {number} count @param {number} shown @param {string} noun @param {HTMLElement} list @returns {HTMLElement[]} */
  const part = (count, shown, noun, list) => {
    const rest = count > shown && make("p.quiet", `and ${figure(count - shown)} more; search for more of a name to find them`);
    return count ? [keyed(noun, make("div", make("h3", counted(count, noun)), list, rest))] : [];
  };
  const parts = [
    ...part(gangs.length, most, "gang", gangTable(gangs.slice(0, most))),
    ...part(nodes.length, most, "node", make("p.links", ...nodeLinks)),
    ...part(podCount, rows.length, "pod", table(["Pod", "Node"], rows)),
  ];
  return parts.length ? parts : [make("p", "Nothing matches. berth knows the nodes, the bound pods, and the pods and gangs that wait for it.")];
}

/** @param {string} fragment @returns {?View} */
function viewOf(fragment) {
  const [, kind, encoded] = /** @type {string[]} */ (fragment.match(/^#?(?:(node|search|cause)=)?(.*)$/s));
  let subject = encoded;
  try {
    subject = decodeURIComponent(encoded);
  } catch {
    // It was typed with a bare percent sign, and stands for itself.
  }
  const [query, pod] = [encodeURIComponent(subject), subject.match(/^(?:([^/]+)\/)?([^/]+)$/)];
  if (!subject) return null;
  if (kind === "node") return { title: `Node ${subject}`, path: `nodes/${query}`, draw: nodeView };
  if (kind === "cause") {
    return { title: "Pods with one cause", path: `search?cause=${query}`, draw: (found) => [make("p.cause", subject), ...results(found, Infinity)] };
  }
  if (kind || !pod) return { title: `Search: ${subject}`, path: `search?text=${query}`, draw: (found) => results(found, MOST_MATCHES) };
  return { title: subject, path: `explain/${[pod[1] ?? "default", pod[2]].map(encodeURIComponent).join("/")}`, draw: explanation };
}

/** @returns {void} */
export function drawPanel() {
  if (!view) return;
  const { title, answer, error, draw } = view;
  const heading = make("h2", title, Object.assign(make("a", "Close"), { href: "#" }));
  fill("explanation", heading, ...(error ? [make("p.cause", error)] : answer ? draw(answer) : [make("p.quiet", "Asking…")]));
}

/** Follows the fragment. @param {boolean} movesFocus @returns {void} */
export function openPanel(movesFocus) {
  const [panel, focused] = [byId("explanation"), /** @type {HTMLElement} */ (document.activeElement)];
  const isInside = panel.contains(focused);
  view = viewOf(location.hash);
  if (view && !isInside) opener = focused;
  panel.hidden = !view;
  drawPanel();
  if (view && movesFocus) panel.focus();
  if (!view && (isInside || focused === document.body)) opener?.focus();
}

/** @returns {Promise<void>} */
export async function refreshPanel() {
  const asked = view;
  if (!asked) return;
  await ask(asked.path).then(
    (answer) => Object.assign(asked, { answer, error: undefined }),
    (error) => Object.assign(asked, { error: error.message }),
  );
}

/** Once submitted, a pod's whole name or an only match leads to its explanation. @param {string} text @param {boolean} isSubmitted @returns {Promise<void>} */
export async function search(text, isSubmitted) {
  history.replaceState(null, "", text ? `#search=${encodeURIComponent(text)}` : "#");
  openPanel(false);
  await refreshPanel();
  const { pods = [], gangs = [], nodes = [] } = /** @type {Partial<Found>} */ (view?.answer ?? {});
  const only = pods.find(([name]) => name === text) ?? (pods.length === 1 && !gangs.length && !nodes.length && pods[0]);
  if (isSubmitted && only) location.hash = encodeURI(only[0]);
}
