//! A cluster's conditions.

use super::resource::{Condition, Status};
use crate::model::Moment;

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
