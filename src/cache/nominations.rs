//! Room that is spoken for by pods that are still pending.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::FollowSnapshot;
use crate::model::{GangId, Moment, Pod, Standing, Symbol, Uid};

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
    /// As it was when the room was last planned.
    pub standing: Option<Standing>,
}

/// How a gang's hold has fared. All its members have the same.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub shortfall: u64,
    pub gained_at: Moment,
    /// The hold has moved away from pods that began before this, as they did not end.
    pub outlasted: Option<Moment>,
    /// The latest known end among the pods that it waits for.
    pub expected_start: Option<Moment>,
}

/// What else decides whether a pod may take room that is kept for another.
#[derive(Clone, Default)]
pub(crate) struct Bid {
    pub standing: Option<Standing>,
    /// When all of its work would have ended, if it started now.
    pub ends_by: Option<Moment>,
    /// Whether it has waited long enough for a hold of its own.
    pub is_overdue: bool,
}

impl Nomination {
    pub(crate) fn new(pod: Arc<Pod>, node: Symbol, basis: Basis, gang: Option<GangId>) -> Self {
        Self { pod, node, basis, gang, progress: Progress::default(), standing: None }
    }

    /// Whether `other` has to leave this room alone.
    pub(crate) fn outranks(&self, other: &Pod, seniority: &Seniority, bid: &Bid) -> bool {
        let held_since = if let Basis::Hold(since) = &self.basis { Some(since) } else { None };
        let is_backfill = bid.ends_by.is_some() && bid.ends_by <= self.progress.expected_start;
        let is_senior = held_since.is_none_or(|since| since < seniority);
        let wins = match self
            .standing
            .as_ref()
            .zip(bid.standing.as_ref())
            .filter(|(own, theirs)| own.queue != theirs.queue)
        {
            None => (self.pod.priority(), is_senior) > (other.priority(), false),
            // Priorities mean nothing between queues.
            Some(_) if held_since.is_none() => true,
            Some((own, theirs)) if own.is_within_share != theirs.is_within_share => own.is_within_share,
            Some((own, theirs))
                if !own.is_within_share && bid.is_overdue && own.past_use != theirs.past_use =>
            {
                own.past_use < theirs.past_use
            }
            Some(_) => is_senior,
        };
        self.pod.uid != other.uid && wins && !is_backfill
    }

    /// Whether another hold has to be planned around this room. With queues, `outranks` can run in a circle, and
    /// holds would chase each other for ever. This order has no circle.
    pub(crate) fn outranks_hold(&self, other: &Pod, seniority: &Seniority, bid: &Bid) -> bool {
        let Basis::Hold(since) = &self.basis else { return self.outranks(other, seniority, bid) };
        let borrows = |standing: &Option<Standing>| standing.as_ref().is_some_and(|it| !it.is_within_share);
        (borrows(&self.standing), Reverse(self.pod.priority()), since)
            < (borrows(&bid.standing), Reverse(other.priority()), seniority)
    }

    /// Whether some work may take this room that could not take it as it was kept before.
    pub(crate) fn is_weaker_than(&self, before: &Self) -> bool {
        let is_within_share = |it: &Self| it.standing.as_ref().is_some_and(|it| it.is_within_share);
        self.progress.expected_start > before.progress.expected_start
            || (is_within_share(before) && !is_within_share(self))
    }

    fn place_among_holds(&self) -> Option<PlaceAmongHolds> {
        let Basis::Hold(seniority) = &self.basis else { return None };
        Some(place_among_holds(&self.pod, seniority))
    }
}

/// Whether it is a gang's, and then the order among those that are or are not.
type PlaceAmongHolds = (bool, Reverse<i32>, Seniority, Option<Uid>);

fn place_among_holds(pod: &Pod, seniority: &Seniority) -> PlaceAmongHolds {
    let is_a_gang = seniority.1.is_some();
    (is_a_gang, Reverse(pod.priority()), seniority.clone(), (!is_a_gang).then(|| pod.uid.clone()))
}

#[derive(Default)]
struct Followers(Vec<Rc<RefCell<dyn FollowSnapshot>>>);

impl fmt::Debug for Followers {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} followers", self.0.len())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Nominations {
    by_node: HashMap<Symbol, Vec<Nomination>>,
    node_of: HashMap<Uid, Symbol>,
    by_gang: HashMap<GangId, BTreeSet<Uid>>,
    held: usize,
    /// With how many pods each is for.
    holds: BTreeMap<PlaceAmongHolds, usize>,
    followers: Followers,
}

impl Nominations {
    pub(super) fn followed_by(followers: Vec<Rc<RefCell<dyn FollowSnapshot>>>) -> Self {
        Self { followers: Followers(followers), ..Self::default() }
    }

    fn tell(&self, nomination: &Nomination, is_on: bool) {
        let followers = self.followers.0.iter().filter(|_| nomination.basis == Basis::Preemption);
        followers.for_each(|follower| follower.borrow_mut().nominated(&nomination.pod, is_on));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.node_of.is_empty()
    }

    /// Whether so many gangs go before this member's and have room held, or so many lone pods before a lone pod.
    pub(crate) fn has_holds_ahead(&self, count: usize, pod: &Pod, seniority: &Seniority) -> bool {
        let own = place_among_holds(pod, seniority);
        self.holds
            .range(..&own)
            .rev()
            .take_while(|(other, _)| other.0 == own.0)
            .nth(count.saturating_sub(1))
            .is_some()
    }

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
        nomination
            .place_among_holds()
            .into_iter()
            .for_each(|place| *self.holds.entry(place).or_default() += 1);
        self.tell(&nomination, true);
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
        if let Some(Entry::Occupied(mut pods)) =
            nomination.place_among_holds().map(|place| self.holds.entry(place))
        {
            *pods.get_mut() -= 1;
            if *pods.get() == 0 {
                pods.remove();
            }
        }
        self.tell(&nomination, false);
        Some(nomination)
    }
}
