//! A running cluster that the kubecluster operator made. The objects have the form that its source gives.

use super::*;
use crate::support::cluster::project_file;
use crate::support::objects::{With, node};

const OLD_KEY: &str = "c2VjcmV0IG9mIHRoZSBvcGVyYXRvcg==";

fn operators_objects(uid: &Value) -> Vec<Value> {
    let owner = json!({
        "apiVersion": "kubecluster.org/v1alpha1", "kind": "KubeCluster", "name": "demo", "uid": uid,
        "controller": true, "blockOwnerDeletion": true,
    });
    let object = |api_version: &str, kind: &str, name: &str| {
        let metadata = json!({"name": name, "namespace": "default", "ownerReferences": [owner]});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    };
    let conf =
        "ClusterName=demo \nControlMachine=demo-controller-0 \nSlurmctldPort=12345 \nSlurmdPort=15432 \n";
    let mut objects = vec![
        object("v1", "ConfigMap", "demo").with(
            json!({"data": {"slurm.conf": conf, "ready": "true"}, "binaryData": {"munge.key": OLD_KEY}}),
        ),
        object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "demo").with(json!({"spec": {"minMember": 3}})),
    ];
    for (of_type, index) in [("controller", "0"), ("cpu", "0"), ("cpu", "1")] {
        let name = format!("demo-{of_type}-{index}");
        let labels = json!({
            "kubeclusetr.org/controller-name": "kubecluster-controller",
            "kubeclusetr.org/clusetr-name": "demo",
            "kubeclusetr.org/clusetr-type": "slurm",
            "kubeclusetr.org/replica-type": of_type,
            "kubeclusetr.org/replica-index": index,
        });
        let role = (of_type == "controller").then(|| json!({"kubeclusetr.org/clusetr-role": "controller"}));
        let of_the_pod = role.unwrap_or_default().with(json!({"scheduling.x-k8s.io/pod-group": "demo"}));
        let main = json!({
            "name": "kubenode",
            "image": "ubuntu",
            "ports": [{"name": "slurmctl-port", "containerPort": 12345}, {"name": "slurmd-port", "containerPort": 15432}],
            "volumeMounts": [{"name": "demo", "subPath": "munge.key", "mountPath": "/etc/slurm/munge/munge/munge.key"}],
        });
        objects.push(object("v1", "Pod", &name).with(json!({
            "metadata": {"labels": labels.clone().with(of_the_pod)},
            "spec": {"nodeName": "a", "containers": [main], "volumes": [{"name": "demo", "configMap": {"name": "demo"}}]},
            "status": {"phase": "Running"},
        })));
        let headless =
            json!({"metadata": {"labels": labels}, "spec": {"clusterIP": "None", "selector": labels}});
        objects.push(object("v1", "Service", &name).with(headless));
    }
    objects
}

#[tokio::test]
async fn it_restarts_no_pod_and_keeps_the_ports_and_the_munge_key() {
    let plane = start_plane("garbagecollector").await;
    let api = &plane.api;
    plane.kubectl(&["apply", "-f", &project_file("examples/slurm.yaml")]).await;
    let running = json!({"type": "Running", "status": "True", "reason": "KubeClusterRunning"});
    let status = json!({"status": {"conditions": [running], "startTime": "2026-01-01T00:00:00Z"}});
    let cluster = api.patch(&format!("{DEMO}/status"), &status).await;
    api.create_all([node("a", "8", "64Gi")]).await;
    api.create_all_with_status(operators_objects(&cluster["metadata"]["uid"])).await;
    let before = bound_pods(api, 3).await;

    let _berth = start_berth(&plane).await;
    api.patch(DEMO, &scaled_to(3)).await;
    let mut after = bound_pods(api, 4).await;
    after.remove("demo-cpu-2");
    assert_eq!(after, before);
    let (files, newcomer) = (api.get(FILES).await, api.pod("demo-cpu-2").await);
    assert!(
        files["data"]["slurm.conf"].as_str().unwrap().contains("SlurmctldPort=12345\nSlurmdPort=15432\n")
    );
    assert_eq!(
        newcomer["spec"]["containers"][0]["ports"],
        api.pod("demo-cpu-0").await["spec"]["containers"][0]["ports"]
    );
    assert_eq!([&api.get(KEY).await["data"]["munge.key"], &files["binaryData"]["munge.key"]], [OLD_KEY; 2]);
    assert_eq!(api.get(DEMO).await["status"]["startTime"], "2026-01-01T00:00:00Z");
}
