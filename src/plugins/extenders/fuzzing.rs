//! Any bytes as an extender's reply.

use serde_json::json;

use super::settings::Args;
use super::wire::Question;
use crate::{NodeId, Proposal, Symbol, Uid};

/// Reads it as the answer to each verb, about the nodes `a` and `b`. Returns how many of those succeed.
pub(crate) fn read_reply(reply: &[u8]) -> usize {
    let entry = |is_capable| json!({"urlPrefix": "http://e", "prioritizeVerb": "p", "weight": 9, "nodeCacheCapable": is_capable});
    let args: Args =
        serde_json::from_value(json!({"extenders": [entry(true), entry(false)]})).unwrap_or_default();
    let nodes = || vec![(NodeId::at(0), Symbol::new("a"), None), (NodeId::at(1), Symbol::new("b"), None)];
    let proposal = Proposal { node: NodeId::at(0), victims: vec![Uid::new("victim")], budgets_broken: 0 };
    let questions = [
        Question::Filter(nodes()),
        Question::Prioritize(nodes()),
        Question::Preempt(vec![(Symbol::new("a"), proposal)]),
    ];
    let extenders = args.check().unwrap_or_default();
    let answers =
        extenders.iter().flat_map(|it| questions.iter().map(|question| it.read_answer(reply, question)));
    answers.flatten().count()
}
