// One pod's explanation.

import { counted, figure, make, podLink, table, viewLink } from "./dom.js";

/** @typedef {{plugin: ?string, text: string}} Rule */
/** @typedef {{causes: Rule[], nodes: string[], details: {node: string, rules: Rule[]}[]}} Group */
/** @typedef {{node: string, total: number, scores: {plugin: string, score: number}[]}} Ranked */
/**
 * @typedef {{summary: string, lastMessage: ?string, gang: ?{stuck: ?string}, everywhere: Rule[], groups: Group[],
 *   nearest: {node: string, changes: {text: string}[]}[], ranking: ?{nodes: Ranked[]}, advice: string[], notes: string[]}} Explanation
 */

const MOST_GROUPS = 30;
const MOST_RANKED = 4;

/** @param {Group} group @returns {HTMLElement} */
function group({ causes, nodes, details }) {
  const lines = details.map(({ node, rules }) => make("li", viewLink("node", node), `: ${rules.map((rule) => rule.text).join("; ")}`));
  const rest = nodes.slice(details.length);
  const others = rest.slice(0, 5).join(", ") + (rest.length > 5 ? ` and ${figure(rest.length - 5)} more` : "");
  const heading = make("p", make("b", counted(nodes.length, "node")), `: ${causes.map((cause) => cause.text).join("; ")}`);
  return make("div.cause", heading, make("ul", ...lines, others && make("li.quiet", others)));
}

/** @param {Ranked[]} nodes @returns {HTMLElement} */
function ranking(nodes) {
  const rows = nodes[0].scores.map(({ plugin }, index) => [plugin, ...nodes.map((node) => figure(node.scores[index].score))]);
  return table(["Plugin", ...nodes.map((it) => it.node)], [...rows, [make("b", "Total"), ...nodes.map((it) => make("b", figure(it.total)))]]);
}

/** @param {string} title @param {HTMLElement[]} parts @returns {HTMLElement[]} */
const titled = (title, parts) => (parts.length ? [make("h3", title), ...parts] : []);

/** @param {Explanation} answer @returns {HTMLElement[]} */
export function explanation({ summary, lastMessage, gang, everywhere, groups, nearest, advice, ranking: standings, notes }) {
  const fixes = nearest.map(({ node, changes }) => make("p.fix", viewLink("node", node), `: ${changes.map((it) => it.text).join(", and ")}`));
  const leftOut = groups.length > MOST_GROUPS ? [make("p.quiet", `and ${counted(groups.length - MOST_GROUPS, "more group")}`)] : [];
  return [
    make("p", summary),
    ...titled("Stuck member", gang?.stuck ? [make("p", podLink(gang.stuck))] : []),
    ...titled("Whatever the node", everywhere.map((rule) => make("p.cause", rule.text))),
    ...titled("What would make it fit", [...advice.map((text) => make("p.fix", text)), ...fixes]),
    ...titled("Scores", standings?.nodes.length ? [ranking(standings.nodes.slice(0, MOST_RANKED))] : []),
    ...titled("Nodes that are ruled out", [...groups.slice(0, MOST_GROUPS).map(group), ...leftOut]),
    ...titled("Its last attempt", lastMessage ? [make("p", lastMessage)] : []),
    ...notes.map((note) => make("p.quiet", note)),
  ];
}
