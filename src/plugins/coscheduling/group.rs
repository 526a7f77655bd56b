//! One group: its members, counted as they change so that no question depends on their number.

use std::collections::BTreeSet;
use std::ops::Index;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;

use super::resource::{Flavour, HEAD, role_of};
use super::resource::{PodGroup, PodGroupStatus, Rules};
use crate::{Headcount, Moment, Phase, Pod, Symbol, Uid};

#[derive(Clone)]
pub(super) struct Member {
    pub pod: Arc<Pod>,
    pub is_ours: bool,
    pub is_reserved: bool,
    pub is_evicting: bool,
}

/// What members are counted by. One that is terminating counts as nothing.
#[derive(Clone, Copy)]
pub(super) enum Are {
    Existing,
    Unfinished,
    /// Unfinished, and named for berth.
    Ours,
    Gated,
    /// Reserved or bound, and neither finished nor being evicted.
    Assigned,
    /// Assigned, and shown so by the API server.
    Bound,
    /// Given a node at some time.
    Scheduled,
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone, Default)]
pub(super) struct Census([i64; 10]);

impl Index<Are> for Census {
    type Output = i64;

    fn index(&self, what: Are) -> &i64 {
        &self.0[what as usize]
    }
}

impl Census {
    fn add(&mut self, Member { pod, is_ours, is_reserved, is_evicting }: &Member, sign: i64) {
        let (unfinished, has_node) = (!pod.is_finished(), pod.node_name.is_some());
        let stays = unfinished && !is_evicting;
        for (what, holds) in [
            (Are::Existing, true),
            (Are::Unfinished, unfinished),
            (Are::Ours, unfinished && *is_ours),
            (Are::Gated, unfinished && pod.spec.gated),
            (Are::Assigned, stays && (has_node || *is_reserved)),
            (Are::Bound, stays && has_node),
            (Are::Scheduled, has_node),
            (Are::Running, pod.phase == Phase::Running),
            (Are::Succeeded, pod.phase == Phase::Succeeded),
            (Are::Failed, pod.phase == Phase::Failed),
        ] {
            self.0[what as usize] += sign * i64::from(holds && !pod.terminating);
        }
    }
}

/// What berth remembers of a PodGroup. It goes with the object's UID.
#[derive(Default)]
pub(super) struct History {
    pub last_failure: Option<(Moment, String)>,
    pub is_held: bool,
    pub backoff_until: Moment,
    pub rests_until: Moment,
    /// Whether a member has named berth, which makes the status berth's to write.
    pub was_ours: bool,
    pub is_admitted: bool,
    pub is_writing: bool,
    /// The latest status that was sent, until the watch shows the group again.
    pub sent: Option<PodGroupStatus>,
}

pub(super) struct Group {
    pub flavour: Flavour,
    pub object: Option<PodGroup>,
    pub history: History,
    pub members: HashMap<Uid, Member>,
    /// The members that berth could try now, by name.
    pub waiting: BTreeSet<(CompactString, Uid)>,
    pub census: Census,
    by_role: HashMap<Symbol, Census>,
}

impl Group {
    pub(super) fn new(flavour: Flavour) -> Self {
        let (history, members, waiting, census, by_role) = Default::default();
        Self { flavour, object: None, history, members, waiting, census, by_role }
    }

    pub(super) fn rules(&self) -> Option<&Rules> {
        self.object.as_ref()?.rules.as_ref().ok()
    }

    pub(super) fn insert(&mut self, member: Member) {
        self.remove(&member.pod.uid);
        self.count(&member, 1);
        let pod = &member.pod;
        let is_pending = pod.node_name.is_none() && !pod.is_finished() && !pod.terminating && !pod.spec.gated;
        if member.is_ours && is_pending && !member.is_reserved {
            self.waiting.insert((pod.name.clone(), pod.uid.clone()));
        }
        self.history.was_ours |= member.is_ours;
        self.members.insert(pod.uid.clone(), member);
    }

    pub(super) fn remove(&mut self, uid: &Uid) -> Option<Member> {
        let member = self.members.remove(uid)?;
        self.count(&member, -1);
        self.waiting.remove(&(member.pod.name.clone(), uid.clone()));
        Some(member)
    }

    fn count(&mut self, member: &Member, sign: i64) {
        self.census.add(member, sign);
        let role = role_of(&member.pod);
        if self.flavour == Flavour::Volcano || role == *HEAD {
            let census = self.by_role.entry(role.clone()).or_default();
            census.add(member, sign);
            if census[Are::Existing] == 0 {
                self.by_role.remove(&role);
            }
        }
    }

    /// Succeeded members count while another is still at work, so that a late replacement can start.
    /// Volcano always counts them.
    fn with_succeeded(&self, census: &Census, what: Are) -> i64 {
        let do_count = self.flavour == Flavour::Volcano || self.census[Are::Bound] > 0;
        census[what] + if do_count { census[Are::Succeeded] } else { 0 }
    }

    /// The members that could count towards the quorum, gated ones included.
    pub(super) fn strength(&self) -> i64 {
        self.with_succeeded(&self.census, Are::Unfinished)
    }

    /// How far the members that are `what` fall short of the quorum.
    pub(super) fn short_of(&self, what: Are) -> Option<Headcount> {
        let quorum = &self.rules()?.quorum;
        let in_role =
            |role: &Symbol| self.by_role.get(role).map_or(0, |census| self.with_succeeded(census, what));
        Some(Headcount {
            total: quorum.total - self.with_succeeded(&self.census, what),
            roles: quorum.roles.iter().map(|(role, least)| (role.clone(), least - in_role(role))).collect(),
        })
    }

    /// Whether it is a KubeCluster's, and the head pod is not among its members.
    pub(super) fn lacks_its_head(&self) -> bool {
        self.short_of(Are::Unfinished).is_some_and(|missing| missing.of(&HEAD) > 0)
    }

    pub(super) fn has_quorum(&self) -> bool {
        self.short_of(Are::Assigned).is_some_and(|missing| missing.is_met())
    }

    pub(super) fn has_enough_members(&self) -> bool {
        self.rules().is_some_and(|rules| self.strength() - self.census[Are::Gated] >= rules.quorum.total)
    }

    /// Some members are bound, but too few.
    pub(super) fn is_broken(&self) -> bool {
        self.census[Are::Bound] > 0 && !self.has_quorum()
    }
}
