//! Where a cluster stands: its status, conditions and Events, whether it has failed, and when to look again.

use std::collections::BTreeSet;

use super::cluster::Cluster;
use super::resource::{Condition, Status};
use super::roster::Replacements;
use super::roster::{Health, Roster};
use super::schema::{HeadCount, Verdict};
use crate::Moment;

/// What is to be done with the cluster's objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Course {
    /// Only the PodGroup may be made, until it is admitted.
    AwaitAdmission,
    Run,
    Suspend,
    CleanUp,
    /// The KubeCluster has outlived its TTL.
    Expire,
}

pub(super) struct Life<'a> {
    pub cluster: &'a Cluster,
    pub roster: &'a Roster<'a>,
    pub now: Moment,
    pub status: Status,
    pub replacements: Replacements,
    /// To be told once the status is stored.
    pub news: Vec<ClusterEvent>,
    /// When something is due that no event will announce.
    pub timers: Vec<Moment>,
}

impl Life<'_> {
    pub(super) fn advance(&mut self, is_admitted: bool) -> Course {
        if self.status.is(State::Failed) {
            return self.after_failure();
        }
        self.status.set(State::Created, true, "The cluster is created.", self.now);
        if self.cluster.is_suspended {
            self.stop(State::Suspended, "The cluster is suspended.");
            self.status.replica_statuses.values_mut().for_each(|replicas| replicas.active = 0);
            return Course::Suspend;
        }
        if self.announce(State::Suspended, false, "The cluster is resumed.") {
            (self.status.start_time, self.status.last_reconcile_time) = (None, None);
        }
        let since =
            if is_admitted { &mut self.status.start_time } else { &mut self.status.last_reconcile_time };
        since.get_or_insert_with(|| self.now.format(0));
        self.status.replica_statuses = self.roster.replica_statuses(self.cluster);

        let mut replacements = self.replacements.clone();
        let failed = self.roster.that_are(Health::Replaceable).filter_map(|slot| Some(slot.pod?.uid.clone()));
        replacements.record(failed.collect::<BTreeSet<_>>(), self.now);
        let verdict = self.cluster.schema().verdict(self.head_count());
        if let Some(why) = self.failure(verdict, replacements.count) {
            self.stop(State::Failed, &why);
            return self.after_failure();
        }
        self.replacements = replacements;
        self.follow_pods(verdict);
        if is_admitted { Course::Run } else { Course::AwaitAdmission }
    }

    /// Whether `moment` has come. If not, the cluster is looked at again then.
    pub(super) fn has_reached(&mut self, moment: Moment) -> bool {
        if self.now < moment {
            self.timers.push(moment);
        }
        self.now >= moment
    }

    fn head_count(&self) -> HeadCount {
        let heads = |health| self.roster.that_are(health).filter(|slot| slot.of_type.is_head).count();
        HeadCount { running: heads(Health::Running), lost: heads(Health::Lost) }
    }

    fn failure(&mut self, verdict: Verdict, replaced: u32) -> Option<String> {
        let roster = self.roster;
        if let Some(limit) = self.cluster.backoff_limit {
            let restarts = roster.restarts();
            if restarts.saturating_add(replaced) >= limit.max(1) {
                return Some(format!(
                    "The back-off limit of {limit} is reached (container restarts: {restarts}, failed pods: {replaced})."
                ));
            }
            if let Some(slot) = roster.that_are(Health::Lost).next().filter(|_| limit == 0) {
                return Some(format!("Pod {} has failed, and the back-off limit is 0.", slot.name));
            }
        }
        let started = self.status.start_time.as_deref().and_then(Moment::parse);
        if let Some((started, limit)) = started.zip(self.cluster.deadline)
            && self.has_reached(started + limit)
        {
            return Some(format!("The active deadline of {} s has passed.", limit.as_secs()));
        }
        let head = roster.that_are(Health::Lost).next().filter(|_| verdict == Verdict::Failed)?;
        Some(format!("Head pod {} has failed, and its restart policy does not replace it.", head.name))
    }

    fn follow_pods(&mut self, verdict: Verdict) {
        let roster = self.roster;
        let awaits_a_replacement = || {
            roster.that_are(Health::Vacant).next().is_some()
                || roster
                    .that_are(Health::Pending)
                    .any(|slot| slot.state().is_some_and(|pod| pod.is_replacement))
        };
        if let Some(slot) = roster.that_are(Health::Replaceable).next() {
            self.status.remove(State::Running);
            self.announce(
                State::Restarting,
                true,
                &format!("Pod {} has failed and is being replaced.", slot.name),
            );
        } else if verdict != Verdict::Running {
            self.status.set(State::Running, false, "No head pod is running.", self.now);
        } else if !(self.status.is(State::Restarting) && awaits_a_replacement()) {
            self.status.remove(State::Restarting);
            self.announce(State::Running, true, "A head pod is running.");
        }
    }

    fn after_failure(&mut self) -> Course {
        let counts = self.roster.replica_statuses(self.cluster);
        for (name, replicas) in &mut self.status.replica_statuses {
            replicas.active = counts.get(name).map_or(0, |now| now.active);
        }
        let ended = Moment::parse(self.status.completion_time.get_or_insert_with(|| self.now.format(0)));
        match ended.zip(self.cluster.time_to_live) {
            Some((ended, time_to_live)) if self.has_reached(ended + time_to_live) => Course::Expire,
            _ => Course::CleanUp,
        }
    }

    fn stop(&mut self, state: State, message: &str) {
        for ended in [State::Running, State::Restarting] {
            self.status.set(ended, false, message, self.now);
        }
        self.announce(state, true, message);
    }

    fn announce(&mut self, state: State, holds: bool, message: &str) -> bool {
        let is_news = self.status.set(state, holds, message, self.now);
        if is_news {
            let is_warning = matches!(state, State::Restarting | State::Failed);
            self.news.push(ClusterEvent {
                is_warning,
                reason: state.reason(holds),
                note: message.to_owned(),
            });
        }
        is_news
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Created,
    Running,
    Restarting,
    Suspended,
    Failed,
}

impl State {
    pub(super) const ALL: [Self; 5] =
        [Self::Created, Self::Running, Self::Restarting, Self::Suspended, Self::Failed];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Created => "Created",
            Self::Running => "Running",
            Self::Restarting => "Restarting",
            Self::Suspended => "Suspended",
            Self::Failed => "Failed",
        }
    }

    pub(super) fn reason(self, holds: bool) -> &'static str {
        match self {
            Self::Created => "KubeClusterCreated",
            Self::Running => "KubeClusterRunning",
            Self::Restarting => "KubeClusterRestarting",
            Self::Suspended if holds => "KubeClusterSuspended",
            Self::Suspended => "KubeClusterResumed",
            Self::Failed => "KubeClusterFailed",
        }
    }
}

impl Status {
    pub(super) fn is(&self, state: State) -> bool {
        self.conditions.iter().any(|condition| condition.r#type == state.name() && condition.status == "True")
    }

    /// The one word that says most about the cluster.
    pub(super) fn state(&self) -> Option<State> {
        State::ALL.into_iter().rev().find(|state| self.is(*state))
    }

    /// Returns whether that changed anything. A condition that is absent counts as false.
    pub(super) fn set(&mut self, state: State, holds: bool, message: &str, now: Moment) -> bool {
        if self.is(state) == holds {
            return false;
        }
        self.remove(state);
        self.conditions.push(Condition {
            r#type: state.name().to_owned(),
            status: if holds { "True" } else { "False" }.to_owned(),
            reason: Some(state.reason(holds).to_owned()),
            message: Some(message.to_owned()),
            last_update_time: Some(now.format(0)),
            last_transition_time: Some(now.format(0)),
        });
        true
    }

    pub(super) fn remove(&mut self, state: State) {
        self.conditions.retain(|condition| condition.r#type != state.name());
    }
}

/// An Event about the KubeCluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ClusterEvent {
    pub is_warning: bool,
    pub reason: &'static str,
    pub note: String,
}

impl ClusterEvent {
    pub(super) fn warning(reason: &'static str, note: String) -> Self {
        Self { is_warning: true, reason, note }
    }
}
