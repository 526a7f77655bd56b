//! `berth check-config --cluster`.

use serde_json::{Value, json};

use crate::support::cluster::{ACCOUNT, live_lease, project_file};
use crate::support::command::berth;
use crate::support::control_plane::ControlPlane;
use crate::support::objects::{PODS, With, loose_crd, object_path, pod};
use crate::support::proxy::{Faults, Proxy};
use crate::support::scheduler::{Scheduler, electing};

#[tokio::test]
async fn it_names_missing_rights_and_crds_rivals_and_unsupported_pods_and_stores_nothing() {
    let plane = ControlPlane::start().await;
    let (api, config) = (&plane.api, project_file("config/all-plugins.yaml"));
    let proxy = Proxy::start(&plane, Faults::default()).await;
    let stale = json!({"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}});
    api.create_all([
        live_lease("galaxy-ipam"),
        live_lease("33b15c27").with(stale),
        live_lease("kube-scheduler"),
    ])
    .await;
    let claims = json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}});
    let has_claims = api.create(PODS, &pod("claimant", "1", "1Gi").with(claims)).await["spec"]["resourceClaims"]
        != Value::Null;
    let check = async |kubeconfig: &std::path::Path, more: &[&str]| {
        let args =
            [&["check-config", "--cluster", "--kubeconfig", kubeconfig.to_str().unwrap()], more].concat();
        let (code, printed, _) = berth(&args).await;
        (code, printed.split_once("\ncluster\n").unwrap().1.to_owned())
    };

    let (code, printed) = check(&plane.kubeconfig(), &[&config, "--as", ACCOUNT]).await;
    assert_eq!(code, Some(1));
    for line in [
        "ok       Kubernetes v1.3",
        "may not get, list, watch leases.coordination.k8s.io named galaxy-ipam in kube-system; see manifests/components/floating-ip/rbac.yaml",
        "may not get, list, watch, create, patch, delete secrets; see manifests/components/kube-cluster/rbac.yaml",
        "problem  kubeclusters.kubecluster.org is not installed",
        "note     nodelocalstorages.csi.aliyun.com is not installed",
        "problem  the Lease kube-system/galaxy-ipam is live",
        "note     the Lease kube-system/kube-scheduler is live",
    ] {
        assert!(printed.contains(line), "{line}\n{printed}");
    }
    assert!(!printed.contains("33b15c27") && !printed.contains("manifests/base"), "{printed}");
    assert!(!printed.contains("default/claimant"), "{printed}");

    let without_devices = plane.dir().join("without-devices.yaml");
    let few = json!({"disabled": [{"name": "*"}], "enabled": [{"name": "PrioritySort"}, {"name": "DefaultBinder"}]});
    let profile = json!({"schedulerName": "berth", "plugins": {"multiPoint": few}});
    let head = json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"});
    std::fs::write(&without_devices, head.with(json!({"profiles": [profile]})).to_string()).unwrap();
    let (_, printed) = check(&plane.kubeconfig(), &[without_devices.to_str().unwrap()]).await;
    // Before 1.34, the API server drops the field.
    assert_eq!(printed.contains("problem  pod default/claimant"), has_claims, "{printed}");

    plane.install_overlay("all-plugins").await;
    plane.install_crds().await;
    api.delete(&object_path(&live_lease("galaxy-ipam"))).await;
    api.delete(&format!("{PODS}/claimant")).await;
    let (code, printed) = check(&proxy.kubeconfig, &[&config]).await;
    assert_eq!(code, Some(0), "{printed}");
    assert!(
        printed.contains("the kubeconfig's user has all ")
            && printed.contains("note     rivals were not checked: "),
        "{printed}"
    );
    assert!(
        proxy.writes().iter().all(|write| write.contains("/selfsubjectaccessreviews")),
        "{:?}",
        proxy.writes()
    );
}

#[tokio::test]
async fn before_replacing_kube_scheduler_a_base_install_passes_and_afterwards_kube_scheduler_is_a_problem() {
    let plane = ControlPlane::start().await;
    plane.install_berth().await;
    let _berth = Scheduler::berth(&plane, electing(15), &[]).await;
    plane.api.create_all([live_lease("kube-scheduler")]).await;
    let (config, kubeconfig) =
        (project_file("manifests/overlays/replace-kube-scheduler/config.yaml"), plane.kubeconfig());
    let check = async |context: &str| {
        let flags = [
            "--cluster",
            "--as",
            ACCOUNT,
            "--kubeconfig",
            kubeconfig.to_str().unwrap(),
            "--context",
            context,
        ];
        berth(&[&["check-config", &config], &flags[..]].concat()).await
    };
    let context = plane.kubectl(&["config", "current-context"]).await;
    let (code, printed, _) = check(context.trim()).await;
    assert_eq!(code, Some(0), "{printed}");
    for line in [
        "named kube-scheduler in kube-system yet; the switch grants that, with manifests/overlays/replace-kube-scheduler/rbac.yaml",
        "note     the Lease kube-system/berth is live: berth itself holds it",
        "note     the Lease kube-system/kube-scheduler is live: rival holds it",
    ] {
        assert!(printed.contains(line), "{line}\n{printed}");
    }
    let (code, _, complaint) = check("absent").await;
    assert!(code == Some(1) && complaint.contains("absent"), "{complaint}");

    plane.install_overlay("replace-kube-scheduler").await;
    let (code, printed, _) = check(context.trim()).await;
    assert!(
        code == Some(1) && printed.contains("problem  the Lease kube-system/kube-scheduler"),
        "{printed}"
    );
}

#[tokio::test]
async fn it_names_the_groups_and_queues_that_berth_would_refuse() {
    let plane = ControlPlane::start().await;
    plane.api.create_all([loose_crd("scheduling.volcano.sh/v1beta1", "PodGroup", "Namespaced")]).await;
    plane.install_crds().await;
    let of_volcano = |kind: &str, metadata: Value, spec: Value| json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": kind, "metadata": metadata, "spec": spec});
    let group = |name: &str| {
        of_volcano(
            "PodGroup",
            json!({"name": name, "namespace": "default"}),
            json!({"minMember": 1, "queue": "team"}),
        )
    };
    let member = |group: &str| {
        pod(group, "1", "1Gi")
            .with(json!({"metadata": {"annotations": {"scheduling.k8s.io/group-name": group}}}))
    };
    let rootless = of_volcano("Queue", json!({"name": "team"}), json!({"parent": "absent"}));
    plane
        .api
        .create_all([group("ours"), member("ours"), group("unclaimed"), member("orphan"), rootless])
        .await;
    let kubeconfig = plane.kubeconfig();
    let check = async |config: &str| {
        berth(&[
            "check-config",
            "--cluster",
            "--kubeconfig",
            kubeconfig.to_str().unwrap(),
            &project_file(config),
        ])
        .await
    };
    let (code, printed, _) = check("config/berth.yaml").await;
    assert_eq!(code, Some(1));
    for line in [
        "problem  berth would refuse a group: PodGroup default/ours uses the queue \"team\"",
        "problem  berth would refuse a group: PodGroup not found: default/orphan",
        "note     berth would refuse a group whose pods do not name it yet: PodGroup default/unclaimed",
    ] {
        assert!(printed.contains(line), "{line}\n{printed}");
    }
    let (_, printed, _) = check("manifests/overlays/volcano/config.yaml").await;
    assert!(printed.contains("problem  Queue team") && !printed.contains("uses the queue"), "{printed}");
}
