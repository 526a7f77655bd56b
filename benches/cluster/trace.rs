//! A week of a real GPU trace through `berth replay`, beside two yardsticks that count only GPUs.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use berth_scheduler::Moment;
use serde_json::{Value, json};

use crate::objects::With;
use crate::workload;
use crate::yardstick::{self, GPUS_PER_NODE, Job, NODES};

const DAY: u64 = 86_400;
const WEEK: u64 = 7 * DAY;
const LARGE: u64 = 32;
const GPU: &str = "nvidia.com/gpu";

#[derive(Clone, Copy, PartialEq)]
enum Policy {
    WithLimits,
    WithoutLimits,
    /// With limits, and each tenant a queue of weight 1.
    Queues,
}

fn read(path: &Path, first_day: u64) -> Result<Vec<Job>> {
    let text = std::fs::read_to_string(path).with_context(|| format!("read {}", path.display()))?;
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    ensure!(
        lines.next() == Some("submit,tenant,duration,gpus"),
        "the trace must have the columns submit,tenant,duration,gpus"
    );
    let mut jobs = Vec::new();
    for line in lines {
        let fields = line.split(',').map(|it| it.trim().parse()).collect::<Result<Vec<u64>, _>>();
        let Ok(&[submit, tenant, duration, gpus]) = fields.as_deref() else {
            anyhow::bail!("{line:?} is not four whole numbers")
        };
        let submit = submit.checked_sub(first_day * DAY).filter(|it| *it < WEEK);
        jobs.extend(submit.map(|submit| Job { submit, tenant, duration, gpus }));
    }
    ensure!(!jobs.is_empty(), "the trace has no job in the week from day {first_day}");
    Ok(jobs)
}

fn objects(jobs: &[Job], policy: Policy) -> Vec<Value> {
    let gpus = json!({GPU: GPUS_PER_NODE.to_string()});
    let with_gpus = json!({"metadata": {"labels": {"nvidia.com/gpu.present": "true"}}, "status": {"capacity": gpus, "allocatable": gpus}});
    let mut all: Vec<Value> = (0..NODES).map(|index| workload::node(index).with(with_gpus.clone())).collect();
    let tenants: BTreeSet<u64> =
        jobs.iter().filter(|_| policy == Policy::Queues).map(|job| job.tenant).collect();
    all.extend(tenants.iter().map(|it| json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": format!("tenant-{it}")}})));
    for (number, job) in jobs.iter().enumerate() {
        let (name, (members, each)) = (format!("job-{number}"), job.shape());
        let created = (Moment::default() + std::time::Duration::from_secs(DAY + job.submit)).format(0);
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"creationTimestamp": created, "annotations": {
                "replay.berth/run-seconds": job.duration.to_string(),
                "scheduling.volcano.sh/queue-name": format!("tenant-{}", job.tenant),
            }},
            "spec": {
                "activeDeadlineSeconds": (policy != Policy::WithoutLimits).then_some(job.duration),
                "terminationGracePeriodSeconds": 0,
                "containers": [{"name": "main", "image": "app", "resources": {"limits": {GPU: each}}}],
            },
        });
        if members > 1 {
            pod["metadata"]["labels"] = json!({"scheduling.x-k8s.io/pod-group": name});
            let metadata = json!({"name": name, "creationTimestamp": created});
            all.push(json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": metadata, "spec": {"minMember": members}}));
        }
        all.extend(
            (0..members)
                .map(|member| pod.clone().with(json!({"metadata": {"name": format!("{name}-{member}")}}))),
        );
    }
    all
}

/// A job is surely within its share if all that its tenant has asked for, and is not done with, fits in an equal part.
fn print_waits_within_share(jobs: &[Job], waits: &[f64], starts: &[f64]) {
    let tenants: BTreeSet<u64> = jobs.iter().map(|job| job.tenant).collect();
    let part = NODES as u64 * GPUS_PER_NODE / tenants.len() as u64;
    let is_within_share = |number: &usize| {
        let Job { submit, tenant, .. } = jobs[*number];
        let is_unfinished = |(other, start): &(&Job, &f64)| {
            other.tenant == tenant
                && other.submit <= submit
                && jobs[0].submit + **start as u64 + other.duration > submit
        };
        jobs.iter()
            .zip(starts)
            .filter(is_unfinished)
            .map(|(job, _)| job.shape().0 as u64 * job.shape().1)
            .sum::<u64>()
            <= part
    };
    let first_waits = (0..jobs.len()).filter(is_within_share).map(|number| waits[number]);
    let (count, waited, longest) = first_waits.fold((0, 0, 0.0), |(count, waited, longest), wait| {
        (count + 1, waited + usize::from(wait > 1.0), wait.max(longest))
    });
    eprintln!(
        "With queues, {count} jobs arrived within their share. {waited} waited over a second, and the longest {longest:.0} s."
    );
}

/// Each job's wait in seconds, the part of the GPUs that was used, and the evictions.
fn replay(jobs: &[Job], policy: Policy) -> Result<(Vec<f64>, f64, u64)> {
    let folder = tempfile::tempdir()?;
    let (input, config) = (folder.path().join("week.json"), folder.path().join("config.yaml"));
    std::fs::write(
        &input,
        objects(jobs, policy).iter().map(|object| format!("{object}\n")).collect::<String>(),
    )?;
    let mut packing: Value = serde_saphyr::from_str(include_str!("../../config/gpu-packing.yaml"))?;
    let enabled = packing["profiles"][0]["plugins"]["multiPoint"]["enabled"]
        .as_array_mut()
        .context("no plugin is enabled")?;
    enabled.extend((policy == Policy::Queues).then(|| json!({"name": "Queues"})));
    std::fs::write(&config, packing.to_string())?;
    let output = Command::new(env!("CARGO_BIN_EXE_berth"))
        .args(["replay", "-o", "json", "--config"])
        .args([config, input])
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let (report, mut waits): (Value, _) = (serde_json::from_slice(&output.stdout)?, vec![0.0; jobs.len()]);
    let (mut starts, mut first_waits) = (waits.clone(), waits.clone());
    for pod in report["pods"].as_array().context("no pods")? {
        let number: usize =
            pod["name"].as_str().and_then(|name| name.split('-').nth(1)).context("no name")?.parse()?;
        starts[number] = pod["startSeconds"].as_f64().unwrap_or_default();
        first_waits[number] =
            pod["firstWaitSeconds"].as_f64().unwrap_or(f64::INFINITY).max(first_waits[number]);
        waits[number] =
            pod["waitSeconds"].as_f64().with_context(|| format!("{pod} never started"))?.max(waits[number]);
    }
    if policy == Policy::Queues {
        print_waits_within_share(jobs, &first_waits, &starts);
    }
    Ok((
        waits,
        report["utilization"][GPU].as_f64().context("no utilization")?,
        report["evictions"].as_u64().unwrap_or(0),
    ))
}

fn print_row(name: &str, jobs: &[Job], (waits, used, evictions): (Vec<f64>, f64, u64), seconds: f64) {
    let longest = jobs
        .iter()
        .zip(&waits)
        .filter(|(job, _)| job.gpus >= LARGE)
        .map(|(_, wait)| *wait)
        .fold(0.0, f64::max);
    let mean = waits.iter().sum::<f64>() / waits.len() as f64;
    println!(
        "| {name} | {:.2} | {:.1} | {:.1}% | {evictions} | {seconds:.0} |",
        mean / 3600.0,
        longest / 3600.0,
        used * 100.0
    );
}

pub fn run(path: &Path, first_days: &[u64]) -> Result<()> {
    for first_day in first_days {
        let jobs = read(path, *first_day)?;
        println!(
            "\nDays {first_day} to {}: {} jobs on {NODES} nodes of {GPUS_PER_NODE} GPUs\n",
            first_day + 6,
            jobs.len()
        );
        println!(
            "| Policy | Mean wait, h | Longest wait of {LARGE} GPUs or more, h | GPUs used | Evictions | Seconds |\n|---|---|---|---|---|---|"
        );
        for (name, backfills) in [("Greedy", false), ("EASY backfill", true)] {
            let (waits, used) = yardstick::run(&jobs, backfills);
            print_row(name, &jobs, (waits, used, 0), 0.0);
        }
        for (name, policy) in [
            ("berth", Policy::WithLimits),
            ("berth, no limits", Policy::WithoutLimits),
            ("berth, queues", Policy::Queues),
        ] {
            let start = Instant::now();
            print_row(name, &jobs, replay(&jobs, policy)?, start.elapsed().as_secs_f64());
        }
    }
    Ok(())
}
