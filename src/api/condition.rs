//! The `PodScheduled` condition, in the form that kube-scheduler writes it.

use serde_json::json;

use crate::io::{Io, IoError, Request};
use crate::model::{ConditionWrite, Moment, PendingStatus};

pub(crate) async fn write_condition(
    io: Io,
    ConditionWrite { pod, status }: ConditionWrite,
    now: Moment,
) -> Result<(), IoError> {
    let PendingStatus { condition, nominated_node } = status;
    let mut stored = json!({
        "type": "PodScheduled",
        "status": "False",
        "reason": condition.reason.as_str(),
        "message": condition.message.as_str(),
        "observedGeneration": condition.observed_generation,
    });
    if pod.unscheduled.is_none() {
        stored["lastTransitionTime"] = now.format(0).into();
    }
    let patch = json!({
        "metadata": {"resourceVersion": pod.resource_version.as_str()},
        "status": {"conditions": [stored], "nominatedNodeName": nominated_node.as_ref().map(|node| node.as_str())},
    });
    io.send(Request::strategic_patch(format!("{}/status", pod.path()), patch.to_string())).await.map(drop)
}
