//! What a release stored is adopted as it is. Each format version has a file, which that release's binary wrote.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::cluster::{connecting_with, project_file};
use crate::support::control_plane::{Api, ControlPlane};
use crate::support::floating_ips::{asking, hosting_ips};
use crate::support::objects::{PODS, With, items, loose_crd, name, node, object_path, pod};
use crate::support::scheduler::{Scheduler, write_config};
use crate::support::stand_ins::StandIn;
use crate::support::volumes::{inline, local_storage, mounting};
use crate::support::wait::{eventually, within};

const FORMAT_1: &str = "tests/integration/upgrade/format-1.jsonl";

/// Owners come before what they own.
const KINDS: &str = "nodes,nodelocalstorages,storageclasses,kubeclusters,statefulsets,deployments,replicasets,\
    jobs,podgroups.scheduling.x-k8s.io,configmaps,secrets,services,persistentvolumeclaims,persistentvolumes,pods,floatingips";

/// Returns a configuration with the five plugins that every release has.
async fn install(plane: &ControlPlane) -> NamedTempFile {
    plane.api.create_all([loose_crd("csi.aliyun.com/v1alpha1", "NodeLocalStorage", "Cluster")]).await;
    plane.install_crds().await;
    plane.install_overlay("all-plugins").await;
    let plugins = ["Coscheduling", "PodSpread", "Open-Local", "KubeCluster", "FloatingIP"]
        .map(|name| json!({"name": name}));
    let profile = json!({"schedulerName": "berth", "plugins": {"multiPoint": {"enabled": plugins}}});
    write_config(plane, connecting_with(&plane.berth_kubeconfig().await).with(json!({"profiles": [profile]})))
}

/// The examples' objects, and all that was made for them.
async fn stored(plane: &ControlPlane) -> Vec<Value> {
    let list: Value = plane.kubectl(&["get", KINDS, "-A", "-o", "json"]).await.parse().unwrap();
    let is_ours = |it: &&Value| match it["metadata"]["namespace"].as_str() {
        None | Some("default") => name(it) != "kubernetes",
        Some(_) => name(it) == "floatingip-config",
    };
    items(&list).iter().filter(is_ours).cloned().collect()
}

/// Creates them again. The API server chooses new UIDs, so later objects are made to refer to those.
async fn restore(api: &Api, file: &str) {
    let mut uids = BTreeMap::<String, String>::new();
    for line in std::fs::read_to_string(project_file(file)).unwrap().lines() {
        // With the quote, since a volume's name holds a UID too.
        let line = uids
            .iter()
            .fold(line.to_owned(), |line, (old, new)| line.replace(&format!("\"{old}"), &format!("\"{new}")));
        let mut object: Value = line.parse().unwrap();
        let old = object["metadata"].as_object_mut().unwrap().remove("uid").unwrap();
        if object["kind"] == "Job" {
            object["spec"]["manualSelector"] = true.into();
        }
        api.create_all_with_status([object.clone()]).await;
        let new = api.get(&object_path(&object)).await["metadata"]["uid"].take();
        uids.insert(old.as_str().unwrap().to_owned(), new.as_str().unwrap().to_owned());
    }
}

#[tokio::test]
async fn objects_of_format_1_are_left_unchanged_and_keep_their_room() {
    let plane = ControlPlane::start().await;
    let (api, config) = (&plane.api, install(&plane).await);
    restore(api, FORMAT_1).await;
    let before = stored(&plane).await;
    let of_kind = |kind| before.iter().filter(move |it| it["kind"] == kind);
    assert_eq!(
        ["Pod", "FloatingIP", "PersistentVolume", "PodGroup"].map(|kind| of_kind(kind).count()),
        [15, 5, 3, 2]
    );
    let _berth = Scheduler::spawn_berth(config.path(), &[]);

    // Of 250Gi, three claims take 60Gi each and three inline volumes 10Gi each.
    let with_disk = |name, size| pod(name, "0", "0").with(mounting([inline("ssd", size)]));
    api.create_all([with_disk("too-large", 41), with_disk("the-rest", 40)]).await;
    api.refusal_of("too-large", "0/1 nodes are available").await;
    api.node_of("the-rest").await;

    // Of nine IPs, five are held.
    for index in 0..5 {
        api.create_all([asking(&format!("ip-{index}"))]).await;
        if index < 4 {
            api.node_of(&format!("ip-{index}")).await;
        }
    }
    api.refusal_of("ip-4", "0/1 nodes are available").await;

    // Controllers write within moments of their start, if at all.
    let changed = within(Duration::from_secs(3), async || {
        let now = stored(&plane).await;
        let lost = before.iter().find(|old| !now.contains(old))?;
        Some((lost.clone(), now.into_iter().find(|it| object_path(it) == object_path(lost))))
    });
    assert_eq!(changed.await, None);
    let paths = |objects: &[Value]| objects.iter().map(object_path).collect::<BTreeSet<_>>();
    assert_eq!(
        paths(&stored(&plane).await).difference(&paths(&before)).count(),
        7 + 4,
        "new pods and their IPs"
    );
}

/// Writes the file for a release: `BERTH_RELEASED` is its binary, and `BERTH_FORMAT` its format version.
#[tokio::test]
#[ignore = "needs a released binary"]
async fn record_what_a_release_stores() {
    let [program, format] = ["BERTH_RELEASED", "BERTH_FORMAT"].map(|it| std::env::var(it).expect(it));
    let plane =
        ControlPlane::with_controllers("statefulset,deployment,replicaset,job,persistentvolume-binder").await;
    let (api, config) = (&plane.api, install(&plane).await);
    api.create_all([
        hosting_ips(node("a", "32", "64Gi"), "10.49.28.3"),
        local_storage("a", &[("ssd", 250)], &[]),
    ])
    .await;
    for example in ["floating-ip", "open-local", "gang", "slurm"] {
        plane.kubectl(&["create", "-f", &project_file(&format!("examples/{example}.yaml"))]).await;
    }
    let _berth = Scheduler::spawn(
        Command::new(program).args(["run", "--secure-port=0", "--config"]).arg(config.path()),
    );
    let _stand_ins = (StandIn::kubelet(api), StandIn::open_local(api));
    eventually("every pod to run", async || {
        let pods = api.get(PODS).await;
        (items(&pods).iter().filter(|pod| pod["status"]["phase"] == "Running").count() == 15).then_some(())
    })
    .await;
    tokio::time::sleep(Duration::from_secs(10)).await;
    let mut lines = String::new();
    for mut object in stored(&plane).await {
        object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
        if let Some(key) = object.pointer_mut("/data/munge.key") {
            // No key is committed, not even one that nothing uses.
            *key = "AAAA".repeat(16).into();
        }
        lines += &format!("{object}\n");
    }
    std::fs::write(project_file(&FORMAT_1.replace('1', &format)), lines).unwrap();
}
