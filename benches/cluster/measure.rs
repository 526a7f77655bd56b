//! One run: a control plane with its nodes and waiting pods, and one subject to bind them.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::control_plane::{Api, ControlPlane};
use crate::distance::Relay;
use crate::latency::{self, Latency};
use crate::observe::{self, pods_path};
use crate::plugins::OBJECTS_PER_CLUSTER;
use crate::process::Scheduler;
use crate::requests::post_all;
use crate::stage::Stage;
use crate::workload::{OCCUPANT, Scenario, name};
use crate::{claims, offline, realistic, verify};

/// Scoring every node, kube-scheduler gets only one in this many pods, to save time.
const SHARE_WHEN_SCORING_ALL: usize = 5;
const EVENT_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A scheduler may drop Events, so only a silence shows that no more will come.
const EVENT_SILENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Subject {
    Berth,
    /// berth with 50 ms added to each request, on the basic workload
    Distant,
    /// A client that decides nothing and only posts Bindings
    Ceiling,
    KubeScheduler,
    /// kube-scheduler scoring every node, as berth does
    KubeScoringAll,
    /// berth's core with no API server
    Offline,
}

impl Subject {
    /// kube-scheduler lacks berth's plugins, the ceiling is that of binding alone, and no controller runs offline.
    pub fn can_run(self, scenario: &Scenario) -> bool {
        match self {
            Self::Berth => true,
            Self::Distant => scenario.is_basic,
            Self::Offline => !scenario.is_made_by_berth(),
            Self::KubeScheduler => scenario.plugin.is_none(),
            Self::Ceiling | Self::KubeScoringAll => {
                scenario.plugin.is_none() && scenario.occupants.is_empty() && !scenario.has_claims
            }
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

#[derive(Default)]
pub struct Measurement {
    pub pods_per_second: f64,
    /// Only a scheduler's process has one.
    pub cost: Option<Cost>,
    pub first_bind: Option<Duration>,
    pub latency: Option<Latency>,
}

/// What a scheduler used from its start until its last Event was delivered.
#[derive(Clone, Copy)]
pub struct Cost {
    pub cpu_ms_per_pod: f64,
    pub events: usize,
    pub peak_memory_mib: f64,
}

/// Only the main round goes on to the latecomers.
pub async fn run(
    subject: Subject,
    scenario: &Scenario,
    stage: &mut Stage,
    is_main_round: bool,
) -> Result<Measurement> {
    let mut scenario = scenario.clone();
    if !is_main_round
        || scenario.plugin.is_some()
        || matches!(subject, Subject::KubeScoringAll | Subject::Distant)
    {
        scenario.latecomers.clear();
    }
    let mut config = scenario.config();
    if subject == Subject::KubeScoringAll {
        scenario.pods.truncate(scenario.pods.len().div_ceil(SHARE_WHEN_SCORING_ALL));
        config["percentageOfNodesToScore"] = 100.into();
    }
    let run = async {
        if subject == Subject::Offline {
            stage.clear();
            return offline::run(&scenario);
        }
        let cluster = stage.set(&scenario).await?;
        let (program, args): (_, &[&str]) = match subject {
            Subject::Ceiling => return bind_in_turn(&cluster.api, &scenario.nodes, &scenario.pods).await,
            Subject::Berth | Subject::Distant => {
                (env!("CARGO_BIN_EXE_berth").into(), &["--listen", "127.0.0.1:0"])
            }
            _ => (cluster.binary("kube-scheduler"), &[]),
        };
        let relay = if subject == Subject::Distant { Some(Relay::start(cluster).await?) } else { None };
        let kubeconfig =
            relay.as_ref().map_or_else(|| cluster.kubeconfig(), |relay| relay.kubeconfig.clone());
        let changing = if scenario.is_realistic { scenario.occupants.as_slice() } else { &[] };
        let restarts = 1 + observe::event_count(&cluster.api).await?;
        tokio::select! {
            measurement = schedule(cluster, &kubeconfig, &program, args, config, &scenario) => measurement,
            Err(error) = realistic::keep_changing(&cluster.api, changing, restarts) => Err(error),
        }
    };
    // Ten objects a second is far slower than any healthy run.
    let objects = scenario.nodes.len() + scenario.occupants.len() + scenario.pods.len();
    let deadline = Duration::from_secs(60 + objects as u64 / 10);
    timeout(deadline, run).await.with_context(|| format!("not finished in {deadline:?}"))?
}

async fn schedule(
    cluster: &ControlPlane,
    kubeconfig: &Path,
    program: &Path,
    args: &[&str],
    config: Value,
    scenario: &Scenario,
) -> Result<Measurement> {
    let api = &cluster.api;
    let (earlier_creates, earlier_events) =
        (observe::member_creates(api).await?, observe::event_count(api).await?);
    let mut bound = Box::pin(observe::watch_bound(api, &format!("!{OCCUPANT}")).await?);
    let start = Instant::now();
    let mut scheduler = Scheduler::start(cluster, kubeconfig, program, args, config)?;
    let drained = async {
        observe::next_bound(&mut bound).await?;
        let first_bind = start.elapsed();
        drop(bound);
        if scenario.is_made_by_berth() {
            observe::all_exist(api, scenario.pods.len()).await?;
        }
        anyhow::Ok((Some(first_bind), bind_rate(api, &scenario.pods, start).await?))
    };
    let (first_bind, pods_per_second) = tokio::select! {
        figures = drained => figures?,
        error = scheduler.exited() => return Err(error),
    };
    let mut cost = cost_at_last_event(api, &scheduler, scenario.pods.len()).await?;
    cost.events -= earlier_events;
    check_outcome(cluster, scenario, earlier_creates).await?;
    let latency = match scenario.latecomers.is_empty() {
        true => None,
        false => Some(latency::of_latecomers(api, scenario).await?),
    };
    scheduler.stop().await?;
    Ok(Measurement { pods_per_second, cost: Some(cost), first_bind, latency })
}

async fn check_outcome(cluster: &ControlPlane, scenario: &Scenario, earlier_creates: f64) -> Result<()> {
    // Nothing can evict the realistic workload's running pods, and they would take a minute to read.
    let (mut placements, distinct_ips) = observe::placements(&cluster.api, !scenario.is_realistic).await?;
    if scenario.is_realistic {
        placements.extend(scenario.placements_at_start());
    }
    verify::check(scenario, &placements)?;
    if scenario.has_claims {
        claims::check(&cluster.api, scenario, &placements).await?;
    }
    let ips = if scenario.plugin == Some("FloatingIP") { scenario.pods.len() } else { 0 };
    ensure!(distinct_ips == ips, "the pods have {distinct_ips} different IPs and not {ips}");
    if scenario.is_made_by_berth() {
        let creates = observe::member_creates(&cluster.api).await? - earlier_creates;
        eprint!(
            "{:.3} creates for each object, ",
            creates / (scenario.fixtures.len() * OBJECTS_PER_CLUSTER) as f64
        );
    }
    Ok(())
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
    Ok(Measurement { pods_per_second, ..Measurement::default() })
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
