//! Coscheduling: PodGroups, and what they mean for their members. The core places the groups.

mod cache;
mod capacity;
mod declared;
mod flavour;
mod group;
mod groups;
mod levels;
mod pod_sets;
mod resource;
mod rules;
mod status;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::time::Duration;

use serde::Deserialize;

use crate::{
    Approval, Candidates, Changes, Cycle, FieldError, GangPolicy, GangSettings, Node, Permit, Plugin,
    PluginCaches, Pod, PreFilter, QueueSort, Rank, Reason, Rejection, Setup, Stages, within,
};
use flavour::Flavour;
use group::Are;
use groups::{Groups, Work};

const DEFAULT_WAIT: Duration = Duration::from_secs(60);
const CLUSTER_ASSEMBLY: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Args {
    permit_waiting_time_seconds: u32,
    pod_group_backoff_seconds: u32,
    pod_group_reject_percentage: Option<i32>,
    #[serde(rename = "deniedPGExpirationTimeSeconds")]
    denied_expiration_seconds: Option<i64>,
    hold_after_seconds: Option<u32>,
    nodes_per_hold: usize,
    head_start_seconds: u32,
    write_status: Option<bool>,
    manage_volcano_groups: Option<bool>,
    ignore_volcano_policies: Option<bool>,
}

pub(crate) struct Coscheduling {
    groups: Rc<RefCell<Groups>>,
    policy: GangPolicy,
    /// The rank of a pod in no gang, from its priority.
    rank_alone: fn(i64) -> Rank,
    /// What a pod in no gang gains in line, less its time limit.
    head_start: Duration,
}

fn agree(
    field: &str,
    for_the_process: &mut Option<bool>,
    in_this_profile: Option<bool>,
) -> Result<(), FieldError> {
    if for_the_process.zip(in_this_profile).is_some_and(|(earlier, here)| earlier != here) {
        return Err(FieldError::new(
            field,
            "holds for the whole process, and an earlier profile says the opposite",
        ));
    }
    *for_the_process = for_the_process.or(in_this_profile);
    Ok(())
}

impl Plugin for Coscheduling {
    const NAME: &'static str = "Coscheduling";
    type Args = Args;
    type State = ();

    fn new(args: Args, setup: &mut Setup) -> Result<Self, FieldError> {
        let groups = setup.cache::<Groups>()?;
        setup.needs_rights(
            "manifests/components/coscheduling/rbac.yaml",
            include_str!("../../../manifests/components/coscheduling/rbac.yaml"),
        );
        setup.has_rival("sched-plugins-controllers", "scheduler-plugins' controller");
        let mut shared = groups.borrow_mut();
        agree("writeStatus", &mut shared.writes_status, args.write_status)?;
        agree("manageVolcanoGroups", &mut shared.manages_volcano, args.manage_volcano_groups)?;
        agree("ignoreVolcanoPolicies", &mut shared.ignores_volcano_policies, args.ignore_volcano_policies)?;
        if setup.profile() == "volcano" && shared.manages_volcano != Some(true) {
            let message =
                "is off, so no Volcano group is admitted, and operators that wait for that create no pods";
            setup.warn(FieldError::new("manageVolcanoGroups", message));
        }
        shared.peers.settings.set(GangSettings {
            skips_status: shared.writes_status == Some(false),
            manages_volcano: shared.manages_volcano == Some(true),
            ignores_volcano_policies: shared.ignores_volcano_policies == Some(true),
        });
        drop(shared);
        if let Some(percentage) = args.pod_group_reject_percentage {
            within("podGroupRejectPercentage", percentage, 0..=100)?;
            let message =
                "is ignored: a gang is rejected exactly when its untried members cannot make the quorum";
            setup.warn(FieldError::new("podGroupRejectPercentage", message));
        }
        if args.denied_expiration_seconds.is_some() {
            setup.warn(FieldError::new(
                "deniedPGExpirationTimeSeconds",
                "is ignored; see podGroupBackoffSeconds",
            ));
        }
        let unless_zero = |seconds: u32| (seconds > 0).then(|| Duration::from_secs(seconds.into()));
        let policy = GangPolicy {
            timeout: unless_zero(args.permit_waiting_time_seconds).unwrap_or(DEFAULT_WAIT),
            holds_for_lone_pods: setup.is_named,
            nodes_per_hold: NonZeroUsize::new(args.nodes_per_hold),
            hold_after: unless_zero(args.hold_after_seconds.unwrap_or(300)),
            backoff: unless_zero(args.pod_group_backoff_seconds).unwrap_or_default(),
        };
        let rank_alone = if setup.is_named { Rank::by_age } else { Rank::by_priority };
        Ok(Self {
            groups,
            policy,
            rank_alone,
            head_start: Duration::from_secs(args.head_start_seconds.into()),
        })
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages.queue_sort().pre_filter().permit().gangs(|plugin| plugin.policy).blind_to_other_pods()
    }

    fn is_needed_by(pod: &Pod, _: &PluginCaches) -> bool {
        flavour::group_named_by(pod).is_some()
    }
}

/// The cache wakes the pod when its group changes, so no change to the cluster has to.
fn refuse(message: String) -> Rejection {
    Rejection::Unschedulable(Reason::new(message, Changes::empty()))
}

impl QueueSort for Coscheduling {
    fn rank(&self, cycle: &Cycle) -> Rank {
        let (groups, pod) = (self.groups.borrow(), cycle.pod());
        let Some((id, group)) = groups.group_of(pod).filter(|(_, group)| group.terms.is_some()) else {
            let head_start = pod.time_limit.map(|limit| self.head_start.saturating_sub(limit));
            return (self.rank_alone)(pod.priority().into()).ahead_by(head_start.unwrap_or_default());
        };
        let last_failure = group.history.last_failure.as_ref().filter(|_| group.flavour == Flavour::Current);
        let created = group.object.as_ref().map(|it| it.created).or(group.since);
        Rank::in_gang(
            groups.priority(group).unwrap_or(pod.priority()).into(),
            group.is_broken() || group.history.is_held,
            last_failure.map(|(at, _)| *at).or(created).unwrap_or(cycle.first_queued),
            id.clone(),
        )
    }
}

impl PreFilter for Coscheduling {
    fn pre_filter(&self, cycle: &Cycle, _: &mut Candidates) -> Result<(), Rejection> {
        let (mut groups, pod) = (self.groups.borrow_mut(), cycle.pod());
        let Some((id, group)) = groups.group_of(pod) else {
            cycle.skip();
            return Ok(());
        };
        let rules = groups.usable_rules(id, group).map_err(|defect| {
            if matches!(group.terms, Some(Err(_))) {
                cycle.warn("InvalidPodGroup", defect.clone());
            }
            refuse(defect)
        })?;
        if cycle.now < group.history.backoff_until && !group.has_quorum() {
            let (id, until) = (id.clone(), group.history.backoff_until);
            groups.work_queue.plan(&id, Work::EndBackoff, until);
            return Err(refuse(format!("podGroup {}/{} failed recently", id.namespace, id.name)));
        }
        let (name, strength, quorum) = (pod.name(), group.strength(), rules.quorum.total);
        // A KubeCluster's pods are made in one go. Telling each that the rest are missing would double the writes.
        let patience = (cycle.first_queued + CLUSTER_ASSEMBLY).since(cycle.now);
        if rules.is_a_cluster() && strength < quorum && !patience.is_zero() {
            return Err(Rejection::NotYet(
                Reason::new("its cluster is being made", Changes::empty()),
                patience,
            ));
        }
        if strength < quorum {
            return Err(refuse(format!(
                "pre-filter pod {name} cannot find enough sibling pods, current pods number: {strength}, minMember of group: {quorum}"
            )));
        }
        if strength - group.census[Are::Gated] < quorum {
            return Err(refuse(format!(
                "pre-filter pod {name} cannot proceed due to gated pods in the same PodGroup"
            )));
        }
        if group.lacks_its_head() {
            return Err(refuse(format!("{id} cannot start without the head pod of its KubeCluster")));
        }
        Ok(())
    }
}

impl Permit for Coscheduling {
    /// The core makes the members wait for each other.
    fn permit(&self, cycle: &Cycle, (): &mut (), _: &Node) -> Result<Approval, Rejection> {
        match self.groups.borrow().group_of(cycle.pod()) {
            Some((_, group)) if group.rules().is_none() => Err(refuse("PodGroup not found".to_owned())),
            _ => Ok(Approval::Allow),
        }
    }
}
