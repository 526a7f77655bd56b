//! Why recent pods went where they did.

use std::collections::VecDeque;

use compact_str::CompactString;

use crate::answers::{PluginScore, RankedNode, Standings};
use crate::framework::{Choice, Profile, Stage};
use crate::model::{Pod, Symbol, Uid};

const MOST_DECISIONS: usize = 4096;

pub(super) struct Decision {
    pub uid: Uid,
    namespace: Symbol,
    name: CompactString,
    pub profile: usize,
    /// `None` if the pod went where room had been made for it.
    pub choice: Option<Choice>,
}

#[derive(Default)]
pub(in crate::scheduler) struct History(VecDeque<Decision>);

impl History {
    pub(in crate::scheduler) fn record(&mut self, pod: &Pod, profile: usize, choice: Option<Choice>) {
        if self.0.len() == MOST_DECISIONS {
            self.0.pop_front();
        }
        let (uid, namespace, name) = (pod.uid.clone(), pod.namespace.clone(), pod.name.clone());
        self.0.push_back(Decision { uid, namespace, name, profile, choice });
    }

    pub(super) fn latest(&self, namespace: &Symbol, name: &str) -> Option<&Decision> {
        self.0.iter().rfind(|decision| decision.namespace == *namespace && decision.name == name)
    }
}

pub(super) fn standings(profile: &Profile, choice: &Choice) -> Standings {
    let plugins = || profile.at(Stage::Score).filter(|(_, plugin)| plugin.runs_at(Stage::Score));
    let nodes = choice.leaders.iter().map(|(node, scores)| RankedNode {
        node: node.clone(),
        total: scores.iter().sum(),
        scores: plugins()
            .zip(scores)
            .map(|((_, plugin), score)| PluginScore { plugin: plugin.name.to_owned(), score: *score })
            .collect(),
    });
    Standings { feasible: choice.feasible, tied: choice.tied, nodes: nodes.collect() }
}
