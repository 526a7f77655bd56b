//! `berth check-config --cluster`.

use serde_json::{Value, json};

use crate::support::cluster::{ACCOUNT, live_lease, project_file};
use crate::support::command::berth;
use crate::support::control_plane::ControlPlane;
use crate::support::objects::{PODS, With, object_path, pod};
use crate::support::proxy::{Faults, Proxy};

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
