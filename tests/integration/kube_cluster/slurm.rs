//! Real Slurm, started from the generated pods and files, each pod in namespaces of its own.

use std::fs;
use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;
use crate::support::cluster::project_file;
use crate::support::objects::node;

const NAMES: [&str; 4] = ["demo-controller-0", "demo-cpu-0", "demo-cpu-1", "demo-cpu-2"];

/// A network that is cut off from the machine's.
async fn start_bridge() -> Scheduler {
    let script = "ip link add pods up type bridge && echo up && exec sleep 3600";
    let bridge = Scheduler::spawn(Command::new("unshare").args(["--net", "sh", "-c", script]));
    eventually("the bridge", async || (bridge.log() == "up\n").then_some(())).await;
    bridge
}

/// As the kubelet does for a ConfigMap, a Secret and headless services.
async fn project_files(api: &Api, shared: &Path, pods: usize) {
    let write = |path: &str, content: &[u8]| {
        fs::create_dir_all(shared.join(path).parent().unwrap()).unwrap();
        fs::write(shared.join("next"), content).unwrap();
        fs::rename(shared.join("next"), shared.join(path)).unwrap();
    };
    let hosts = NAMES.iter().zip(1..=pods).map(|(name, number)| format!("10.77.0.{number} {name}\n"));
    fs::write(shared.join("hosts"), hosts.collect::<String>() + "127.0.0.1 localhost\n").unwrap();
    for (name, content) in api.get(FILES).await["data"].as_object().unwrap() {
        write(&format!("files/{name}"), content.as_str().unwrap().as_bytes());
    }
    let key = api.get(KEY).await["data"]["munge.key"].take();
    write("secret/munge.key", &BASE64_STANDARD.decode(key.as_str().unwrap()).unwrap());
}

async fn start_pod(api: &Api, shared: &Path, bridge: &Scheduler, number: usize) -> Scheduler {
    let name = NAMES[number - 1];
    let main = api.pod(name).await["spec"]["containers"][0].take();
    let value = |variable: &Value| match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
        Some("metadata.name") => name.to_owned(),
        Some(_) => format!("10.77.0.{number}"),
        None => variable["value"].as_str().unwrap().to_owned(),
    };
    let variables =
        main["env"].as_array().unwrap().iter().map(|it| (it["name"].as_str().unwrap(), value(it)));
    Scheduler::spawn(
        Command::new("unshare")
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .envs(variables)
            .args(["--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child"])
            .arg(project_file("tests/integration/kube_cluster/pod.sh"))
            .arg(shared)
            .args([&bridge.pid().to_string(), name, &number.to_string()])
            .args(main["command"].as_array().unwrap().iter().map(|word| word.as_str().unwrap())),
    )
}

/// Waits for a command in the pod to print these lines, in any order.
async fn await_output(pod: &Scheduler, command: &str, expected: &[&str]) {
    eventually(&format!("`{command}` to print {expected:?}"), async || {
        let output = tokio::process::Command::new("nsenter")
            .args(["--net", "--mount", "--uts", &format!("--target={}", pod.pid())])
            .arg(format!("--pid=/proc/{}/ns/pid_for_children", pod.pid()))
            .args(["timeout", "20"])
            .args(command.split(' '))
            .output();
        let printed = String::from_utf8(output.await.unwrap().stdout).unwrap();
        let mut lines: Vec<_> = printed.lines().collect();
        lines.sort_unstable();
        (lines == expected).then(|| println!("$ {command}\n{printed}"))
    })
    .await;
}

#[tokio::test]
#[ignore = "needs root and Slurm: run `make slurm`"]
async fn real_slurm_lists_its_nodes_runs_a_job_and_takes_in_a_new_node() {
    let plane = start_plane("garbagecollector").await;
    let (api, shared, _berth) = (&plane.api, plane.dir().join("pods"), start_berth(&plane).await);
    fs::create_dir(&shared).unwrap();
    api.create_all([node("a", "64", "64Gi")]).await;
    plane.kubectl(&["apply", "-f", &project_file("examples/slurm.yaml")]).await;
    bound_pods(api, 3).await;
    project_files(api, &shared, 3).await;
    let (bridge, mut pods) = (start_bridge().await, Vec::new());
    for number in 1..=3 {
        pods.push(start_pod(api, &shared, &bridge, number).await);
    }
    let sinfo = "sinfo --noheader --Node --format=%N,%c,%m,%t";
    await_output(&pods[0], sinfo, &["demo-cpu-0,2,2000,idle", "demo-cpu-1,2,2000,idle"]).await;
    await_output(&pods[0], "srun --nodes=2 hostname", &NAMES[1..3]).await;

    api.patch(DEMO, &scaled_to(3)).await;
    bound_pods(api, 4).await;
    project_files(api, &shared, 4).await;
    pods.push(start_pod(api, &shared, &bridge, 4).await);
    await_output(&pods[1], "srun --nodes=3 hostname", &NAMES[1..]).await;
}
