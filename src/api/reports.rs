//! The `PodScheduled` condition and Events, in the form that kube-scheduler writes them.

use std::time::Duration;

use serde_json::{Value, json};

use crate::io::{Io, IoError, Request};
use crate::model::{Bulletin, ConditionWrite, Event, EventKind, Moment, ObjectRef, PendingStatus, Pod};

const LONGEST_NOTE: usize = 1024;
const LONGEST_NAME: usize = 253;
const LONGEST_INSTANCE: usize = 128;
const EVENT_TRIES: u32 = 4;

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
pub(crate) enum Report {
    Event(Event),
    Bulletin(Box<Bulletin>, Moment),
}

impl Report {
    pub(crate) fn subject(&self) -> String {
        match self {
            Self::Event(event) => event.pod.to_string(),
            Self::Bulletin(bulletin, _) => bulletin.about.path(),
        }
    }
}

pub(crate) struct EventWriter {
    pub io: Io,
    pub hostname: String,
}

impl EventWriter {
    /// An Event's name is fixed beforehand, so trying again after an unknown outcome cannot double it.
    pub(crate) async fn write(&self, report: &Report) -> Result<(), IoError> {
        let mut tries = 1;
        loop {
            let result = match report {
                Report::Event(event) => self.write_once(event).await,
                Report::Bulletin(bulletin, at) => {
                    self.io.send(self.announcement(bulletin, *at)).await.map(drop)
                }
            };
            match result {
                Err(error) if error.status() == Some(409) => return Ok(()),
                Err(error) if error.is_uncertain() && tries < EVENT_TRIES => {
                    tokio::time::sleep(Duration::from_secs(1 << tries)).await;
                    tries += 1;
                }
                result => return result,
            }
        }
    }

    async fn write_once(&self, event: &Event) -> Result<(), IoError> {
        let collection = format!("/apis/events.k8s.io/v1/namespaces/{}/events", event.pod.namespace);
        if let Some(series) = series(event) {
            let patch = json!({"series": series}).to_string();
            match self.io.send(Request::merge_patch(format!("{collection}/{}", name(event)), patch)).await {
                // The first of the series has expired or was never stored.
                Err(error) if error.status() == Some(404) => {}
                result => return result.map(drop),
            }
        }
        self.io.send(Request::create(collection, self.body(event).to_string())).await.map(drop)
    }

    fn instance(&self, controller: &str) -> String {
        cut(&format!("{controller}-{}", self.hostname), LONGEST_INSTANCE).to_owned()
    }

    fn announcement(
        &self,
        Bulletin { about, source, is_warning, reason, note }: &Bulletin,
        at: Moment,
    ) -> Request {
        let body = json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": unique_name(&about.name, reason, at)},
            "eventTime": at.format(6),
            "reportingController": "berth",
            "reportingInstance": self.instance("berth"),
            "type": if *is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "action": source,
            "note": shortened(note),
            "regarding": object_reference(about),
        });
        // Events about cluster-wide objects live in the default namespace.
        let namespace = if about.namespace.is_empty() { "default" } else { &about.namespace };
        Request::create(format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events"), body.to_string())
    }

    fn body(&self, event: &Event) -> Value {
        let pod = &event.pod;
        let (mut regarding, mut related, mut scheduler) = (reference(pod), None, &pod.spec.scheduler_name);
        let (severity, reason, action, note) = match &event.kind {
            EventKind::Scheduled { node } => {
                ("Normal", "Scheduled", "Binding", format!("Successfully assigned {pod} to {node}"))
            }
            EventKind::FailedScheduling { message } => {
                ("Warning", "FailedScheduling", "Scheduling", message.to_string())
            }
            EventKind::Preempted { by, node } => {
                (related, scheduler) = (Some(reference(by)), &by.spec.scheduler_name);
                (
                    "Normal",
                    "Preempted",
                    "Preempting",
                    format!("Preempted by pod {} on node {node}", by.uid.as_str()),
                )
            }
            EventKind::Remark(remark) => {
                if let Some(about) = &remark.about {
                    regarding = object_reference(about);
                }
                (
                    if remark.is_warning { "Warning" } else { "Normal" },
                    remark.reason,
                    "Scheduling",
                    remark.note.clone(),
                )
            }
        };
        let controller = scheduler.as_str();
        json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": name(event)},
            "eventTime": event.first_at.format(6),
            "series": series(event),
            "reportingController": controller,
            "reportingInstance": self.instance(controller),
            "type": severity,
            "reason": reason,
            "action": action,
            "note": shortened(&note),
            "regarding": regarding,
            "related": related,
        })
    }
}

fn reference(pod: &Pod) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "namespace": pod.namespace(),
        "name": pod.name(),
        "uid": pod.uid().as_str(),
        "resourceVersion": pod.resource_version.as_str(),
    })
}

fn series(event: &Event) -> Option<Value> {
    (event.count > 1).then(|| json!({"count": event.count, "lastObservedTime": event.last_at.format(6)}))
}

fn object_reference(object: &ObjectRef) -> Value {
    json!({
        "apiVersion": object.kind.api_version(),
        "kind": object.kind.kind,
        "namespace": object.namespace.as_str(),
        "name": object.name.as_str(),
        "uid": object.uid.as_str(),
    })
}

fn shortened(note: &str) -> String {
    if note.len() > LONGEST_NOTE { format!("{} ...", cut(note, LONGEST_NOTE - 4)) } else { note.to_owned() }
}

fn name(event: &Event) -> String {
    // A remark can be made at the same instant as the pod's own Event.
    let mark = if let EventKind::Remark(remark) = &event.kind { remark.reason } else { "" };
    unique_name(event.pod.name(), mark, event.first_at)
}

fn unique_name(subject: &str, mark: &str, at: Moment) -> String {
    let suffix = format!(".{}{:x}", mark.to_lowercase(), at.unix().as_nanos());
    format!("{}{suffix}", cut(subject, LONGEST_NAME - suffix.len()).trim_end_matches(['.', '-']))
}
