use super::*;
use crate::testing::gangs::{CURRENT, group, joining};
use crate::testing::volumes::{claim, local_classes, local_storage, mounting, of_claim};
use crate::testing::{ZONE, labels, node, on, pod};

fn with_example(example: &str, objects: impl IntoIterator<Item = Value>) -> Report {
    try_text(list(objects), 0, |inventory| inventory.read("example", example.as_bytes()).map(drop)).unwrap()
}

#[test]
fn a_gang_is_placed_whole_or_not_at_all() {
    let gang = |cpu: &str| {
        let job = workload("Job", "mpi", "1", json!({"parallelism": 3, "template": joining(CURRENT, "mpi")}));
        simulate([node("a", cpu), group("mpi", 3).with(json!({"metadata": {"namespace": "default"}})), job])
    };
    assert_eq!(gang("3").counts(), [("a", 3)]);
    assert_eq!(gang("2").counts(), [("-", 3)]);
}

#[test]
fn a_job_is_a_gang_by_annotation_or_by_a_native_group() {
    let native = json!({
        "apiVersion": "scheduling.k8s.io/v1beta1", "kind": "PodGroup", "metadata": {"name": "g"},
        "spec": {"schedulingPolicy": {"gang": {"minCount": 3}}},
    });
    for template in [
        json!({"metadata": {"annotations": {"scheduling.volcano.sh/group-min-member": "3"}}}),
        json!({"spec": {"schedulingGroup": {"podGroupName": "g"}}}),
    ] {
        let job = |name| workload("Job", name, "1", json!({"parallelism": 3, "template": template}));
        assert_eq!(simulate([node("a", "3"), native.clone(), job("x")]).counts(), [("a", 3)]);
        assert_eq!(simulate([node("a", "2"), native.clone(), job("x")]).counts(), [("-", 3)]);
    }
    let template = json!({"metadata": {"annotations": {"scheduling.volcano.sh/group-min-member": "3"}}});
    let jobs =
        ["x", "y"].map(|name| workload("Job", name, "1", json!({"parallelism": 3, "template": template})));
    assert_eq!(simulate(jobs.into_iter().chain([node("a", "5")])).counts(), [("-", 3), ("a", 3)]);
}

#[test]
fn a_kube_cluster_becomes_a_gang() {
    let slurm = include_str!("../../../examples/slurm.yaml");
    let report = with_example(slurm, [node("a", "64")]);
    assert_eq!(
        report.places(),
        [("demo-controller-0", "a"), ("demo-cpu-0", "a"), ("demo-cpu-1", "a")].into()
    );
    let small = node("a", "64").with(json!({"status": {"allocatable": {"pods": 2}}}));
    assert_eq!(with_example(slurm, [small]).counts(), [("-", 3)]);
    let error = error_of(slurm.replace("replicas: 2", "replicas: -2"));
    assert!(error.contains("KubeCluster default/demo: spec.") && error.contains("-2"), "{error}");
}

#[test]
fn pod_spread_reads_the_deployments_annotation() {
    let liked = json!({"weight": 100, "preference": {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]}});
    let template = json!({"spec": {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [liked]}}}});
    let web = workload("Deployment", "web", "10m", json!({"replicas": 2, "template": template}));
    let nodes = ["a", "b"].map(|name| node(name, "8").with(labels(json!({ZONE: name}))));
    assert_eq!(simulate(nodes.iter().cloned().chain([web.clone()])).counts(), [("a", 2)]);
    let spread = web.with(json!({"metadata": {"annotations": {"waok8s.github.io/podspread-rate": "1"}}}));
    assert_eq!(simulate(nodes.into_iter().chain([spread])).counts(), [("a", 1), ("b", 1)]);
}

#[test]
fn claim_templates_and_ephemeral_volumes_fill_local_disks() {
    let template = claim("data", "lvm", 40);
    let volumes = json!([{"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": template["spec"]}}}]);
    for kind in [
        workload("StatefulSet", "db", "1", json!({"replicas": 3, "volumeClaimTemplates": [template]})),
        workload("Deployment", "db", "1", json!({"replicas": 3, "template": {"spec": {"volumes": volumes}}})),
    ] {
        let report = simulate(
            [node("a", "8"), local_storage("a", &[("ssd", 100)], &[]), kind]
                .into_iter()
                .chain(local_classes()),
        );
        assert_eq!(report.counts(), [("-", 1), ("a", 2)]);
        assert!(report.pods[2].message.contains("Insufficient LVM storage"), "{}", report.pods[2].message);
    }
}

#[test]
fn claims_get_the_default_class_or_a_volume_from_the_files() {
    let classless = claim("data", "", 1).with(json!({"spec": {"storageClassName": null}}));
    let fits = |extra: Option<Value>| {
        let objects = [node("a", "8"), classless.clone(), pod("p", "1").with(mounting([of_claim("data")]))];
        simulate(objects.into_iter().chain(extra)).pods[0].node.is_some()
    };
    let metadata =
        json!({"name": "cloud", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": metadata, "provisioner": "cloud"});
    let volume = |size: &str| json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "v"}, "spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}}});
    assert_eq!(
        [None, Some(class), Some(volume("1Gi")), Some(volume("1Mi"))].map(fits),
        [false, true, true, false]
    );
}

#[test]
fn floating_ips_run_out_and_a_drained_pod_gives_its_own_back() {
    const IP: &str = "tke.cloud.tencent.com/eni-ip";
    let entries = json!([{"nodeSubnets": ["10.1.0.0/24"], "subnet": "10.0.0.0/24", "gateway": "10.0.0.254", "ips": ["10.0.0.1"]}]);
    let metadata = json!({"name": "floatingip-config", "namespace": "kube-system"});
    let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"floatingips": entries.to_string()}});
    let status = json!({"status": {"allocatable": {IP: 9}, "addresses": [{"type": "InternalIP", "address": "10.1.0.1"}]}});
    let base = [node("a", "8").with(status.clone()), node("b", "8").with(status), config];
    let edge = |name: &str| {
        pod(name, "1")
            .with(json!({"spec": {"containers": [{"name": "main", "resources": {"limits": {IP: 1}}}]}}))
    };

    let report = simulate(base.iter().cloned().chain([edge("first"), edge("second")]));
    assert!(report.pods[0].node.is_some() && report.message("second").contains("NoFIPLeft"));

    let args = json!({"common": {"ipinfos": [{"ip": "10.0.0.1/24", "vlan": 0, "gateway": "10.0.0.254"}]}});
    let running = edge("first").with(on("a")).with(
        json!({"metadata": {"uid": "u", "annotations": {"k8s.v1.cni.galaxy.io/args": args.to_string()}}}),
    );
    let spec =
        json!({"key": "NULL_default_NULL_first", "policy": 0, "attribute": r#"{"NodeName":"a","Uid":"u"}"#});
    let record = json!({"apiVersion": "galaxy.k8s.io/v1alpha1", "kind": "FloatingIP", "metadata": {"name": "10.0.0.1"}, "spec": spec});
    let report =
        try_text(list(base.into_iter().chain([running, record])), 0, |inventory| inventory.drain("a"))
            .unwrap();
    assert_eq!(report.places(), [("first", "b")].into(), "{}", report.message("first"));
}
