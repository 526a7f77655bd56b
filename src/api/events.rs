//! The `PodScheduled` condition and Events, in the form that kube-scheduler writes them.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use serde_json::{Value, json};

use crate::document::json::text;
use crate::io::{Io, IoError, Request};
use crate::model::{ConditionWrite, Event, EventKind, Moment, ObjectRef, PendingStatus, PodEvent};

const LONGEST_NOTE: usize = 1024;
const LONGEST_NAME: usize = 253;
const LONGEST_INSTANCE: usize = 128;

fn cut(text: &str, longest: usize) -> &str {
    &text[..text.floor_char_boundary(longest)]
}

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

/// An Event that waits to be written.
pub(crate) enum QueuedEvent {
    OfPod(PodEvent),
    OfPlugin(Box<Event>, Moment),
}

impl QueuedEvent {
    pub(crate) fn subject(&self) -> String {
        match self {
            Self::OfPod(event) => event.pod.to_string(),
            Self::OfPlugin(event, _) => event.regarding.path(),
        }
    }
}

pub(crate) struct EventWriter {
    pub io: Io,
    pub hostname: String,
}

impl EventWriter {
    /// An Event's name is fixed beforehand, so trying again after an unknown outcome cannot double it.
    pub(crate) async fn write(&self, event: &QueuedEvent) -> Result<(), IoError> {
        let body = match event {
            QueuedEvent::OfPod(event) => self.body_for_pod(event),
            QueuedEvent::OfPlugin(event, at) => self.body(event, "berth", event.reason, *at),
        };
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_secs(2));
        match (|| self.write_once(&body)).retry(backoff).when(IoError::is_uncertain).await {
            Err(error) if error.status() == Some(409) => Ok(()),
            result => result,
        }
    }

    async fn write_once(&self, body: &Value) -> Result<(), IoError> {
        // Events about cluster-wide objects live in the default namespace.
        let namespace = Some(text(&body["regarding"]["namespace"])).filter(|it| !it.is_empty());
        let collection =
            format!("/apis/events.k8s.io/v1/namespaces/{}/events", namespace.unwrap_or("default"));
        if let Some(series) = body.get("series") {
            let path = format!("{collection}/{}", text(&body["metadata"]["name"]));
            match self.io.send(Request::merge_patch(path, json!({"series": series}).to_string())).await {
                // The first of the series has expired or was never stored.
                Err(error) if error.status() == Some(404) => {}
                result => return result.map(drop),
            }
        }
        self.io.send(Request::create(collection, body.to_string())).await.map(drop)
    }

    /// `mark` tells apart the names of Events that are made at one instant.
    fn body(
        &self,
        Event { regarding, action, is_warning, reason, note }: &Event,
        controller: &str,
        mark: &str,
        at: Moment,
    ) -> Value {
        let suffix = format!(".{}{:x}", mark.to_lowercase(), at.unix().as_nanos());
        let name = cut(&regarding.name, LONGEST_NAME - suffix.len()).trim_end_matches(['.', '-']);
        let note =
            if note.len() > LONGEST_NOTE { &format!("{} ...", cut(note, LONGEST_NOTE - 4)) } else { note };
        json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": format!("{name}{suffix}")},
            "eventTime": at.format(6),
            "reportingController": controller,
            "reportingInstance": cut(&format!("{controller}-{}", self.hostname), LONGEST_INSTANCE),
            "type": if *is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "action": action,
            "note": note,
            "regarding": reference(regarding),
        })
    }

    fn body_for_pod(&self, PodEvent { pod, kind, first_at, last_at, count }: &PodEvent) -> Value {
        let (reason, action, note, by) = match kind {
            EventKind::Other(event) => {
                return self.body(event, &pod.spec.scheduler_name, event.reason, *first_at);
            }
            EventKind::Scheduled { node } => {
                ("Scheduled", "Binding", format!("Successfully assigned {pod} to {node}"), None)
            }
            EventKind::FailedScheduling { message } => {
                ("FailedScheduling", "Scheduling", message.to_string(), None)
            }
            EventKind::Preempted { by, node, queues } => (
                "Preempted",
                "Preempting",
                format!("Preempted by pod {} on node {node}", by.uid.as_str())
                    + &queues
                        .iter()
                        .map(|(from, to)| format!(", reclaimed from queue {from} for queue {to}"))
                        .collect::<String>(),
                Some(by),
            ),
        };
        let is_warning = matches!(kind, EventKind::FailedScheduling { .. });
        let event = Event { regarding: pod.reference(), action, is_warning, reason, note };
        let mut body = self.body(&event, &by.unwrap_or(pod).spec.scheduler_name, "", *first_at);
        body["regarding"]["resourceVersion"] = pod.resource_version.as_str().into();
        if let Some(by) = by {
            body["related"] = reference(&by.reference());
            body["related"]["resourceVersion"] = by.resource_version.as_str().into();
        }
        if *count > 1 {
            body["series"] = json!({"count": count, "lastObservedTime": last_at.format(6)});
        }
        body
    }
}

fn reference(ObjectRef { kind, namespace, name, uid }: &ObjectRef) -> Value {
    json!({"apiVersion": kind.api_version(), "kind": kind.kind, "namespace": namespace, "name": name, "uid": uid.as_str()})
}
