//! Events, in the form that kube-scheduler writes them.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use compact_str::CompactString;
use serde_json::json;

use crate::io::{Io, IoError, Request};
use crate::model::wire::outgoing::{ObjectMeta, ObjectReference, Series, WireEvent};
use crate::model::{Event, EventKind, Moment, ObjectRef, Pod, PodEvent, Symbol, Uid};

const LONGEST_NOTE: usize = 1024;
const LONGEST_NAME: usize = 253;
const LONGEST_INSTANCE: usize = 128;

fn cut(text: &str, longest: usize) -> &str {
    &text[..text.floor_char_boundary(longest)]
}

/// What an Event says of a pod. It is a third of the pod's size, and thousands may wait.
pub(crate) struct PodName {
    namespace: Symbol,
    name: CompactString,
    uid: Uid,
    version: CompactString,
    scheduler: Symbol,
}

impl PodName {
    fn of(pod: &Pod) -> Self {
        Self {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            version: pod.resource_version.clone(),
            scheduler: pod.spec.scheduler_name.clone(),
        }
    }

    fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: "v1".into(),
            kind: "Pod".into(),
            namespace: self.namespace.as_str().into(),
            name: self.name.as_str().into(),
            uid: self.uid.as_str().into(),
            resource_version: self.version.as_str().into(),
        }
    }
}

/// An Event that waits to be written.
pub(crate) enum QueuedEvent {
    Scheduled(PodName, Symbol, Moment),
    OfPod(PodEvent),
    OfPlugin(Box<Event>, Moment),
}

impl From<PodEvent> for QueuedEvent {
    fn from(event: PodEvent) -> Self {
        match event.kind {
            EventKind::Scheduled { node } => Self::Scheduled(PodName::of(&event.pod), node, event.first_at),
            _ => Self::OfPod(event),
        }
    }
}

impl QueuedEvent {
    pub(crate) fn subject(&self) -> String {
        match self {
            Self::Scheduled(pod, ..) => format!("{}/{}", pod.namespace, pod.name),
            Self::OfPod(event) => event.pod.to_string(),
            Self::OfPlugin(event, _) => event.regarding.path(),
        }
    }
}

/// What an Event reports.
struct News<'a> {
    regarding: ObjectReference,
    is_warning: bool,
    reason: &'a str,
    action: &'a str,
    note: String,
}

pub(crate) struct EventWriter {
    pub io: Io,
    pub hostname: String,
}

impl EventWriter {
    /// An Event's name is fixed beforehand, so trying again after an unknown outcome cannot double it.
    pub(crate) async fn write(&self, event: &QueuedEvent) -> Result<(), IoError> {
        let body = Arc::new(match event {
            QueuedEvent::Scheduled(pod, node, at) => self.scheduled(pod, node, *at),
            QueuedEvent::OfPod(event) => self.about_a_pod(event),
            QueuedEvent::OfPlugin(event, at) => self.about_anything(event, "berth", *at),
        });
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_secs(2));
        match (|| self.write_once(&body)).retry(backoff).when(IoError::is_uncertain).await {
            Err(error) if error.status() == Some(409) => Ok(()),
            result => result,
        }
    }

    async fn write_once(&self, event: &Arc<WireEvent>) -> Result<(), IoError> {
        // Events about cluster-wide objects live in the default namespace.
        let namespace = Some(event.regarding.namespace.as_str()).filter(|it| !it.is_empty());
        let collection =
            ["/apis/events.k8s.io/v1/namespaces/", namespace.unwrap_or("default"), "/events"].concat();
        if let Some(series) = &event.series {
            let path = format!("{collection}/{}", event.metadata.name);
            match self.io.send(Request::merge_patch(path, json!({"series": series}).to_string())).await {
                // The first of the series has expired or was never stored.
                Err(error) if error.status() == Some(404) => {}
                result => return result.map(drop),
            }
        }
        self.io.send(Request::create_object(collection, event.clone())).await.map(drop)
    }

    /// `mark` tells apart the names of Events that are made at one instant.
    fn body(&self, news: News, controller: &str, mark: &str, at: Moment) -> WireEvent {
        let News { regarding, is_warning, reason, action, note } = news;
        let suffix = format!(".{}{:x}", mark.to_lowercase(), at.unix().as_nanos());
        let name = cut(&regarding.name, LONGEST_NAME - suffix.len()).trim_end_matches(['.', '-']);
        WireEvent {
            metadata: ObjectMeta { name: [name, &suffix].concat(), ..ObjectMeta::default() },
            event_time: at.into(),
            reporting_controller: controller.into(),
            reporting_instance: cut(&[controller, "-", &self.hostname].concat(), LONGEST_INSTANCE).into(),
            r#type: if is_warning { "Warning" } else { "Normal" }.into(),
            reason: reason.into(),
            action: action.into(),
            note: if note.len() > LONGEST_NOTE {
                format!("{} ...", cut(&note, LONGEST_NOTE - 4))
            } else {
                note
            },
            regarding,
            related: None,
            series: None,
        }
    }

    fn about_anything(&self, event: &Event, controller: &str, at: Moment) -> WireEvent {
        let Event { regarding: ObjectRef { kind, namespace, name, uid }, action, is_warning, reason, note } =
            event;
        let regarding = ObjectReference {
            api_version: kind.api_version(),
            kind: kind.kind.into(),
            namespace: namespace.as_str().into(),
            name: name.as_str().into(),
            uid: uid.as_str().into(),
            resource_version: String::new(),
        };
        self.body(
            News { regarding, is_warning: *is_warning, reason, action, note: note.clone() },
            controller,
            reason,
            at,
        )
    }

    fn scheduled(&self, pod: &PodName, node: &Symbol, at: Moment) -> WireEvent {
        let note = ["Successfully assigned ", &pod.namespace, "/", &pod.name, " to ", node].concat();
        let news = News {
            regarding: pod.reference(),
            is_warning: false,
            reason: "Scheduled",
            action: "Binding",
            note,
        };
        self.body(news, &pod.scheduler, "", at)
    }

    fn about_a_pod(&self, PodEvent { pod, kind, first_at, last_at, count }: &PodEvent) -> WireEvent {
        let pod = PodName::of(pod);
        let (reason, action, note, by) = match kind {
            EventKind::Other(event) => return self.about_anything(event, &pod.scheduler, *first_at),
            EventKind::Scheduled { node } => return self.scheduled(&pod, node, *first_at),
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
                Some(PodName::of(by)),
            ),
        };
        let is_warning = matches!(kind, EventKind::FailedScheduling { .. });
        let news = News { regarding: pod.reference(), is_warning, reason, action, note };
        WireEvent {
            related: by.as_ref().map(PodName::reference),
            series: (*count > 1).then(|| Series { count: *count, last_observed_time: (*last_at).into() }),
            ..self.body(news, &by.as_ref().unwrap_or(&pod).scheduler, "", *first_at)
        }
    }
}
