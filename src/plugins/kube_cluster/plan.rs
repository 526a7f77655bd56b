//! From what is there to what should be written. Nothing here does I/O or reads a clock.

use std::sync::Arc;

use rand::rngs::StdRng;

use super::child::{Child, Children, Content, Kind};
use super::cluster::{CleanUp, Cluster};
use super::gang::Classes;
use super::life_cycle::{ClusterEvent, State};
use super::life_cycle::{Course, Life};
use super::resource::{Status, Stored};
use super::roster::Replacements;
use super::roster::{Health, Roster};
use super::settings::Settings;
use super::supply::{MOST_WRITES_IN_A_PASS, Supplier, Supply};
use super::{gang, validate};
use crate::{Moment, Phase};

pub(super) const FAILED_VALIDATION: &str = "KubeClusterFailedValidation";

/// To be carried out in the order of its fields. It is empty for a cluster that has settled.
#[derive(Default)]
pub(super) struct Plan {
    pub replacements: Option<Replacements>,
    pub status: Option<Status>,
    /// What the new status tells.
    pub news: Vec<ClusterEvent>,
    /// Whether to delete the KubeCluster.
    pub has_expired: bool,
    pub deletes: Vec<Arc<Child>>,
    pub supply: Supply,
    pub strays: Vec<Arc<Child>>,
    pub wake_at: Option<Moment>,
}

impl Plan {
    pub(super) fn writes_objects(&self) -> bool {
        let Supply { foundations, budget, members, .. } = &self.supply;
        self.has_expired
            || budget.is_some()
            || !(self.deletes.is_empty() && foundations.is_empty() && members.is_empty())
    }
}

pub(super) struct Circumstances<'a> {
    pub settings: &'a Settings,
    pub classes: &'a Classes,
    pub now: Moment,
}

/// The error is for a resource that is not valid. Its objects, if it has any, stay as they are.
pub(super) fn plan(
    stored: &Stored,
    children: &Children,
    Circumstances { settings, classes, now }: Circumstances,
    random: &mut StdRng,
) -> Result<Plan, ClusterEvent> {
    if stored.is_terminating() {
        return Ok(Plan::default());
    }
    let cluster = &validate::validate(stored)
        .map_err(|error| ClusterEvent::warning(FAILED_VALIDATION, error.to_string()))?;
    let roster = &Roster::new(cluster, children);
    let (status, replacements) = (stored.parsed_status(), Replacements::of(stored));
    let mut life = Life {
        cluster,
        roster,
        now,
        status: status.clone(),
        replacements: replacements.clone(),
        news: Vec::new(),
        timers: Vec::new(),
    };
    let course = life.advance(is_admitted(cluster, roster, settings));

    let (mut deletes, mut supply) = (Vec::new(), Supply::default());
    match course {
        Course::Expire => {}
        Course::Suspend => deletes.extend(&roster.owned),
        Course::CleanUp => {
            deletes.extend(roster.owned.iter().filter(|child| !survives(child, cluster, children)))
        }
        Course::Run | Course::AwaitAdmission => {
            let supplier = Supplier { cluster, stored, roster, children, settings, classes };
            deletes.extend(
                roster.surplus.iter().chain(roster.owned.iter().filter(|child| supplier.is_unwanted(child))),
            );
            let failed: Vec<_> = roster.that_are(Health::Replaceable).filter_map(|slot| slot.pod).collect();
            if !failed.is_empty() && life.has_reached(life.replacements.due()) {
                deletes.extend(failed);
            }
            let replaced = life.status.is(State::Restarting).then_some(life.replacements.count);
            supply = supplier.supply(course == Course::Run, replaced, random);
        }
    }
    let deletes = deletes.into_iter().filter(|child| !child.is_terminating);
    Ok(Plan {
        replacements: Some(life.replacements).filter(|new| *new != replacements),
        status: Some(life.status).filter(|new| *new != status),
        news: life.news,
        has_expired: course == Course::Expire,
        deletes: deletes.take(MOST_WRITES_IN_A_PASS).cloned().collect(),
        supply,
        strays: roster.strays.iter().copied().cloned().collect(),
        wake_at: life.timers.into_iter().min(),
    })
}

fn is_admitted(cluster: &Cluster, roster: &Roster, settings: &Settings) -> bool {
    settings.gangs().is_none_or(|(back_end, _)| {
        let phase =
            roster.own(Kind::of_group(back_end), cluster.name()).and_then(|group| match &group.content {
                Content::Spec { phase, .. } => Some(phase.as_str()),
                _ => None,
            });
        gang::is_admitted(back_end, phase)
    })
}

/// Whether the clean-up policy keeps an object of a failed cluster. A service goes with its pod.
fn survives(child: &Child, cluster: &Cluster, children: &Children) -> bool {
    let pod = children.get(&(Kind::Pod, child.name.clone())).filter(|pod| pod.owner_uid == child.owner_uid);
    let phase = pod.filter(|pod| !pod.is_terminating).and_then(|pod| Some(pod.pod()?.phase));
    matches!(child.kind, Kind::Pod | Kind::Service)
        && match cluster.clean_up {
            CleanUp::All => false,
            CleanUp::Running => matches!(phase, Some(Phase::Failed | Phase::Succeeded)),
            CleanUp::None => phase.is_some(),
        }
}
