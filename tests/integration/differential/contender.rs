//! One side of the comparison: a scheduler process, and the scores in its log.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::answer::{NodeScore, Scores};
use crate::support::cluster::http_get;
use crate::support::control_plane::{Api, ControlPlane};
use crate::support::objects::{self, PODS, With};
use crate::support::scheduler::{LogReader, Scheduler, write_config};
use crate::support::wait::eventually;

pub trait Contender {
    fn scheduler_name(&self) -> &str;

    /// Returns once the next pod is sure to be judged against every pod change made so far.
    async fn catch_up(&mut self, api: &Api);

    /// The scores of a pod that has been bound, named as `namespace/name`. Both schedulers log them
    /// before they bind.
    fn scores(&mut self, pod: &str) -> Scores;
}

/// `more` has the settings outside the profile.
fn settings(scheduler_name: &str, profile: &Value, more: &Value) -> Value {
    json!({"profiles": [profile.clone().with(json!({"schedulerName": scheduler_name}))]}).with(more.clone())
}

pub struct Berth {
    log: LogReader,
    process: Scheduler,
}

impl Berth {
    const NAME: &str = "berth";

    pub async fn start(plane: &ControlPlane, profile: &Value) -> Self {
        Self::start_with(plane, profile, &json!({})).await
    }

    pub async fn start_with(plane: &ControlPlane, profile: &Value, more: &Value) -> Self {
        let process = Scheduler::berth(plane, settings(Self::NAME, profile, more), &["-v", "10"]).await;
        Self { log: process.follow_log(), process }
    }

    pub async fn get(&mut self, path: &str) -> String {
        http_get(&self.process.address().await, path).await.1
    }

    /// How many pods it has decided to evict so far.
    pub fn evictions(&self) -> usize {
        self.process.log().matches(r#""message":"evicting pod""#).count()
    }
}

impl Contender for Berth {
    fn scheduler_name(&self) -> &str {
        Self::NAME
    }

    /// berth applies pod events in the order of its one watch, so it is never behind the pod it judges.
    async fn catch_up(&mut self, _: &Api) {}

    fn scores(&mut self, pod: &str) -> Scores {
        let parse = |entry: &Value| {
            let plugins = entry["scores"].as_str()?.split_whitespace().map(|pair| {
                let (plugin, score) = pair.split_once('=')?;
                Some((plugin.to_owned(), score.parse().ok()?))
            });
            let score =
                NodeScore { total: entry["total"].as_i64()?, plugins: plugins.collect::<Option<_>>()? };
            Some((entry["node"].as_str()?.to_owned(), score))
        };
        (&mut self.log)
            .filter_map(|line| serde_json::from_str::<Value>(&line).ok())
            .filter(|entry| entry["message"] == "scored node" && entry["pod"] == pod)
            .map(|entry| parse(&entry).unwrap_or_else(|| panic!("malformed scores: {entry}")))
            .collect()
    }
}

/// kube-scheduler feeds its cache and its queue from separate goroutines, so a new pod can overtake
/// the deletion before it. Once it logs an update to this marker pod, its cache holds all that came
/// earlier. The marker's node does not exist, so it affects no decision.
pub struct KubeScheduler {
    log: LogReader,
    marker_path: String,
    marker_key: String,
    marker_updates: u64,
    process: Scheduler,
    _config: NamedTempFile,
}

impl KubeScheduler {
    const NAME: &str = "reference";

    pub async fn start(plane: &ControlPlane, profile: &Value) -> Self {
        Self::start_with(plane, profile, &json!({}), "").await
    }

    pub async fn start_with(
        plane: &ControlPlane,
        profile: &Value,
        more: &Value,
        feature_gates: &str,
    ) -> Self {
        let marker = objects::pod("", "0", "0")
            .with(json!({"metadata": {"generateName": "marker-"}, "spec": {"nodeName": "nowhere"}}));
        let marker = plane.api.create(PODS, &marker).await;
        let config = write_config(plane, settings(Self::NAME, profile, more));
        let process = Scheduler::spawn(
            Command::new(plane.binary("kube-scheduler"))
                // So that a pod's victims are deleted by the time it is nominated.
                .arg(format!("--feature-gates=SchedulerAsyncPreemption=false,{feature_gates}"))
                .args(["--secure-port=0", "--vmodule=schedule_one=10,eventhandlers=4", "--config"])
                .arg(config.path()),
        );
        let mut started = Self {
            log: process.follow_log(),
            marker_path: objects::object_path(&marker),
            marker_key: format!("default/{}", objects::name(&marker)),
            marker_updates: 0,
            process,
            _config: config,
        };
        started.wait_for_marker("Add event for scheduled pod").await;
        started
    }

    pub async fn stop(self, api: &Api) {
        api.delete(&self.marker_path).await;
    }

    async fn wait_for_marker(&mut self, message: &str) {
        eventually(&format!("kube-scheduler to log {message:?}"), async || {
            assert_eq!(self.process.exit_status(), None, "kube-scheduler ended");
            self.log.find(|line| line.contains(message) && field(line, "pod") == Some(&self.marker_key))
        })
        .await;
    }
}

impl Contender for KubeScheduler {
    fn scheduler_name(&self) -> &str {
        Self::NAME
    }

    async fn catch_up(&mut self, api: &Api) {
        self.marker_updates += 1;
        // Clearing `managedFields` spares the API server most of the cost of the write.
        let patch = json!({"metadata": {"annotations": {"update": self.marker_updates.to_string()}, "managedFields": [{}]}});
        api.patch(&self.marker_path, &patch).await;
        self.wait_for_marker("Update event for scheduled pod").await;
    }

    fn scores(&mut self, pod: &str) -> Scores {
        let mut scores = Scores::new();
        for line in (&mut self.log).filter(|line| field(line, "pod") == Some(pod)) {
            let text = |key| field(&line, key).unwrap_or_else(|| panic!("no {key} in {line}")).to_owned();
            let score = || text("score").parse().expect("a score is an integer");
            if line.contains("Plugin scored node for pod") {
                scores.entry(text("node")).or_default().plugins.insert(text("plugin"), score());
            } else if line.contains("Calculated node's final score for pod") {
                scores.entry(text("node")).or_default().total = score();
            }
        }
        scores
    }
}

/// The value of `key=value` or `key="value"` in a klog line. The value must hold no space.
fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let value = line.split(' ').rev().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))?;
    Some(value.trim_end().trim_matches('"'))
}
