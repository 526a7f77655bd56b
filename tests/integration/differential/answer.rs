//! What a scheduler did with one pod, and how two such answers can differ.

use std::collections::{BTreeMap, BTreeSet};

/// After a prefilter has refused the pod, kube-scheduler's DynamicResources finds no state at postfilter.
/// The message then ends in this error, and preemption is never asked.
const POST_FILTER_FAILED: &str = ". not found";

#[derive(Debug, Default)]
pub struct NodeScore {
    pub total: i64,
    /// Weighted scores, by plugin.
    pub plugins: BTreeMap<String, i64>,
}

impl NodeScore {
    /// A plugin that skipped the pod gave 0.
    pub fn of(&self, plugin: &str) -> i64 {
        self.plugins.get(plugin).copied().unwrap_or(0)
    }
}

/// By node name. Empty when only one node was feasible.
pub type Scores = BTreeMap<String, NodeScore>;

#[derive(Debug)]
pub enum Answer {
    Placed {
        node: String,
        scores: Scores,
    },
    /// `on_preemption` is the sentence that says why evicting would not help, if there is one.
    Refused {
        reason: String,
        sentence: String,
        on_preemption: Option<String>,
        nominated: Option<String>,
    },
    WroteToGatedPod,
}

impl Answer {
    /// Leaves out what post-filter plugins other than preemption write after the first sentence.
    pub fn refused(reason: &str, message: &str, nominated: Option<&str>) -> Self {
        let first_sentence =
            |text: &str| text[..text.find(". ").map_or(text.len(), |stop| stop + 1)].to_owned();
        Self::Refused {
            reason: reason.to_owned(),
            sentence: first_sentence(message),
            on_preemption: ["preemption: 0/", "preemption: not eligible"]
                .iter()
                .find_map(|start| Some(first_sentence(&message[message.find(start)?..])))
                .or_else(|| message.ends_with(POST_FILTER_FAILED).then(|| POST_FILTER_FAILED.to_owned())),
            nominated: nominated.map(str::to_owned),
        }
    }
}

/// The first way in which the two answers disagree, or either is wrong by itself.
pub fn difference(reference: &Answer, berth: &Answer) -> Option<String> {
    match reference {
        Answer::Refused { reason, .. } if reason != "Unschedulable" => {
            Some("kube-scheduler failed on the generated input".into())
        }
        _ => difference_even_in_errors(reference, berth),
    }
}

/// The same for input on which both should fail.
pub fn difference_even_in_errors(reference: &Answer, berth: &Answer) -> Option<String> {
    match (reference, berth) {
        (
            Answer::Refused { reason, sentence, on_preemption, nominated },
            Answer::Refused {
                reason: berth_reason,
                sentence: berth_sentence,
                on_preemption: berth_on_preemption,
                nominated: berth_nominated,
            },
        ) => {
            let agree = (reason, sentence, nominated) == (berth_reason, berth_sentence, berth_nominated)
                && match (on_preemption.as_deref(), berth_on_preemption.as_deref()) {
                    (Some(POST_FILTER_FAILED), Some(said)) => is_useless_on_every_node(said),
                    (expected, actual) => expected == actual,
                };
            (!agree).then(|| "the refusals differ".into())
        }
        (Answer::Placed { node, scores }, Answer::Placed { node: berth_node, scores: berth_scores }) => {
            if scores.is_empty() && berth_scores.is_empty() {
                return (node != berth_node).then(|| "the only feasible node differs".into());
            }
            score_difference(scores, berth_scores)
                .or_else(|| poor_choice("kube-scheduler", node, scores))
                .or_else(|| poor_choice("berth", berth_node, berth_scores))
        }
        _ => Some("the outcomes differ".into()),
    }
}

fn is_useless_on_every_node(said: &str) -> bool {
    let nodes = said.trim_start_matches("preemption: 0/").split(' ').next().unwrap_or_default();
    said == "preemption: not eligible due to preemptionPolicy=Never."
        || said.ends_with(&format!("available: {nodes} Preemption is not helpful for scheduling."))
}

fn score_difference(reference: &Scores, berth: &Scores) -> Option<String> {
    let nodes = |scores: &Scores| scores.keys().cloned().collect::<BTreeSet<_>>();
    let disputed = &nodes(reference) ^ &nodes(berth);
    if !disputed.is_empty() {
        return Some(format!("only one side scored {disputed:?}"));
    }
    reference.iter().zip(berth.values()).find_map(|((node, expected), actual)| {
        let plugins = expected.plugins.keys().chain(actual.plugins.keys());
        plugins
            .map(|plugin| (plugin.as_str(), expected.of(plugin), actual.of(plugin)))
            .chain([("the total", expected.total, actual.total)])
            .find(|(_, expected, actual)| expected != actual)
            .map(|(what, expected, actual)| {
                format!("{what} on {node}: kube-scheduler {expected}, berth {actual}")
            })
    })
}

fn poor_choice(side: &str, node: &str, scores: &Scores) -> Option<String> {
    let top = scores.values().map(|score| score.total).max();
    (scores.get(node).map(|score| score.total) != top)
        .then(|| format!("{side} chose {node}, which is not a top node"))
}

#[test]
fn each_kind_of_disagreement_is_a_difference() {
    let placed = |node: &str, scores: &[(&str, &str, i64)]| {
        let score = |&(node, plugin, total): &(&str, &str, i64)| {
            (node.to_owned(), NodeScore { total, plugins: [(plugin.to_owned(), total)].into() })
        };
        Answer::Placed { node: node.into(), scores: scores.iter().map(score).collect() }
    };
    let scored = placed("a", &[("a", "Fit", 9), ("b", "Fit", 9), ("c", "Fit", 0)]);
    assert_eq!(
        difference(&scored, &placed("b", &[("a", "Fit", 9), ("b", "Fit", 9), ("c", "Image", 0)])),
        None
    );
    let refused = Answer::refused("Unschedulable", "0/1: 1 Insufficient a.b/c. preemption: no.", None);
    assert_eq!(
        difference(&refused, &Answer::refused("Unschedulable", "0/1: 1 Insufficient a.b/c.", None)),
        None
    );

    for (reference, berth) in [
        (&scored, placed("c", &[("a", "Fit", 9), ("b", "Fit", 9), ("c", "Fit", 0)])),
        (&scored, placed("a", &[("a", "Fit", 9), ("b", "Image", 9), ("c", "Fit", 0)])),
        (&scored, placed("a", &[("a", "Fit", 9), ("b", "Fit", 9)])),
        (&scored, placed("a", &[])),
        (&scored, Answer::WroteToGatedPod),
        (&placed("a", &[]), placed("b", &[])),
        (&refused, placed("a", &[])),
        (&refused, Answer::refused("Unschedulable", "0/1: 1 Insufficient a.b/c.", Some("a"))),
        (
            &Answer::refused("Unschedulable", "0/1: x. preemption: 0/1: y.", None),
            Answer::refused("Unschedulable", "0/1: x. preemption: 0/1: z.", None),
        ),
        (&refused, Answer::refused("Unschedulable", "0/1: 1 Insufficient a.b/c. preemption: 0/1: y.", None)),
        (
            &Answer::refused("Unschedulable", "0/1: x. not found", None),
            Answer::refused(
                "Unschedulable",
                "0/1: x. preemption: 0/1 nodes are available: 1 No preemption victims found for incoming pod.",
                None,
            ),
        ),
        (&refused, Answer::refused("Unschedulable", "0/1: 1 Insufficient a.b/d.", None)),
        (&refused, Answer::refused("SchedulerError", "0/1: 1 Insufficient a.b/c.", None)),
    ] {
        assert!(difference(reference, &berth).is_some(), "{reference:?} passed for {berth:?}");
    }
}
