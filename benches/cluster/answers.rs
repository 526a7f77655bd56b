//! How long an explanation holds the scheduling thread, and what `simulate` costs on a large dump.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::time::sleep;

use crate::control_plane::Api;
use crate::objects::{With, collection_path};
use crate::process::{Scheduler, memory_kib};
use crate::requests::post_all;
use crate::stage::Stage;
use crate::workload::{HOSTNAME, NAMESPACE, Workload, name};

const BERTH: &str = env!("CARGO_BIN_EXE_berth");
const QUESTIONS: usize = 50;
const GANG_SIZE: usize = 32;

/// Pods that stay pending, each for other reasons.
fn hopeless(like: &Value) -> Vec<Value> {
    let asking = |name: &str, cpu: &str| {
        let mut pod = like.clone().with(json!({"metadata": {"name": name}}));
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cpu.into();
        pod
    };
    let avoided = json!([{"topologyKey": HOSTNAME, "labelSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": ["app-0", "app-1", "app-2"]}]}}]);
    let rules = json!({"nodeSelector": {"pool": "pool-0"}, "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": avoided}}});
    let group = json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": "stuck", "namespace": NAMESPACE}, "spec": {"minMember": GANG_SIZE}});
    let member = |index: usize| {
        let pod = asking(&format!("member-{index:02}"), if index + 1 == GANG_SIZE { "33" } else { "1" });
        pod.with(json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "stuck"}}}))
    };
    let singles = [asking("too-big", "33"), asking("many-rules", "33").with(json!({"spec": rules})), group];
    singles.into_iter().chain((0..GANG_SIZE).map(member)).collect()
}

async fn seconds_spent(berth: &Api) -> Result<f64> {
    let metrics = berth.client.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
    let sums = metrics.lines().filter(|line| line.starts_with("berth_answer_duration_seconds_sum"));
    sums.map(|line| Ok(line.rsplit(' ').next().unwrap_or(line).parse::<f64>()?)).sum()
}

pub async fn time_explanations(nodes: usize, pods: usize) -> Result<()> {
    let mut scenario = Workload::Spread.scenario(nodes, pods);
    scenario.plugin = Some("Coscheduling");
    let mut stage = Stage::default();
    let cluster = stage.set(&scenario).await?;
    let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let mut scheduler = Scheduler::start(
        cluster,
        &cluster.kubeconfig(),
        Path::new(BERTH),
        &["--listen", &address],
        scenario.config(),
    )?;
    let last = name(scenario.pods.last().context("there are no pods")?);
    tokio::select! {
        bound = crate::observe::all_bound(&cluster.api, last) => bound?,
        error = scheduler.exited() => return Err(error),
    }
    post_all(
        &cluster.api,
        hopeless(&scenario.pods[0]).iter().map(|it| (collection_path(it), it.to_string())),
    )
    .await?;
    // Events would otherwise compete for the processors.
    while crate::observe::event_count(&cluster.api).await? < pods + GANG_SIZE {
        sleep(Duration::from_secs(1)).await;
    }

    let berth =
        Api { client: kube::Client::try_from(kube::Config::new(format!("http://{address}").parse()?))? };
    let explained = ["too-big", "many-rules", "member-00", last, name(&scenario.pods[0])]
        .map(|pod| format!("/explain/{NAMESPACE}/{pod}"));
    for path in explained.iter().map(String::as_str).chain(["/overview"]) {
        let (mut times, mut answer) = (Vec::new(), Value::Null);
        for _ in 0..QUESTIONS {
            let before = seconds_spent(&berth).await?;
            answer = berth.get(path).await;
            times.push((seconds_spent(&berth).await? - before) * 1000.0);
        }
        times.sort_by(f64::total_cmp);
        let (median, most, summary) =
            (times[QUESTIONS / 2], times[QUESTIONS - 1], answer["summary"].as_str().unwrap_or_default());
        println!("{path}: median {median:.2} ms, at most {most:.2} ms. {summary}");
    }
    scheduler.stop().await
}

/// One pod in thirty is pending. Each has about as much that berth does not read as a real one has.
fn write_dump(path: &Path, nodes: usize, pods: usize) -> Result<()> {
    let (scenario, mut file) = (Workload::Basic.scenario(nodes, 1), BufWriter::new(File::create(path)?));
    let variables: Value = (0..20)
        .map(|number| json!({"name": format!("VARIABLE_{number}"), "value": "some value of usual length"}))
        .collect();
    let pod = |index: usize| {
        let mut pod = scenario.pods[0]
            .clone()
            .with(json!({"metadata": {"name": format!("pod-{index}"), "resourceVersion": "1"}}));
        pod["spec"]["containers"][0]["env"] = variables.clone();
        pod["spec"]["nodeName"] =
            (!index.is_multiple_of(30)).then(|| name(&scenario.nodes[index / 30 % nodes])).into();
        pod
    };
    let is_yaml = path.extension().is_some_and(|extension| extension == "yaml");
    write!(
        file,
        "{}",
        if is_yaml {
            "apiVersion: v1\nkind: List\nitems:\n"
        } else {
            r#"{"apiVersion": "v1", "kind": "List", "items": ["#
        }
    )?;
    for (index, object) in scenario.nodes.iter().cloned().chain((0..pods).map(pod)).enumerate() {
        match is_yaml {
            true => write!(file, "{}", serde_saphyr::to_string(&[object])?)?,
            false => write!(file, "{}{object:#}", if index > 0 { ",\n" } else { "" })?,
        }
    }
    write!(file, "{}", if is_yaml { "" } else { "]}" })?;
    Ok(file.flush()?)
}

pub async fn time_dumps(nodes: usize) -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (format, nodes) in
        ["json", "yaml"].into_iter().flat_map(|format| [(format, nodes / 4), (format, nodes)])
    {
        let (path, pods) = (folder.path().join(format!("dump.{format}")), nodes * 30);
        write_dump(&path, nodes, pods)?;
        let (start, mut peak) = (Instant::now(), 0);
        let mut child = Command::new(BERTH)
            .arg("simulate")
            .arg(&path)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let id = child.id().context("simulate has ended")?.to_string();
        while child.try_wait()?.is_none() {
            peak = memory_kib(&id, "VmHWM").unwrap_or(peak);
            sleep(Duration::from_millis(20)).await;
        }
        ensure!(child.wait().await?.success(), "simulate failed on the {format} dump");
        let size = path.metadata()?.len() >> 20;
        println!(
            "{nodes} nodes and {pods} pods in {size} MiB of {format}: {:.1?}, {} MiB",
            start.elapsed(),
            peak >> 10
        );
    }
    Ok(())
}
