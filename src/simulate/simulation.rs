//! The core, with every write answered at once.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::executor::block_on;
use futures::future::BoxFuture;
use serde::Deserialize;
#[cfg(test)]
use serde_json::Value;

use crate::config::Config;
use crate::document::Document;
use crate::document::json::text;
use crate::framework::Registry;
use crate::io::{Io, IoError, Request, Transport};
use crate::metrics::Metrics;
use crate::model::{
    ApiKind, Clock, CustomEvent, CustomObject, EventKind, Kind, ManualClock, Moment, ObjectId, PodEvent,
    WatchEvent, wire,
};
use crate::scheduler::{Command, Input, Purpose, Scheduler};

/// A configuration or an object that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InputError(String);

/// Where a pod went, or why it did not fit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    /// The node that it was bound to.
    pub node: Option<String>,
    /// Why it is pending or was evicted.
    pub message: String,
}

/// Lets every write succeed, and stores nothing.
struct Agreeable;

impl Transport for Agreeable {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Bytes, IoError>> {
        let is_a_write =
            request.grpc_address.is_none() && request.server.is_none() && request.method != http::Method::GET;
        let reply =
            is_a_write.then(|| Bytes::from_static(b"{}")).ok_or_else(|| IoError::answered(404, "not found"));
        std::future::ready(reply).boxed()
    }

    fn is_simulated(&self) -> bool {
        true
    }
}

/// A scheduler over a cluster that exists only in memory. Every write succeeds at once, a read finds
/// nothing, an evicted pod is gone at once, and time stands still unless it is advanced.
pub struct Simulation {
    pub(super) scheduler: Scheduler,
    custom_kinds: Vec<&'static ApiKind>,
    pub(super) clock: Rc<ManualClock>,
    io: Io,
}

impl Simulation {
    /// Starts with an empty cluster. `config` is a `KubeSchedulerConfiguration`; `seed` breaks ties.
    pub fn new(config: &str, registry: &Registry, seed: u64) -> Result<Self, InputError> {
        let config = Config::parse(config, registry).map_err(InputError)?;
        let mut simulation = Self::unlisted(config, seed, Moment::default())?;
        simulation.end_lists(&BTreeMap::new());
        Ok(simulation)
    }

    pub(super) fn unlisted(mut config: Config, seed: u64, now: Moment) -> Result<Self, InputError> {
        let metrics = Metrics::new().map_err(|error| InputError(error.to_string()))?;
        let clock = Rc::new(ManualClock::default());
        clock.advance_to(now);
        let custom_kinds = config.caches.kinds();
        config.profiles.iter_mut().for_each(|profile| profile.is_simulated = true);
        let scheduler = Scheduler::new(config, clock.clone(), seed, Arc::new(metrics));
        Ok(Self { scheduler, custom_kinds, clock, io: Io::new(Arc::new(Agreeable)) })
    }

    pub(super) fn end_lists(&mut self, unavailable: &BTreeMap<&'static ApiKind, String>) {
        for mut event in lists_ended(&self.custom_kinds) {
            if let WatchEvent::Custom(kind, event) = &mut event
                && let Some(why) = unavailable.get(kind)
            {
                *event = CustomEvent::Unavailable(why.clone());
            }
            self.scheduler.handle(event.into());
        }
    }

    /// Creates or updates the objects in some YAML or JSON documents, without the API server's defaults.
    pub fn apply(&mut self, manifests: &str) -> Result<(), InputError> {
        self.read(manifests)?.into_iter().for_each(|(applied, _)| self.scheduler.handle(applied.into()));
        Ok(())
    }

    /// Deletes the objects in some YAML or JSON documents. Their kinds and names are enough.
    pub fn delete(&mut self, manifests: &str) -> Result<(), InputError> {
        self.read(manifests)?.into_iter().for_each(|(_, deleted)| self.scheduler.handle(deleted.into()));
        Ok(())
    }

    fn read(&self, manifests: &str) -> Result<Vec<(WatchEvent, WatchEvent)>, InputError> {
        let both = |api_version: &str, kind: &str, json: &str| {
            let first = events_of(api_version, kind, json, &self.custom_kinds).map_err(InputError)?;
            // A plugin may watch one of the core's kinds too.
            let is_shared = matches!(&first.0, WatchEvent::Custom(kind, _) if Kind::ALL.iter().any(|core| core.api() == *kind));
            let second =
                is_shared.then(|| events_of(api_version, kind, json, &[])).transpose().map_err(InputError)?;
            Ok([first].into_iter().chain(second).collect::<Vec<_>>())
        };
        // The YAML parser would take many times longer than the decision.
        if manifests.starts_with('{')
            && let Ok(TypeMeta { api_version, kind }) = serde_json::from_str(manifests)
        {
            return both(api_version, kind, manifests);
        }
        let documents = Document::parse_all(manifests).map_err(InputError)?;
        let events = documents.iter().map(|Document { value, .. }| {
            both(text(&value["apiVersion"]), text(&value["kind"]), &value.to_string())
        });
        events.collect::<Result<Vec<_>, _>>().map(|events| events.concat())
    }

    /// Moves the clock on, for back-offs and deadlines.
    pub fn advance(&mut self, time: Duration) {
        self.clock.advance_to(self.clock.now() + time);
        self.scheduler.fire_timers();
    }

    /// Schedules until nothing is left to try, and returns each binding and each new reason, in order.
    pub fn settle(&mut self) -> Vec<Decision> {
        let mut decisions = Vec::new();
        self.settle_with(|event| decisions.extend(decision(event)));
        decisions
    }

    /// The longest that one decision has taken so far, in real time.
    pub fn longest_decision(&self) -> Duration {
        Duration::from_secs_f64(self.scheduler.planner().metrics.longest_decision.get())
    }

    pub(super) fn settle_with(&mut self, mut on_event: impl FnMut(PodEvent)) {
        loop {
            self.scheduler.fire_timers();
            let decided = self.scheduler.decide();
            let commands = self.scheduler.take_commands();
            if !decided && commands.is_empty() {
                return;
            }
            for command in commands {
                match command {
                    Command::Run(purpose, task) => {
                        let evicted = if let Purpose::Evict(eviction) = &purpose {
                            Some(ObjectId::pod(&eviction.victim.uid))
                        } else {
                            None
                        };
                        self.scheduler.handle(Input::Finished(purpose, block_on(task.run(self.io.clone()))));
                        evicted
                            .into_iter()
                            .for_each(|victim| self.scheduler.handle(WatchEvent::Deleted(victim).into()));
                    }
                    Command::Event(_) => {}
                    Command::WriteCondition(write) => {
                        self.scheduler.handle(Input::ConditionWritten(write.pod.uid.clone(), Ok(())))
                    }
                    Command::PodEvent(event) => on_event(event),
                }
            }
        }
    }
}

fn decision(PodEvent { pod, kind, count, .. }: PodEvent) -> Option<Decision> {
    let (node, message) = match kind {
        EventKind::Scheduled { node } => (Some(node.to_string()), String::new()),
        EventKind::FailedScheduling { message } if count == 1 => (None, message.to_string()),
        EventKind::Preempted { by, .. } => (None, format!("preempted by {by}")),
        EventKind::FailedScheduling { .. } | EventKind::Other(_) => return None,
    };
    Some(Decision { namespace: pod.namespace().to_owned(), name: pod.name().to_owned(), node, message })
}

/// What the watches say once every list has come back empty.
pub(crate) fn lists_ended(custom_kinds: &[&'static ApiKind]) -> impl Iterator<Item = WatchEvent> {
    let custom = custom_kinds.iter().map(|kind| WatchEvent::Custom(kind, CustomEvent::ListEnded));
    custom.chain(Kind::ALL.map(WatchEvent::ListEnded))
}

/// What a watch would say if the object were applied, and if it were deleted.
#[cfg(test)]
pub(crate) fn as_events(
    object: &Value,
    custom_kinds: &[&'static ApiKind],
) -> Result<(WatchEvent, WatchEvent), String> {
    events_of(text(&object["apiVersion"]), text(&object["kind"]), &object.to_string(), custom_kinds)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TypeMeta<'a> {
    api_version: &'a str,
    kind: &'a str,
}

fn events_of(
    api_version: &str,
    kind: &str,
    json: &str,
    custom_kinds: &[&'static ApiKind],
) -> Result<(WatchEvent, WatchEvent), String> {
    let core = Kind::ALL.into_iter().find(|core| core.api().kind == kind);
    if let Some(kind) = custom_kinds.iter().find(|it| it.kind == kind && it.api_version() == api_version) {
        let object = CustomObject::from_json(kind, json.into());
        let deleted = WatchEvent::Custom(kind, CustomEvent::Deleted(object.id.clone()));
        return Ok((WatchEvent::Custom(kind, CustomEvent::Applied(Arc::new(object))), deleted));
    }
    let decoded = wire::decode(
        core.ok_or_else(|| format!("nothing in this configuration reads the kind {kind:?}"))?,
        json,
    );
    let object = decoded
        .object
        .filter(|_| decoded.defect.is_none())
        .ok_or_else(|| decoded.defect.unwrap_or_default())?;
    Ok((WatchEvent::Applied(object.clone()), WatchEvent::Deleted(object.id())))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{With, config, node, pod, priority};

    fn outcomes(simulation: &mut Simulation) -> Vec<(String, Option<String>)> {
        simulation.settle().into_iter().map(|decision| (decision.name, decision.node)).collect()
    }

    #[test]
    fn it_binds_evicts_and_reacts_to_deletions() {
        let mut simulation = Simulation::new(&config(json!({})), &Registry::default(), 1).unwrap();
        let bound = |name: &str| (name.to_owned(), Some("n".to_owned()));
        simulation.apply(&format!("{}\n---\n{}", node("n", "1"), pod("low", "1"))).unwrap();
        assert_eq!(outcomes(&mut simulation), [bound("low")]);

        simulation.apply(&pod("high", "1").with(priority(1)).to_string()).unwrap();
        let decisions = simulation.settle();
        assert!(
            decisions
                .iter()
                .any(|decision| decision.name == "low" && decision.message == "preempted by default/high")
        );
        assert_eq!(decisions.last().unwrap().node.as_deref(), Some("n"));

        simulation.apply(&pod("late", "1").to_string()).unwrap();
        assert_eq!(outcomes(&mut simulation), [("late".to_owned(), None)]);
        simulation.delete("{kind: Pod, metadata: {name: high}}").unwrap();
        assert_eq!(outcomes(&mut simulation), [bound("late")]);
    }

    #[test]
    fn what_it_cannot_use_is_named() {
        let mut simulation = Simulation::new(&config(json!({})), &Registry::default(), 1).unwrap();
        let mut error = |manifest: &str| simulation.apply(manifest).unwrap_err().to_string();
        assert!(error("kind: Secret").contains(r#"the kind "Secret""#));
        assert!(error(&pod("p", "lots").to_string()).contains(r#""lots" is not a quantity"#));
    }
}
