//! Turning what has happened to pods back into pods that have yet to arrive.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use crate::config::Config;
use crate::document::FieldError;
use crate::document::json::{at, items, remove, set_default, text};
use crate::model::Moment;
use crate::simulate::Inventory;
use crate::simulate::inventory::{JOB, POD, WORKLOADS};
use crate::simulate::item::{Item, Key};

const RUN_SECONDS: &str = "replay.berth/run-seconds";
/// Ten years. Pods that wait are tried every few minutes, so the time that is replayed has to have a bound.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

fn moment(value: &Value) -> Option<Moment> {
    Moment::parse(text(value))
}

/// `None` is for ever.
fn run_time(pod: &Value) -> Result<Option<Duration>, FieldError> {
    let (status, declared) = (&pod["status"], &pod["metadata"]["annotations"][RUN_SECONDS]);
    let time = if !declared.is_null() {
        let seconds = text(declared).trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
        let wrong = format!("expected a number of seconds, up to ten years, but found {declared}");
        Some(
            seconds
                .filter(|it| *it <= LONGEST)
                .ok_or_else(|| FieldError::new(format!("metadata.annotations.{RUN_SECONDS}"), wrong))?,
        )
    } else if matches!(text(&status["phase"]), "Succeeded" | "Failed") {
        let containers =
            ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|list| items(&status[list]));
        let times = |field: &'static str| {
            containers.clone().filter_map(move |it| moment(&it["state"]["terminated"][field]))
        };
        let changes =
            || items(&status["conditions"]).iter().filter_map(|it| moment(&it["lastTransitionTime"]));
        let (start, end) = (
            moment(&status["startTime"]).or(times("startedAt").min()),
            times("finishedAt").max().or(changes().max()),
        );
        Some(start.zip(end).map(|(start, end)| end.since(start).min(LONGEST)).unwrap_or_default())
    } else {
        None
    };
    // The kubelet would stop it then.
    let deadline =
        pod["spec"]["activeDeadlineSeconds"].as_u64().map(|it| Duration::from_secs(it).min(LONGEST));
    Ok(time.into_iter().chain(deadline).min())
}

/// Its new pods arrive when it did, and run as long as it says or did.
fn rewind_workload(workload: &mut Value, is_a_job: bool, has_pods: bool) {
    let status = remove(workload, "", "status").unwrap_or_default();
    let ran = moment(&status["startTime"]).zip(moment(&status["completionTime"]).or_else(|| {
        let has_failed = |it: &&Value| it["type"] == "Failed" && it["status"] == "True";
        moment(&items(&status["conditions"]).iter().find(has_failed)?["lastTransitionTime"])
    }));
    let ran = ran.map(|(start, end)| Value::from(end.since(start).as_secs().to_string()));
    let metadata = workload["metadata"].clone();
    if let Some(template) = workload.pointer_mut("/spec/template").filter(|it| it.is_object()) {
        set_default(template, &["metadata", "creationTimestamp"], &metadata["creationTimestamp"]);
        set_default(
            template,
            &["metadata", "annotations", RUN_SECONDS],
            &metadata["annotations"][RUN_SECONDS],
        );
        set_default(template, &["metadata", "annotations", RUN_SECONDS], &ran.unwrap_or_default());
    }
    if is_a_job && has_pods {
        *at(workload, &["spec", "parallelism"]) = 0.into();
    }
}

impl Inventory {
    /// Makes every pod pending, but for the daemons that are bound. Returns how long each runs.
    pub(super) fn rewind(&mut self, config: &Config) -> anyhow::Result<HashMap<Key, Option<Duration>>> {
        let of_jobs = self.of_kind(POD).filter(|pod| pod.is_owned_by("Job"));
        let with_pods: HashSet<Key> = of_jobs
            .filter_map(|pod| Some(Key::new(JOB, &pod.key.namespace, &pod.owner.as_ref()?.1)))
            .collect();
        for key in WORKLOADS.into_iter().flat_map(|kind| self.keys(kind, |_| true)).collect::<Vec<_>>() {
            self.edit(&key, |workload| rewind_workload(workload, key.kind == JOB, with_pods.contains(&key)));
        }
        self.expand_workloads()?;
        self.expand_for_operators(true)?;
        // Each pod runs for its own time, so no rollout waits for another.
        std::mem::take(&mut self.rollouts)
            .iter()
            .flat_map(|it| &it.old)
            .for_each(|pod| drop(self.remove(pod)));
        self.expand_for_plugins(&config.caches)?;
        self.admit()?;
        let mut run_times = HashMap::default();
        let stays =
            |pod: &Item| pod.node.is_some() && (pod.is_owned_by("DaemonSet") || pod.is_owned_by("Node"));
        for key in self.keys(POD, |pod| !stays(pod)) {
            let Some(item) = self.get(&key) else { continue };
            let (mut pod, origin) = (item.value(), item.origin.clone());
            run_times.insert(key.clone(), run_time(&pod).map_err(|error| item.blame(error))?);
            let created = &pod["metadata"]["creationTimestamp"];
            if !created.is_null() && moment(created).is_none() {
                let wrong = format!("expected a time such as 2026-01-31T12:00:00Z, but found {created}");
                return Err(item.blame(FieldError::new("metadata.creationTimestamp", wrong)));
            }
            for (parent, field) in [("", "status"), ("/spec", "nodeName"), ("/metadata", "deletionTimestamp")]
            {
                remove(&mut pod, parent, field);
            }
            self.removed_pods.insert(key.clone());
            self.put(key, pod, origin);
        }
        for key in self
            .all()
            .filter(|it| it.key.kind.kind == "PodGroup")
            .map(|it| it.key.clone())
            .collect::<Vec<_>>()
        {
            self.edit(&key, |group| drop(remove(group, "", "status")));
        }
        self.prepare_volumes()?;
        self.prepare_claims()?;
        let span = self.latest.since(self.first_arrival());
        anyhow::ensure!(
            span <= LONGEST,
            "the pods arrive over more than ten years; check their creationTimestamp"
        );
        Ok(run_times)
    }

    pub(super) fn first_arrival(&self) -> Moment {
        let pending = self.of_kind(POD).filter(|pod| pod.node.is_none());
        pending.filter_map(|pod| pod.created).min().unwrap_or(self.latest)
    }
}
