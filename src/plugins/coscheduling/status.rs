//! A group's status, worked out from its members in each flavour's own terms.

use serde_json::json;

use super::group::{Are, Group};
use super::resource::Flavour;
use super::resource::{PodGroup, PodGroupStatus, VolcanoCondition};
use crate::{Io, IoError, Moment, ObjectRef, Request};

/// `None` if there is nothing to say. `flaw` is what in its spec keeps the group from being scheduled.
pub(super) fn wanted(group: &Group, flaw: Option<&str>, now: Moment) -> Option<PodGroupStatus> {
    let PodGroup { status: stored, .. } = group.object.as_ref()?;
    // A Volcano group that is not admitted may never have a pod to carry the reason.
    if let Some(flaw) = flaw.filter(|_| group.flavour == Flavour::Volcano && group.census[Are::Bound] == 0) {
        let conditions = Some(vec![condition(stored, ("Unschedulable", "UnusableSpec", flaw), now)]);
        return Some(PodGroupStatus {
            phase: stored.phase.clone().or(Some("Pending".to_owned())),
            conditions,
            ..stored.clone()
        });
    }
    let quorum = group.rules()?.quorum.total;
    let count = |what| Some(i32::try_from(group.census[what]).unwrap_or(i32::MAX));
    let phase = match group.flavour {
        Flavour::Volcano => volcano_phase(group, stored.phase.as_deref(), quorum),
        Flavour::Current | Flavour::Old => plugins_phase(group, stored.phase.as_deref(), quorum.max(1)),
    };
    let mut status = PodGroupStatus {
        phase: Some(phase.to_owned()),
        running: count(Are::Running),
        succeeded: count(Are::Succeeded),
        failed: count(Are::Failed),
        ..stored.clone()
    };
    if group.flavour == Flavour::Volcano {
        let condition = volcano_condition(group, stored, now);
        // An empty list clears an earlier condition, and none at all leaves the field out.
        status.conditions =
            condition.map(|condition| vec![condition]).or(stored.conditions.as_ref().map(|_| Vec::new()));
    } else if phase != "Pending" && status.occupied_by.is_none() {
        status.occupied_by = occupant(group);
    }
    if group.flavour == Flavour::Old {
        status.scheduled = count(Are::Scheduled);
        status.schedule_start_time =
            status.schedule_start_time.or((group.census[Are::Scheduled] > 0).then(|| now.format(0)));
    }
    Some(status)
}

fn plugins_phase(group: &Group, stored: Option<&str>, quorum: i64) -> &'static str {
    let census = &group.census;
    let is_old = group.flavour == Flavour::Old;
    // The old flavour goes back to Pending only when no member is left.
    let is_under_way = is_old && census[Are::Existing] > 0 && !matches!(stored, None | Some("" | "Pending"));
    match () {
        () if stored == Some("Finished") || census[Are::Succeeded] >= quorum => "Finished",
        () if census[Are::Existing] < quorum && !is_under_way => "Pending",
        () if census[Are::Failed] > 0 && census[Are::Existing] - census[Are::Failed] < quorum => "Failed",
        () if census[Are::Running] + census[Are::Succeeded] >= quorum => "Running",
        () if is_old && census[Are::Scheduled] >= quorum => "Scheduled",
        () if is_old && census[Are::Scheduled] == 0 => "PreScheduling",
        () => "Scheduling",
    }
}

pub(super) fn volcano_phase(group: &Group, stored: Option<&str>, quorum: i64) -> &'static str {
    let census = &group.census;
    let has_started = census[Are::Bound] + census[Are::Succeeded] + census[Are::Failed] >= quorum.max(1);
    match stored {
        Some("Completed") if census[Are::Unfinished] == 0 => "Completed",
        _ if has_started && census[Are::Unfinished] == 0 => "Completed",
        _ if has_started => "Running",
        _ if census[Are::Running] > 0 && group.history.last_failure.is_some() => "Unknown",
        Some("Inqueue") => "Inqueue",
        None | Some("" | "Pending") if group.history.is_admitted => "Inqueue",
        _ => "Pending",
    }
}

fn volcano_condition(group: &Group, stored: &PodGroupStatus, now: Moment) -> Option<VolcanoCondition> {
    let is_met = |what| group.short_of(what).is_some_and(|missing| missing.is_met());
    let facts = match &group.history.last_failure {
        _ if group.census[Are::Existing] == 0 => return None,
        _ if is_met(Are::Bound) => ("Scheduled", "", ""),
        _ if !group.has_enough_members() => {
            ("Unschedulable", "NotEnoughTasks", "fewer members exist than minMember")
        }
        _ if !is_met(Are::Unfinished) => {
            ("Unschedulable", "NotEnoughPodsOfTask", "fewer members exist than minTaskMember")
        }
        Some((_, message)) => ("Unschedulable", "NotEnoughResources", message.as_str()),
        None => return None,
    };
    Some(condition(stored, facts, now))
}

fn condition(
    stored: &PodGroupStatus,
    (kind, reason, message): (&str, &str, &str),
    now: Moment,
) -> VolcanoCondition {
    let earlier = stored.conditions.iter().flatten().find(|condition| condition.r#type == kind);
    VolcanoCondition {
        r#type: kind.to_owned(),
        status: "True".to_owned(),
        reason: reason.to_owned(),
        message: message.to_owned(),
        last_transition_time: earlier
            .and_then(|earlier| earlier.last_transition_time.clone())
            .or_else(|| Some(now.format(0))),
    }
}

fn occupant(group: &Group) -> Option<String> {
    let owned = group.members.values().map(|member| &member.pod).filter(|pod| !pod.owner_names.is_empty());
    let pod = owned.min_by_key(|pod| &pod.name)?;
    Some(
        pod.owner_names
            .split(',')
            .map(|owner| format!("{}/{owner}", pod.namespace))
            .collect::<Vec<_>>()
            .join(","),
    )
}

/// Other writers leave out a count of 0.
pub(super) fn are_alike(left: &PodGroupStatus, right: &PodGroupStatus) -> bool {
    let plain = |status: &PodGroupStatus| {
        let or_zero = |count: Option<i32>| count.or(Some(0));
        let PodGroupStatus { running, succeeded, failed, scheduled, .. } = *status;
        let (running, succeeded, failed, scheduled) =
            (or_zero(running), or_zero(succeeded), or_zero(failed), or_zero(scheduled));
        PodGroupStatus { running, succeeded, failed, scheduled, ..status.clone() }
    };
    plain(left) == plain(right)
}

/// Some versions of the CRDs have no status subresource, and there the object itself is patched.
pub(super) async fn write(io: Io, id: ObjectRef, status: PodGroupStatus) -> Result<(), IoError> {
    let (path, patch) =
        (id.path(), json!({"metadata": {"uid": id.uid.as_str()}, "status": status}).to_string());
    match io.send(Request::merge_patch(format!("{path}/status"), patch.clone())).await {
        Err(error) if error.status() == Some(404) => {
            io.send(Request::merge_patch(path, patch)).await.map(drop)
        }
        result => result.map(drop),
    }
}
