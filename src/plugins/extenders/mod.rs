//! Extenders: HTTP services that filter, score, review victims and bind, as they do for kube-scheduler.

mod bind;
mod calls;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod settings;
#[cfg(test)]
mod tests;
mod turns;
mod wire;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::{
    Bind, Candidates, Changes, Consult, Cycle, Diagnosis, FieldError, Filter, Node, NodeId, NodeSet, Plugin,
    PostFilter, Proposal, Reason, Rejection, Setup, Stages, Task,
};
use calls::Calls;
use settings::{Args, Extender, Verb};
use wire::{OfferedNode, Question};

/// In one attempt. The nodes that an extender has accepted may be taken by the time its answer is in.
const MOST_FILTER_CALLS: usize = 32;
/// The two watches of nodes are seldom further apart.
const FOR_A_WHOLE_NODE: Duration = Duration::from_millis(250);

pub(crate) struct Extenders {
    all: Vec<Arc<Extender>>,
    calls: Rc<RefCell<Calls>>,
}

impl Plugin for Extenders {
    const NAME: &'static str = "Extenders";
    type Args = Args;
    type State = ();

    fn new(args: Args, setup: &mut Setup) -> Result<Self, FieldError> {
        let (all, calls) = (args.check()?, setup.cache::<Calls>()?);
        calls.borrow_mut().keeps_whole_nodes |= all.iter().any(|it| it.needs_whole_nodes());
        let ignored: Vec<&str> = all.iter().flat_map(|it| it.ignored_resources()).collect();
        if !ignored.is_empty() {
            setup.override_arg("NodeResourcesFit", "ignoredResources", ignored.into());
        }
        Ok(Self { all, calls })
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages.filter().consult().post_filter().bind().blind_to_other_pods()
    }
}

fn pause(patience: Duration) -> Rejection {
    Rejection::NotYet(Reason::new("waiting for an extender", Changes::empty()), patience)
}

impl Extenders {
    fn having(&self, verb: Verb, cycle: &Cycle) -> impl Iterator<Item = &Arc<Extender>> {
        self.all.iter().filter(move |it| it.verb(verb).is_some() && it.is_interested_in(cycle.pod()))
    }

    /// Offers the nodes, and returns the pause that has to follow.
    fn offer(
        &self,
        cycle: &Cycle,
        extender: &Arc<Extender>,
        nodes: &NodeSet,
        question: fn(Vec<OfferedNode>) -> Question,
    ) -> Rejection {
        let mut calls = self.calls.borrow_mut();
        let describe = |calls: &Calls, id: NodeId| {
            let name = &cycle.snapshot().node(id)?.name;
            let whole = if extender.is_node_cache_capable {
                None
            } else {
                Some(Arc::clone(calls.whole_nodes.get(name)?))
            };
            Some((id, name.clone(), whole))
        };
        if !extender.is_node_cache_capable && nodes.iter().any(|id| describe(&calls, id).is_none()) {
            return pause(FOR_A_WHOLE_NODE);
        }
        calls.ask(cycle.pod(), extender, nodes.clone(), cycle.now, |calls| {
            question(nodes.iter().filter_map(|id| describe(calls, id)).collect())
        });
        pause(Duration::MAX)
    }

    fn check_for_own_error(&self, cycle: &Cycle) -> Result<(), Rejection> {
        self.calls.borrow().error(&cycle.pod().uid).cloned().map(Rejection::Error).map_or(Ok(()), Err)
    }
}

impl Filter for Extenders {
    /// Applies what the extenders have said in this attempt. It calls none.
    fn filter(&self, cycle: &Cycle, (): &(), nodes: &mut Candidates) {
        let calls = self.calls.borrow();
        let answers = || {
            let exchanges =
                self.all.iter().filter_map(|it| calls.exchange(&cycle.pod().uid, it, Verb::Filter));
            exchanges.filter_map(|it| Some((it.calls, it.answer.as_ref()?.as_ref().ok()?)))
        };
        let passing = nodes.nodes().clone();
        for (_, answer) in answers() {
            if !answer.accepted.clone().and(&passing).is_empty() {
                nodes.reject(&answer.passed_over, Reason::new("", Changes::all()));
            }
            nodes.reject_for_each(answer.refused.iter().map(|((text, is_curable), refused)| {
                let reason = Reason::new(text.clone(), Changes::all());
                (refused, if *is_curable { reason.curable() } else { reason })
            }));
        }
        // The others, which will be offered, stay only if none of the accepted ones is left.
        for (calls, answer) in answers() {
            if calls >= MOST_FILTER_CALLS || !answer.accepted.clone().and(nodes.nodes()).is_empty() {
                nodes.keep_only(
                    &answer.accepted,
                    Reason::new("node(s) were not offered to an extender", Changes::all()),
                );
            }
        }
    }
}

impl Consult for Extenders {
    fn whom(&self, cycle: &Cycle) -> Option<String> {
        let interested = self.all.iter().filter(|it| it.is_interested_in(cycle.pod()));
        let names = interested.map(|it| format!("the extender at {}", it.server.url));
        names.reduce(|all, next| format!("{all} and {next}"))
    }

    fn approve(&self, cycle: &Cycle, nodes: &NodeSet) -> Result<(), Rejection> {
        self.check_for_own_error(cycle)?;
        for extender in self.having(Verb::Filter, cycle) {
            let is_settled = match self.calls.borrow().answer(&cycle.pod().uid, extender, Verb::Filter) {
                Some(Ok(answer)) => nodes.clone().without(&answer.accepted).is_empty(),
                Some(Err(error)) if !extender.is_ignorable => return Err(Rejection::Error(error.clone())),
                failure => failure.is_some(),
            };
            if !is_settled {
                return Err(self.offer(cycle, extender, nodes, Question::Filter));
            }
        }
        Ok(())
    }

    fn reconsider(&self, cycle: &Cycle) -> bool {
        self.calls.borrow_mut().forget_accepted(&cycle.pod().uid)
    }

    /// All are asked at once, and one that fails adds nothing.
    fn scores(&self, cycle: &Cycle, nodes: &NodeSet) -> Result<Vec<(NodeId, i64)>, Rejection> {
        let (mut scores, mut pause) = (Vec::new(), None);
        for extender in self.having(Verb::Prioritize, cycle) {
            let calls = self.calls.borrow();
            if let Some(answer) = calls.answer(&cycle.pod().uid, extender, Verb::Prioritize) {
                scores.extend(answer.iter().flat_map(|it| &it.scores));
            } else {
                drop(calls);
                pause = Some(self.offer(cycle, extender, nodes, Question::Prioritize));
            }
        }
        pause.map_or(Ok(scores), Err)
    }

    fn reviews_victims(&self, cycle: &Cycle) -> bool {
        self.having(Verb::Preempt, cycle).next().is_some()
    }

    fn review(&self, cycle: &Cycle, mut proposals: Vec<Proposal>) -> Result<Vec<Proposal>, Rejection> {
        self.check_for_own_error(cycle)?;
        let (mut calls, snapshot) = (self.calls.borrow_mut(), cycle.snapshot());
        let name = |node: NodeId| snapshot.node(node).map(|it| it.name.clone()).unwrap_or_default();
        for extender in self.having(Verb::Preempt, cycle) {
            let error = match calls.answer(&cycle.pod().uid, extender, Verb::Preempt) {
                _ if proposals.is_empty() => break,
                Some(Ok(answer)) => {
                    let mut added = answer.added_victims.iter();
                    let Some((node, uid)) =
                        added.find(|(node, uid)| snapshot.pods_on(*node).all(|it| it.uid != *uid))
                    else {
                        proposals.clone_from(&answer.proposals);
                        continue;
                    };
                    let (url, uid) = (&extender.server.url, uid.as_str());
                    format!(
                        "extender {url:?} claims to preempt the pod with UID {uid:?}, which is not on node {}",
                        name(*node)
                    )
                }
                Some(Err(error)) => error.clone(),
                None => {
                    let offered = proposals.iter().map(|it| it.node).collect();
                    let named = |_: &Calls| {
                        Question::Preempt(proposals.into_iter().map(|it| (name(it.node), it)).collect())
                    };
                    calls.ask(cycle.pod(), extender, offered, cycle.now, named);
                    return Err(pause(Duration::MAX));
                }
            };
            if !extender.is_ignorable {
                return Err(Rejection::Error(error));
            }
        }
        Ok(proposals)
    }
}

impl PostFilter for Extenders {
    fn post_filter(&self, _: &Cycle, (): &(), _: &Diagnosis) -> Option<String> {
        None
    }

    /// kube-scheduler's message leaves these nodes out.
    fn detail(&self, cycle: &Cycle, (): &()) -> Option<String> {
        let calls = self.calls.borrow();
        let sentences = self.all.iter().filter_map(|extender| {
            let answer = calls.answer(&cycle.pod().uid, extender, Verb::Filter)?.as_ref().ok()?;
            let unexplained =
                answer.refused.iter().filter(|((text, _), _)| text.is_empty()).map(|(_, nodes)| nodes);
            let count: usize = unexplained.chain([&answer.passed_over]).map(NodeSet::len).sum();
            (count > 0).then(|| {
                format!("The extender at {} dropped {count} node(s) and gave no reason.", extender.server.url)
            })
        });
        sentences.reduce(|all, next| format!("{all} {next}"))
    }
}

impl Bind for Extenders {
    fn bind(&self, cycle: &Cycle, (): &(), node: &Node) -> Option<Task> {
        let extender = self.having(Verb::Bind, cycle).next().filter(|_| !cycle.is_simulated)?;
        Some(bind::through(extender, cycle, node))
    }
}
