//! The `PodScheduled` condition and Events, in the form that kube-scheduler writes them.

use std::time::{Duration, SystemTime};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::io::{Io, IoError, Request};
use crate::model::{ConditionWrite, Event, EventKind, Moment};

const LONGEST_NOTE: usize = 1024;
const LONGEST_NAME: usize = 253;
const LONGEST_INSTANCE: usize = 128;
const EVENT_TRIES: u32 = 4;

fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time).unwrap_or_default()
}

fn micro_time(moment: Moment) -> String {
    format!("{:.6}", timestamp(SystemTime::UNIX_EPOCH + moment.unix()))
}

fn cut(text: &str, longest: usize) -> &str {
    &text[..text.floor_char_boundary(longest)]
}

pub(crate) async fn write_condition(
    io: Io,
    ConditionWrite { pod, condition }: ConditionWrite,
) -> Result<(), IoError> {
    let mut stored = json!({
        "type": "PodScheduled",
        "status": "False",
        "reason": condition.reason.as_str(),
        "message": condition.message.as_str(),
        "observedGeneration": condition.observed_generation,
    });
    if pod.unscheduled.is_none() {
        stored["lastTransitionTime"] = format!("{:.0}", timestamp(SystemTime::now())).into();
    }
    let patch = json!({
        "metadata": {"resourceVersion": pod.resource_version.as_str()},
        "status": {"conditions": [stored]},
    });
    io.send(Request::strategic_patch(format!("{}/status", pod.path()), patch.to_string())).await.map(drop)
}

pub(crate) struct EventWriter {
    pub io: Io,
    pub hostname: String,
}

impl EventWriter {
    /// An Event's name is fixed beforehand, so trying again after an unknown outcome cannot double it.
    pub(crate) async fn write(&self, event: &Event) -> Result<(), IoError> {
        let mut tries = 1;
        loop {
            match self.write_once(event).await {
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

    fn body(&self, event: &Event) -> Value {
        let pod = &event.pod;
        let (severity, reason, action, note) = match &event.kind {
            EventKind::Scheduled { node } => {
                ("Normal", "Scheduled", "Binding", format!("Successfully assigned {pod} to {node}"))
            }
            EventKind::FailedScheduling { message } => {
                ("Warning", "FailedScheduling", "Scheduling", message.to_string())
            }
        };
        let note =
            if note.len() > LONGEST_NOTE { format!("{} ...", cut(&note, LONGEST_NOTE - 4)) } else { note };
        let controller = pod.spec.scheduler_name.as_str();
        json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": name(event)},
            "eventTime": micro_time(event.first_at),
            "series": series(event),
            "reportingController": controller,
            "reportingInstance": cut(&format!("{controller}-{}", self.hostname), LONGEST_INSTANCE),
            "type": severity,
            "reason": reason,
            "action": action,
            "note": note,
            "regarding": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": pod.namespace(),
                "name": pod.name(),
                "uid": pod.uid().as_str(),
                "resourceVersion": pod.resource_version.as_str(),
            },
        })
    }
}

fn series(event: &Event) -> Option<Value> {
    (event.count > 1).then(|| json!({"count": event.count, "lastObservedTime": micro_time(event.last_at)}))
}

fn name(event: &Event) -> String {
    let suffix = format!(".{:x}", event.first_at.unix().as_nanos());
    let pod = cut(event.pod.name(), LONGEST_NAME - suffix.len()).trim_end_matches(['.', '-']);
    format!("{pod}{suffix}")
}
