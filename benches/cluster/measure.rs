//! One run: a fresh control plane, its nodes and waiting pods, and one subject to bind them.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::control_plane::{Api, ControlPlane};
use crate::objects::{collection_path, loose_crd};
use crate::observe::{self, pods_path};
use crate::plugins::OBJECTS_PER_CLUSTER;
use crate::process::Scheduler;
use crate::workload::{Scenario, name};
use crate::{offline, verify};

const REQUESTS_IN_FLIGHT: usize = 32;
const EVENT_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A scheduler may drop Events, so only a silence shows that no more will come.
const EVENT_SILENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Subject {
    Berth,
    /// A client that decides nothing and only posts Bindings
    Ceiling,
    /// berth's core with no API server
    Offline,
    KubeScheduler,
}

impl Subject {
    /// kube-scheduler lacks berth's plugins, the ceiling is that of binding alone, and no controller runs offline.
    pub fn can_run(self, scenario: &Scenario) -> bool {
        match self {
            Self::Berth => true,
            Self::Offline => !scenario.is_made_by_berth(),
            Self::KubeScheduler => scenario.plugin.is_none(),
            Self::Ceiling => scenario.plugin.is_none() && scenario.occupants.is_empty(),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

pub struct Measurement {
    pub pods_per_second: f64,
    /// Only a scheduler's process has one.
    pub cost: Option<Cost>,
}

/// What a scheduler used from its start until its last Event was delivered.
#[derive(Clone, Copy)]
pub struct Cost {
    pub cpu_ms_per_pod: f64,
    pub events: usize,
    pub peak_memory_mib: f64,
}

pub async fn run(subject: Subject, scenario: &Scenario) -> Result<Measurement> {
    let run = async {
        match subject {
            Subject::Berth => {
                let berth = Path::new(env!("CARGO_BIN_EXE_berth"));
                schedule(&populate(scenario).await?, berth, &["--listen", "127.0.0.1:0"], scenario).await
            }
            Subject::KubeScheduler => {
                let cluster = populate(scenario).await?;
                schedule(&cluster, &cluster.binary("kube-scheduler"), &[], scenario).await
            }
            Subject::Ceiling => {
                bind_in_turn(&populate(scenario).await?.api, &scenario.nodes, &scenario.pods).await
            }
            Subject::Offline => offline::run(scenario),
        }
    };
    // Ten objects a second is far slower than any healthy run.
    let deadline = Duration::from_secs(60 + (scenario.nodes.len() + scenario.pods.len()) as u64 / 10);
    timeout(deadline, run).await.with_context(|| format!("not finished in {deadline:?}"))?
}

pub async fn populate(scenario: &Scenario) -> Result<ControlPlane> {
    let cluster = ControlPlane::start().await;
    if scenario.plugin.is_some() {
        let crd = loose_crd("csi.aliyun.com/v1alpha1", "NodeLocalStorage", "Cluster");
        cluster.api.create(&collection_path(&crd), &crd).await;
        cluster.install_crds().await;
    }
    let pods = if scenario.is_made_by_berth() { &Vec::new() } else { &scenario.pods };
    for objects in [&scenario.nodes, &scenario.fixtures, &scenario.occupants, pods] {
        post_all(&cluster.api, objects.iter().map(|object| (collection_path(object), object.to_string())))
            .await?;
    }
    Ok(cluster)
}

async fn schedule(
    cluster: &ControlPlane,
    program: &Path,
    args: &[&str],
    scenario: &Scenario,
) -> Result<Measurement> {
    let (earlier_creates, start) = (observe::member_creates(&cluster.api).await?, Instant::now());
    let mut scheduler = Scheduler::start(cluster, program, args, scenario.config())?;
    let drained = async {
        if scenario.is_made_by_berth() {
            observe::all_exist(&cluster.api, scenario.pods.len()).await?;
        }
        bind_rate(&cluster.api, &scenario.pods, start).await
    };
    let pods_per_second = tokio::select! {
        rate = drained => rate?,
        error = scheduler.exited() => return Err(error),
    };
    let cost = cost_at_last_event(&cluster.api, &scheduler, scenario.pods.len()).await?;
    scheduler.stop().await?;

    let (placements, distinct_ips) = observe::placements(&cluster.api).await?;
    verify::check(scenario, &placements)?;
    let ips = if scenario.plugin == Some("FloatingIP") { scenario.pods.len() } else { 0 };
    ensure!(distinct_ips == ips, "the pods have {distinct_ips} different IPs and not {ips}");
    if scenario.is_made_by_berth() {
        let creates = observe::member_creates(&cluster.api).await? - earlier_creates;
        eprint!(
            "{:.3} creates for each object, ",
            creates / (scenario.fixtures.len() * OBJECTS_PER_CLUSTER) as f64
        );
    }
    Ok(Measurement { pods_per_second, cost: Some(cost) })
}

async fn bind_in_turn(api: &Api, nodes: &[Value], pods: &[Value]) -> Result<Measurement> {
    let bindings = pods.iter().zip(nodes.iter().cycle()).map(|(pod, node)| {
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": name(pod)},
            "target": {"kind": "Node", "name": name(node)},
        });
        (format!("{}/{}/binding", pods_path(), name(pod)), binding.to_string())
    });
    let start = Instant::now();
    let (pods_per_second, ()) = tokio::try_join!(bind_rate(api, pods, start), post_all(api, bindings))?;
    Ok(Measurement { pods_per_second, cost: None })
}

async fn bind_rate(api: &Api, pods: &[Value], start: Instant) -> Result<f64> {
    observe::all_bound(api, name(pods.last().context("there are no pods")?)).await?;
    Ok(pods.len() as f64 / start.elapsed().as_secs_f64())
}

async fn cost_at_last_event(api: &Api, scheduler: &Scheduler, pods: usize) -> Result<Cost> {
    let cost_now = |events| -> Result<Cost> {
        Ok(Cost {
            cpu_ms_per_pod: scheduler.cpu_time()?.as_secs_f64() * 1000.0 / pods as f64,
            events,
            peak_memory_mib: scheduler.peak_memory_kib()? as f64 / 1024.0,
        })
    };
    let mut cost = cost_now(observe::event_count(api).await?)?;
    let mut last_arrival = Instant::now();
    while last_arrival.elapsed() < EVENT_SILENCE {
        sleep(EVENT_POLL_INTERVAL).await;
        let events = observe::event_count(api).await?;
        if events > cost.events {
            cost = cost_now(events)?;
            last_arrival = Instant::now();
        }
    }
    Ok(cost)
}

/// Posts each body to its path.
pub async fn post_all(api: &Api, requests: impl Iterator<Item = (String, String)>) -> Result<()> {
    stream::iter(requests)
        .map(Ok)
        .try_for_each_concurrent(REQUESTS_IN_FLIGHT, |(path, body)| async move {
            let request = http::Request::post(&path)
                .header(http::header::CONTENT_TYPE, "application/json")
                .body(body.into_bytes())?;
            api.client.request::<IgnoredAny>(request).await.with_context(|| format!("POST {path}"))?;
            Ok(())
        })
        .await
}
