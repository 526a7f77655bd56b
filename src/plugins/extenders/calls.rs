//! The plugin's cache: the calls that are out, and their answers for as long as an attempt lasts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde_json::value::RawValue;

use super::settings::{Extender, Verb};
use super::turns::Turns;
use super::wire::{Answer, Question, whole_pod};
use crate::{
    ApiKind, Attempt, CustomObject, Effects, FieldError, FollowSnapshot, Hooks, Moment, NodeId, NodeSet,
    ObjectRef, Outcome, PluginCache, Pod, Setup, Snapshot, Symbol, Table, Task, Tick, Uid, WatchAttempts,
    WatchObjects, WatchPods,
};

static NODES: ApiKind = ApiKind::cluster_wide("", "v1", "Node", "nodes");
/// An attempt that has been paused for this long asks again.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

/// What one extender has said to one verb, in one attempt.
#[derive(Default)]
pub(super) struct Exchange {
    pub calls: usize,
    /// In the latest call.
    offered: NodeSet,
    /// The latest, with the refusals of earlier ones too. `None` until the first is in.
    pub answer: Option<Result<Answer, String>>,
}

struct Paused {
    /// Tells this attempt from the pod's earlier ones.
    serial: u64,
    since: Moment,
    /// Why berth could not ask.
    error: Option<String>,

    /// By the extender's number.
    exchanges: BTreeMap<(usize, Verb), Exchange>,
}

#[derive(Default)]
pub(crate) struct Calls {
    pub(super) keeps_whole_nodes: bool,
    pub(super) whole_nodes: Table<Symbol, Arc<RawValue>>,
    turns: Turns,
    attempts: HashMap<Uid, Paused>,
    latest_serial: u64,
    /// They leave when the attempt has paused.
    unsent: Vec<Task>,
    next_sweep: Moment,
}

impl PluginCache for Calls {
    fn new(_: &mut Setup) -> Result<Self, FieldError> {
        Ok(Self::default())
    }

    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.watch_objects().watch_pods().watch_attempts().follow_snapshot().tick()
    }
}

impl Calls {
    pub(super) fn exchange(&self, pod: &Uid, extender: &Extender, verb: Verb) -> Option<&Exchange> {
        self.attempts.get(pod)?.exchanges.get(&(extender.number, verb))
    }

    pub(super) fn answer(
        &self,
        pod: &Uid,
        extender: &Extender,
        verb: Verb,
    ) -> Option<&Result<Answer, String>> {
        self.exchange(pod, extender, verb)?.answer.as_ref()
    }

    /// Asks about `offered` if it is the pod's turn. Either way the pod is activated when it should look again.
    pub(super) fn ask(
        &mut self,
        pod: &Pod,
        extender: &Arc<Extender>,
        offered: NodeSet,
        now: Moment,
        question: impl FnOnce(&Self) -> Question,
    ) {
        if !self.turns.take(extender.number, pod) {
            return;
        }
        let (question, extender, pod) = (question(self), Arc::clone(extender), pod.reference());
        self.latest_serial += 1;
        let fresh =
            Paused { serial: self.latest_serial, since: now, error: None, exchanges: BTreeMap::new() };
        let (attempt, key) =
            (self.attempts.entry(pod.uid.clone()).or_insert(fresh), (extender.number, question.verb()));
        let (serial, exchange) = (attempt.serial, attempt.exchanges.entry(key).or_default());
        (exchange.calls, exchange.offered) = (exchange.calls + 1, offered);
        self.unsent.push(Task::with_outcome(move |io| async move {
            // Only the extender's own failures may be ignored.
            let answer = match whole_pod(&io, &pod).await {
                Ok(Some(whole)) => {
                    Ok(extender.ask(&io, whole, &question).await.map_err(|error| error.to_string()))
                }
                Ok(None) => Err("the pod has gone".to_owned()),
                Err(error) => Err(error.to_string()),
            };
            if let Ok(Err(error)) = &answer {
                tracing::warn!(extender = extender.server.url, pod = pod.path(), error, "an extender failed");
            }
            Outcome::update(move |calls: &mut Self, out| calls.answered((&pod.uid, serial), key, answer, out))
        }));
    }

    fn answered(
        &mut self,
        (pod, serial): (&Uid, u64),
        key: (usize, Verb),
        answer: Result<Result<Answer, String>, String>,
        out: &mut Effects,
    ) {
        self.turns.answered(key.0, out.now);
        out.activate.push(pod.clone());
        let Some(attempt) = self.attempts.get_mut(pod).filter(|it| it.serial == serial) else {
            return self.turns.give_up(pod, out);
        };
        attempt.since = out.now;
        let exchange = attempt.exchanges.entry(key).or_default();
        match answer {
            Ok(answer) => exchange.take_in(answer),
            Err(error) => attempt.error = Some(error),
        }
    }

    /// Returns whether any node was.
    pub(super) fn forget_accepted(&mut self, pod: &Uid) -> bool {
        let exchanges = self.attempts.get_mut(pod).into_iter().flat_map(|it| it.exchanges.values_mut());
        let answers = exchanges.filter_map(|it| it.answer.as_mut()?.as_mut().ok());
        answers.map(|answer| std::mem::take(&mut answer.accepted).len()).sum::<usize>() > 0
    }

    pub(super) fn error(&self, pod: &Uid) -> Option<&String> {
        self.attempts.get(pod)?.error.as_ref()
    }

    fn end_attempt(&mut self, pod: &Uid, out: &mut Effects) {
        self.attempts.remove(pod);
        self.turns.stop_waiting(pod);
        self.turns.give_up(pod, out);
    }
}

impl Exchange {
    fn take_in(&mut self, mut answer: Result<Answer, String>) {
        if let Ok(new) = &mut answer {
            new.nodes().without(&self.offered).iter().for_each(|replaced| new.forget(replaced));
            let earlier = self.answer.take().and_then(Result::ok).into_iter().flat_map(|it| it.refused);
            earlier.for_each(|(reason, nodes)| new.refused.entry(reason).or_default().add_all(&nodes));
        }
        self.answer = Some(answer);
    }
}

impl WatchAttempts for Calls {
    fn attempted(&mut self, pod: &Arc<Pod>, attempt: Attempt, out: &mut Effects) {
        out.tasks.append(&mut self.unsent);
        if attempt != Attempt::Paused {
            return self.end_attempt(&pod.uid, out);
        }
        self.attempts.entry(pod.uid.clone()).and_modify(|paused| paused.since = out.now);
        self.turns.give_up(&pod.uid, out);
    }
}

impl WatchPods for Calls {
    fn pod_applied(&mut self, pod: &Arc<Pod>, is_ours: bool, out: &mut Effects) {
        if is_ours && (pod.node_name.is_some() || pod.terminating) {
            self.end_attempt(&pod.uid, out);
        }
    }

    fn pod_deleted(&mut self, uid: &Uid, out: &mut Effects) {
        self.end_attempt(uid, out);
    }
}

impl FollowSnapshot for Calls {
    /// What was said under this id was said of another node.
    fn node_identified(&mut self, _: &Symbol, id: Option<NodeId>) {
        let exchanges = self.attempts.values_mut().flat_map(|attempt| attempt.exchanges.values_mut());
        for (exchange, id) in exchanges.zip(id.into_iter().cycle()) {
            exchange.offered.remove(id);
            exchange.answer.iter_mut().flatten().for_each(|answer| answer.forget(id));
        }
    }
}

impl WatchObjects for Calls {
    fn kinds(&self) -> Vec<&'static ApiKind> {
        Vec::from_iter(self.keeps_whole_nodes.then_some(&NODES))
    }

    fn set(&mut self, id: &ObjectRef, object: Option<&CustomObject>, _: &mut Effects) {
        self.whole_nodes.set(id.name.clone(), id, object, |node| {
            RawValue::from_string(node.json.to_string()).map(Arc::from)
        });
    }
}

impl Tick for Calls {
    fn next_timer(&self) -> Option<Moment> {
        self.turns
            .next_timer()
            .into_iter()
            .chain((!self.attempts.is_empty()).then_some(self.next_sweep))
            .min()
    }

    fn tick(&mut self, _: &Snapshot, out: &mut Effects) {
        self.turns.tick(out);
        if self.next_sweep <= out.now {
            self.next_sweep = out.now + LONGEST_PAUSE / 4;
            self.attempts.retain(|pod, attempt| {
                out.now.since(attempt.since) < LONGEST_PAUSE || self.turns.is_calling(pod)
            });
        }
    }
}
