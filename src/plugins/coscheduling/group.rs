//! One group: its members, counted as they change so that no question depends on their number.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;

use super::declared::Declared;
use super::flavour::{Flavour, HEAD, role_of};
use super::resource::PodGroupStatus;
use super::rules::{PodGroup, Rules};
use crate::{GangId, Headcount, Moment, Phase, Pod, Resources, Symbol, Uid};

#[derive(Clone)]
pub(super) struct Member {
    pub pod: Arc<Pod>,
    pub is_ours: bool,
    pub is_reserved: bool,
    pub is_evicting: bool,
}

impl Member {
    fn is_assigned(&self) -> bool {
        let stays = !self.pod.is_finished() && !self.pod.terminating && !self.is_evicting;
        stays && (self.pod.node_name.is_some() || self.is_reserved)
    }
}

/// What members are counted by. One that is terminating counts as nothing else.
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
    /// Still on its node.
    Terminating,
}

#[derive(Clone, Default)]
pub(super) struct Census([i64; 11]);

impl Index<Are> for Census {
    type Output = i64;

    fn index(&self, what: Are) -> &i64 {
        &self.0[what as usize]
    }
}

impl Census {
    fn add(&mut self, member: &Member, sign: i64) {
        let Member { pod, is_ours, is_evicting, .. } = member;
        let (unfinished, has_node) = (!pod.is_finished(), pod.node_name.is_some());
        let stays = unfinished && !is_evicting;
        for (what, holds) in [
            (Are::Existing, true),
            (Are::Unfinished, unfinished),
            (Are::Ours, unfinished && *is_ours),
            (Are::Gated, unfinished && pod.spec.gated),
            (Are::Assigned, member.is_assigned()),
            (Are::Bound, stays && has_node),
            (Are::Scheduled, has_node),
            (Are::Running, pod.phase == Phase::Running),
            (Are::Succeeded, pod.phase == Phase::Succeeded),
            (Are::Failed, pod.phase == Phase::Failed),
        ] {
            self.0[what as usize] += sign * i64::from(holds && !pod.terminating);
        }
        self.0[Are::Terminating as usize] += sign * i64::from(pod.terminating && unfinished && has_node);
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
    /// The latest message that was sent. Other projects' CRDs drop it, so the watch may never show it.
    pub told: Option<String>,
}

pub(super) struct Group {
    id: GangId,
    pub flavour: Flavour,
    pub object: Option<PodGroup>,
    /// The object's and the members' together, or why they are malformed.
    pub terms: Option<Result<Rules, String>>,
    /// Each with the number of members that say so.
    declared: BTreeMap<Declared, usize>,
    pub history: History,
    /// When its first member was created.
    pub since: Option<Moment>,
    pub members: HashMap<Uid, Member>,
    /// The members that berth could try now, by name.
    pub waiting: BTreeSet<(CompactString, Uid)>,
    pub census: Census,
    by_role: HashMap<Symbol, Census>,
    /// By the owner's UID.
    by_owner: HashMap<Symbol, Census>,
    /// What is left of each of the `minResources` beside the assigned members.
    pub unused: Vec<(Symbol, i128)>,
}

fn count_under(all: &mut HashMap<Symbol, Census>, key: &Symbol, member: &Member, sign: i64) {
    let census = all.entry(key.clone()).or_default();
    census.add(member, sign);
    if census[Are::Existing] == 0 {
        all.remove(key);
    }
}

impl Group {
    pub(super) fn new(id: GangId, flavour: Flavour) -> Self {
        let (object, terms, declared, history, since, members, waiting, census, by_role, by_owner, unused) =
            Default::default();
        Self {
            id,
            flavour,
            object,
            terms,
            declared,
            history,
            since,
            members,
            waiting,
            census,
            by_role,
            by_owner,
            unused,
        }
    }

    pub(super) fn rules(&self) -> Option<&Rules> {
        self.terms.as_ref()?.as_ref().ok()
    }

    /// Whether its members make it a gang by themselves.
    pub(super) fn needs_no_object(&self) -> bool {
        self.declared.keys().any(Declared::has_quorum)
    }

    /// For when the object or what the members declare has changed. Returns whether the rules have.
    pub(super) fn update_rules(&mut self) -> bool {
        let own = self
            .object
            .as_ref()
            .map(|it| it.rules.clone())
            .or_else(|| self.needs_no_object().then(|| Ok(Rules::default())));
        let terms = own.map(|own| own?.with(self.declared.keys()));
        if terms == self.terms {
            return false;
        }
        self.terms = terms;
        let needs = self.rules().into_iter().flat_map(|rules| &rules.min_resources).flat_map(Resources::iter);
        let taken = |name: &Symbol| self.assigned().map(|pod| i128::from(pod.spec.takes(name))).sum::<i128>();
        self.unused = needs.map(|(name, need)| (name.clone(), i128::from(need) - taken(name))).collect();
        true
    }

    /// Adds, replaces or removes a member. Returns whether the rules have changed.
    pub(super) fn set_member(&mut self, uid: &Uid, member: Option<Member>) -> bool {
        let earlier = self.members.remove(uid);
        let [old, new] = [&earlier, &member].map(|it| Declared::by(&it.as_ref()?.pod, &self.id));
        earlier.iter().for_each(|member| self.count(member, -1));
        if let Some(member) = member {
            self.count(&member, 1);
            self.history.was_ours |= member.is_ours;
            self.since = self.since.into_iter().chain(member.pod.created).min();
            self.members.insert(uid.clone(), member);
        }
        let mut is_news = false;
        if let Some(new) = new {
            let count = self.declared.entry(new).or_default();
            (is_news, *count) = (*count == 0, *count + 1);
        }
        if let Some(old) = old
            && let Some(count) = self.declared.get_mut(&old)
        {
            *count -= 1;
            is_news |= *count == 0 && self.declared.remove(&old).is_some();
        }
        is_news && self.update_rules()
    }

    pub(super) fn edit_member(&mut self, uid: &Uid, edit: impl FnOnce(&mut Member)) {
        let Some((uid, mut member)) = self.members.remove_entry(uid) else { return };
        self.count(&member, -1);
        edit(&mut member);
        self.count(&member, 1);
        self.members.insert(uid, member);
    }

    fn count(&mut self, member: &Member, sign: i64) {
        let (pod, role) = (&member.pod, role_of(&member.pod));
        self.census.add(member, sign);
        if self.flavour == Flavour::Volcano || role == *HEAD {
            count_under(&mut self.by_role, &role, member, sign);
        }
        pod.first_owner.iter().for_each(|owner| count_under(&mut self.by_owner, &owner.uid, member, sign));
        for (name, unused) in self.unused.iter_mut().filter(|_| member.is_assigned()) {
            *unused -= i128::from(sign * pod.spec.takes(name));
        }
        let is_pending = pod.node_name.is_none() && !pod.is_finished() && !pod.terminating && !pod.spec.gated;
        if member.is_ours && is_pending && !member.is_reserved {
            let key = (pod.name.clone(), pod.uid.clone());
            _ = if sign > 0 { self.waiting.insert(key) } else { self.waiting.remove(&key) };
        }
    }

    pub(super) fn assigned(&self) -> impl Iterator<Item = &Pod> {
        self.members.values().filter(|member| member.is_assigned()).map(|member| &*member.pod)
    }

    /// Without the earlier runs of a CronJob: the owners whose members made a quorum and have all finished.
    pub(super) fn latest_run(&self) -> Census {
        let (quorum, mut census) = (self.rules().map_or(1, |it| it.quorum.total.max(1)), self.census.clone());
        let has_ended = |it: &Census| it[Are::Succeeded] + it[Are::Failed] >= quorum;
        if census[Are::Unfinished] > 0 && has_ended(&census) {
            for run in self.by_owner.values().filter(|run| run[Are::Unfinished] == 0 && has_ended(run)) {
                census.0[..Are::Terminating as usize]
                    .iter_mut()
                    .zip(run.0)
                    .for_each(|(all, of_run)| *all -= of_run);
            }
        }
        census
    }

    /// Succeeded members count while another is still at work, so that a late replacement can start.
    /// Volcano always counts them.
    fn with_succeeded(&self, census: &Census, what: Are) -> i64 {
        let do_count =
            census[Are::Succeeded] > 0 && (self.flavour == Flavour::Volcano || self.census[Are::Bound] > 0);
        census[what]
            + if do_count { census[Are::Succeeded].min(self.latest_run()[Are::Succeeded]) } else { 0 }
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
