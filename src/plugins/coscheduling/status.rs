//! A group's status, worked out from its members in each flavour's own terms.

use serde_json::json;

use super::flavour::{Flavour, native_condition};
use super::group::{Are, Group};
use super::resource::{Condition, PodGroupStatus};
use super::rules::PodGroup;
use crate::{Io, IoError, Moment, ObjectRef, Request};

/// `None` if there is nothing to say. `flaw` is what in its spec keeps the group from being scheduled.
pub(super) fn wanted(group: &Group, flaw: Option<&str>, now: Moment) -> Option<PodGroupStatus> {
    let object = group.object.as_ref()?;
    let stored = &object.status;
    if group.flavour == Flavour::Native {
        return native(group, object, flaw, now);
    }
    // An empty message clears an earlier one.
    let has_spoken = stored.message.is_some() || group.history.told.is_some();
    let message = why_it_waits(group, flaw)
        .or(has_spoken.then(String::new))
        .filter(|_| group.flavour == Flavour::Current);
    let as_stored = PodGroupStatus {
        phase: stored.phase.clone().or(Some("Pending".to_owned())),
        message,
        ..stored.clone()
    };
    // A Volcano group that is not admitted may never have a pod to carry the reason.
    if let Some(flaw) = flaw.filter(|_| group.flavour == Flavour::Volcano && group.census[Are::Bound] == 0) {
        let conditions =
            Some(vec![condition(stored, ("Unschedulable", "True"), ("UnusableSpec", flaw), now)]);
        return Some(PodGroupStatus { conditions, ..as_stored });
    }
    let Some(quorum) = group.rules().map(|rules| rules.quorum.total) else {
        return as_stored.message.is_some().then_some(as_stored);
    };
    let census = group.latest_run();
    let count = |what| Some(i32::try_from(census[what]).unwrap_or(i32::MAX));
    let phase = match group.flavour {
        Flavour::Volcano => volcano_phase(group, stored.phase.as_deref(), quorum),
        _ => plugins_phase(group, stored.phase.as_deref(), quorum.max(1)),
    };
    let mut status = PodGroupStatus {
        phase: Some(phase.to_owned()),
        running: count(Are::Running),
        succeeded: count(Are::Succeeded),
        failed: count(Are::Failed),
        ..as_stored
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

fn why_it_waits(group: &Group, flaw: Option<&str>) -> Option<String> {
    let (members, gated) = (group.strength(), group.census[Are::Gated]);
    match group.rules().map(|rules| rules.quorum.total) {
        _ if flaw.is_some() => flaw.map(str::to_owned),
        _ if group.has_quorum() || group.census[Are::Unfinished] == group.census[Are::Assigned] => None,
        Some(quorum) if members < quorum => Some(format!("{members} of {quorum} members exist.")),
        Some(quorum) if members - gated < quorum => {
            Some(format!("{gated} of {members} members have scheduling gates."))
        }
        _ => group.history.last_failure.as_ref().map(|(_, message)| message.clone()),
    }
}

/// Its status has other writers too, so this is only what berth adds.
fn native(
    group: &Group,
    PodGroup { id, status: stored, .. }: &PodGroup,
    flaw: Option<&str>,
    now: Moment,
) -> Option<PodGroupStatus> {
    let kind = native_condition(id.kind);
    let is_final =
        id.kind == Flavour::Native.kind() && stored.conditions.iter().flatten().any(|it| it.status == "True");
    let condition = match why_it_waits(group, flaw) {
        _ if is_final => return None,
        Some(why) => condition(stored, (kind, "False"), ("Unschedulable", &why), now),
        None if group.census[Are::Bound] > 0 && group.short_of(Are::Bound)?.is_met() => {
            condition(stored, (kind, "True"), ("Scheduled", ""), now)
        }
        None => return None,
    };
    Some(PodGroupStatus { conditions: Some(vec![condition]), ..PodGroupStatus::default() })
}

fn plugins_phase(group: &Group, stored: Option<&str>, quorum: i64) -> &'static str {
    let census = group.latest_run();
    let is_old = group.flavour == Flavour::Old;
    // The old flavour goes back to Pending only when no member is left.
    let is_under_way = is_old && census[Are::Existing] > 0 && !matches!(stored, None | Some("" | "Pending"));
    let has_succeeded = stored == Some("Finished") || census[Are::Succeeded] >= quorum;
    match () {
        () if has_succeeded && census[Are::Unfinished] == 0 => "Finished",
        () if census[Are::Existing] < quorum && !is_under_way => "Pending",
        () if census[Are::Failed] > 0 && census[Are::Existing] - census[Are::Failed] < quorum => "Failed",
        () if census[Are::Running] + census[Are::Succeeded] >= quorum => "Running",
        () if is_old && census[Are::Scheduled] >= quorum => "Scheduled",
        () if is_old && census[Are::Scheduled] == 0 => "PreScheduling",
        () => "Scheduling",
    }
}

pub(super) fn volcano_phase(group: &Group, stored: Option<&str>, quorum: i64) -> &'static str {
    let census = group.latest_run();
    let (on_nodes, finished) =
        (census[Are::Bound] + census[Are::Terminating], census[Are::Succeeded] + census[Are::Failed]);
    match stored {
        Some("Completed") if census[Are::Unfinished] == 0 => "Completed",
        _ if finished >= quorum.max(1) && census[Are::Unfinished] == 0 => "Completed",
        _ if on_nodes + finished >= quorum.max(1) => "Running",
        // Operators replace no pod of a Pending group.
        Some("Running" | "Unknown") if on_nodes > 0 => "Unknown",
        _ if census[Are::Running] > 0 => "Unknown",
        Some("Inqueue") => "Inqueue",
        None | Some("" | "Pending") if group.history.is_admitted => "Inqueue",
        _ => "Pending",
    }
}

fn volcano_condition(group: &Group, stored: &PodGroupStatus, now: Moment) -> Option<Condition> {
    let is_met = |what| group.short_of(what).is_some_and(|missing| missing.is_met());
    let (kind, reason, message) = match &group.history.last_failure {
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
    Some(condition(stored, (kind, "True"), (reason, message), now))
}

fn condition(
    stored: &PodGroupStatus,
    (kind, status): (&str, &str),
    (reason, message): (&str, &str),
    now: Moment,
) -> Condition {
    let earlier = stored
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.r#type == kind && condition.status == status);
    Condition {
        r#type: kind.to_owned(),
        status: status.to_owned(),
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

/// Apart from the message. Other writers leave out a count of 0.
pub(super) fn are_alike(left: &PodGroupStatus, right: &PodGroupStatus) -> bool {
    let plain = |status: &PodGroupStatus| {
        let or_zero = |count: Option<i32>| count.or(Some(0));
        let PodGroupStatus { running, succeeded, failed, scheduled, .. } = *status;
        let (running, succeeded, failed, scheduled) =
            (or_zero(running), or_zero(succeeded), or_zero(failed), or_zero(scheduled));
        PodGroupStatus { running, succeeded, failed, scheduled, message: None, ..status.clone() }
    };
    plain(left) == plain(right)
}

/// Some versions of the CRDs have no status subresource, and there the object itself is patched.
pub(super) async fn write(io: Io, id: ObjectRef, status: PodGroupStatus) -> Result<(), IoError> {
    let (path, metadata) = (id.path(), json!({"uid": id.uid.as_str()}));
    if Flavour::of(id.kind) == Some(Flavour::Native) {
        let patch = json!({"metadata": metadata, "status": {"conditions": status.conditions}}).to_string();
        return io.send(Request::strategic_patch(format!("{path}/status"), patch)).await.map(drop);
    }
    let patch = json!({"metadata": metadata, "status": status}).to_string();
    match io.send(Request::merge_patch(format!("{path}/status"), patch.clone())).await {
        Err(error) if error.status() == Some(404) => {
            io.send(Request::merge_patch(path, patch)).await.map(drop)
        }
        result => result.map(drop),
    }
}
