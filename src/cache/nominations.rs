//! Room that is spoken for by pods that are still pending.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{GangId, Moment, Pod, Symbol, Uid};

/// When a pod or its gang began to wait. Among equal priorities, the earlier goes first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seniority(pub Moment, pub Option<GangId>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    /// Pods are being evicted for it. Only this one shows in the pod's status.
    Preemption,
    /// Its gang has waited long, and later work may not take the room as it comes free.
    Hold(Seniority),
    /// Its bind failed and left its gang short, so the room that it had stays its own.
    Repair,
}

#[derive(Clone, Debug)]
pub(crate) struct Nomination {
    pub pod: Arc<Pod>,
    pub node: Symbol,
    pub basis: Basis,
    pub gang: Option<GangId>,
    pub progress: Progress,
}

/// How a gang's hold has fared. All its members have the same.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub shortfall: u64,
    pub gained_at: Moment,
    /// The hold has moved away from pods that began before this, as they did not end.
    pub outlasted: Option<Moment>,
}

impl Nomination {
    pub(crate) fn new(pod: Arc<Pod>, node: Symbol, basis: Basis, gang: Option<GangId>) -> Self {
        Self { pod, node, basis, gang, progress: Progress::default() }
    }

    /// Whether `other` has to leave this room alone.
    pub(crate) fn outranks(&self, other: &Pod, seniority: &Seniority) -> bool {
        let wins_a_tie = match &self.basis {
            Basis::Hold(since) => since < seniority,
            Basis::Preemption | Basis::Repair => true,
        };
        self.pod.uid != other.uid
            && (self.pod.priority() > other.priority()
                || (self.pod.priority() == other.priority() && wins_a_tie))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Nominations {
    by_node: HashMap<Symbol, Vec<Nomination>>,
    node_of: HashMap<Uid, Symbol>,
    by_gang: HashMap<GangId, BTreeSet<Uid>>,
    held: usize,
}

impl Nominations {
    pub(crate) fn get(&self, uid: &Uid) -> Option<&Nomination> {
        self.on(self.node_of.get(uid)?).iter().find(|nomination| nomination.pod.uid == *uid)
    }

    pub(crate) fn on(&self, node: &Symbol) -> &[Nomination] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    /// Each node's nominations, in no fixed order.
    pub(crate) fn by_node(&self) -> impl Iterator<Item = (&Symbol, &[Nomination])> {
        self.by_node.iter().map(|(node, nominations)| (node, nominations.as_slice()))
    }

    pub(crate) fn of_gang(&self, gang: &GangId) -> Vec<Uid> {
        self.by_gang.get(gang).into_iter().flatten().cloned().collect()
    }

    /// How many pods have room held for them.
    pub(crate) fn held(&self) -> usize {
        self.held
    }

    pub(crate) fn insert(&mut self, nomination: Nomination) {
        let uid = nomination.pod.uid.clone();
        self.take(&uid);
        if let Some(gang) = &nomination.gang {
            self.by_gang.entry(gang.clone()).or_default().insert(uid.clone());
        }
        self.held += usize::from(matches!(nomination.basis, Basis::Hold(_)));
        self.node_of.insert(uid, nomination.node.clone());
        self.by_node.entry(nomination.node.clone()).or_default().push(nomination);
    }

    pub(crate) fn take(&mut self, uid: &Uid) -> Option<Nomination> {
        let node = self.node_of.remove(uid)?;
        let on_node = self.by_node.get_mut(&node)?;
        let nomination = on_node.remove(on_node.iter().position(|nomination| nomination.pod.uid == *uid)?);
        if on_node.is_empty() {
            self.by_node.remove(&node);
        }
        if let Some(gang) = &nomination.gang
            && self.by_gang.get_mut(gang).is_some_and(|members| members.remove(uid) && members.is_empty())
        {
            self.by_gang.remove(gang);
        }
        self.held -= usize::from(matches!(nomination.basis, Basis::Hold(_)));
        Some(nomination)
    }
}
