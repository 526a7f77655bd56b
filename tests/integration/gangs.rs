//! Coscheduling and PodSpread with real Jobs and Deployments, and only the rights that `manifests/` grants.

use serde_json::{Value, json};

use crate::support::cluster::{await_metric, connecting_with, project_file};
use crate::support::control_plane::{Api, ControlPlane};
use crate::support::objects::{
    PODS, With, ZONE, loose_crd, name, node, object_path, pod, scheduled_condition,
};
use crate::support::proxy::{Faults, Proxy};
use crate::support::scheduler::Scheduler;
use crate::support::wait::eventually;

const TRAINING: &str = "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/default/podgroups/training";

/// Waits until exactly `count` pods pass `check`, and returns them.
async fn pods_that(api: &Api, count: usize, check: impl Fn(&Value) -> bool) -> Vec<Value> {
    eventually(&format!("{count} pods to pass a check"), async || {
        let pods: Vec<Value> =
            api.get(PODS).await["items"].as_array()?.iter().filter(|pod| check(pod)).cloned().collect();
        (pods.len() == count).then_some(pods)
    })
    .await
}

fn is_bound(pod: &Value) -> bool {
    pod["spec"]["nodeName"].is_string()
}

fn is_told(text: &str) -> impl Fn(&Value) -> bool {
    move |pod| {
        scheduled_condition(pod).is_some_and(|it| {
            it["reason"] == "Unschedulable"
                && it["message"].as_str().is_some_and(|message| message.contains(text))
        })
    }
}

async fn status_in_phase(api: &Api, group: &str, phase: &str) -> Value {
    eventually(&format!("{group} to be {phase}"), async || {
        Some(api.get(group).await["status"].take()).filter(|status| status["phase"] == phase)
    })
    .await
}

async fn set_phase(api: &Api, pods: &[Value], phase: &str) {
    for pod in pods {
        api.patch(&format!("{PODS}/{}/status", name(pod)), &json!({"status": {"phase": phase}})).await;
    }
}

#[tokio::test]
async fn a_job_starts_whole_or_not_at_all_and_its_group_shows_how_it_goes() {
    let plane = ControlPlane::with_controllers("job").await;
    let api = &plane.api;
    let mut berth = Scheduler::as_installed(&plane).await;
    let stray = pod("stray", "0", "0")
        .with(json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "absent"}}}));
    api.create_all([node("a", "3", "8Gi"), stray]).await;
    api.refusal_of("stray", "podgroups.scheduling.x-k8s.io is not installed").await;
    plane.install_crds().await;
    api.refusal_of("stray", "PodGroup not found").await;

    plane.kubectl(&["apply", "-f", &project_file("examples/gang.yaml")]).await;
    pods_that(api, 4, is_told("PodGroup default/training reached 3 of 4 members; pod default/training-"))
        .await;
    let shows_why =
        async || plane.kubectl(&["get", "podgroups"]).await.contains("reached 3 of 4").then_some(());
    eventually("kubectl to show why the group waits", shows_why).await;
    let address = berth.address().await;
    await_metric(&address, r#"berth_gangs{state="waiting"} 1"#).await;
    await_metric(&address, r#"scheduler_cache_size{type="pods"} 0"#).await;

    api.create_all([node("b", "1", "8Gi")]).await;
    let workers = pods_that(api, 4, is_bound).await;
    await_metric(&address, r#"berth_gang_attempts_total{result="scheduled"} 1"#).await;
    assert_eq!(status_in_phase(api, TRAINING, "Scheduling").await["occupiedBy"], "default/training");
    set_phase(api, &workers, "Running").await;
    assert_eq!(status_in_phase(api, TRAINING, "Running").await["running"], 4);
    set_phase(api, &workers, "Succeeded").await;
    assert_eq!(status_in_phase(api, TRAINING, "Finished").await["succeeded"], 4);
}

#[tokio::test]
async fn a_deployments_first_share_spreads_over_zones_and_the_rest_follows_the_scores() {
    let plane = ControlPlane::with_controllers("deployment,replicaset").await;
    let api = &plane.api;
    let in_zone =
        |name: &str, cpu: &str| node(name, cpu, "8Gi").with(json!({"metadata": {"labels": {ZONE: name}}}));
    api.create_all([in_zone("a", "1"), in_zone("b", "64"), in_zone("c", "64")]).await;
    // Left to these scores alone, every pod would go to the small node.
    let profile = json!({
        "schedulerName": "berth",
        "plugins": {"multiPoint": {"enabled": [{"name": "PodSpread"}]}, "score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit"}]}},
        "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}],
    });
    let settings = connecting_with(&plane.install_berth().await).with(json!({"profiles": [profile]}));
    let _berth = Scheduler::berth(&plane, settings, &[]).await;
    plane.kubectl(&["apply", "-f", &project_file("examples/pod-spread.yaml")]).await;

    let pods = pods_that(api, 10, is_bound).await;
    let on = |node: &str| pods.iter().filter(|pod| pod["spec"]["nodeName"] == node).count();
    assert_eq!([on("a"), on("b"), on("c")], [6, 2, 2]);
}

/// `BERTH_TEST_CRDS` can name files or folders, separated by colons, with the projects' own CRDs.
#[tokio::test]
async fn every_flavour_is_scheduled_and_gets_its_own_kind_of_status() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    let others = ["scheduling.sigs.k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1"];
    let others = others.map(|api_version| loose_crd(api_version, "PodGroup", "Namespaced"));
    plane.install_crds_from("BERTH_TEST_CRDS", others).await;
    api.create_all([node("n", "7", "8Gi")]).await;
    let args = json!({"manageVolcanoGroups": true, "holdAfterSeconds": 1});
    let profile = json!({
        "schedulerName": "berth",
        "plugins": {"multiPoint": {"enabled": [{"name": "Coscheduling"}]}},
        "pluginConfig": [{"name": "Coscheduling", "args": args}],
    });
    let settings = connecting_with(&plane.install_berth().await).with(json!({"profiles": [profile]}));
    let mut berth = Scheduler::berth(&plane, settings, &[]).await;

    let group = |api_version: &str, name: &str| {
        let spec = json!({"minMember": 2, "minResources": {"cpu": 2}});
        json!({"apiVersion": api_version, "kind": "PodGroup", "metadata": {"name": name, "namespace": "default"}, "spec": spec})
    };
    let members = |name: &str, joining: &Value| {
        [0, 1].map(|number| pod(&format!("{name}{number}"), "1", "1Mi").with(json!({"metadata": joining})))
    };
    for (api_version, name, joining, before, after) in [
        (
            "scheduling.volcano.sh/v1beta1",
            "v",
            json!({"annotations": {"scheduling.k8s.io/group-name": "v"}}),
            Some("Inqueue"),
            "Running",
        ),
        (
            "scheduling.sigs.k8s.io/v1alpha1",
            "o",
            json!({"labels": {"pod-group.scheduling.sigs.k8s.io": "o"}}),
            None,
            "Scheduled",
        ),
        (
            "scheduling.x-k8s.io/v1alpha1",
            "c",
            json!({"labels": {"scheduling.x-k8s.io/pod-group": "c"}}),
            None,
            "Scheduling",
        ),
    ] {
        let group = group(api_version, name);
        api.create_all([group.clone()]).await;
        if let Some(phase) = before {
            status_in_phase(api, &object_path(&group), phase).await;
        }
        api.create_all(members(name, &joining)).await;
        status_in_phase(api, &object_path(&group), after).await;
    }
    pods_that(api, 6, is_bound).await;

    api.create_all([group("scheduling.x-k8s.io/v1alpha1", "late")]).await;
    api.create_all(members("late", &json!({"labels": {"scheduling.x-k8s.io/pod-group": "late"}}))).await;
    assert_eq!(
        api.event_of("late", |event| event["reason"] == "CapacityHeld").await["regarding"]["kind"],
        "PodGroup"
    );
    await_metric(&berth.address().await, "berth_gang_held_pods 2").await;
    api.delete(&format!("{PODS}/c0")).await;
    assert_eq!(api.node_of("late1").await, "n");

    let malformed =
        group("scheduling.x-k8s.io/v1alpha1", "bad").with(json!({"spec": {"scheduleTimeoutSeconds": -1}}));
    api.create_all([malformed]).await;
    api.create_all(members("bad", &json!({"labels": {"scheduling.x-k8s.io/pod-group": "bad"}}))).await;
    api.event_of("bad0", |event| event["reason"] == "InvalidPodGroup").await;
    assert!(!berth.log().contains("cannot write"), "{}", berth.log());
}

#[tokio::test]
async fn a_member_whose_binding_admission_refuses_goes_to_another_node() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    plane.install_crds().await;
    let policy = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "no"}, "spec": spec});
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]});
    let check = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "object.target.name != 'bad'"}]});
    let path = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic";
    api.create(&format!("{path}ies"), &policy("ValidatingAdmissionPolicy", check)).await;
    let denial = json!({"policyName": "no", "validationActions": ["Deny"]});
    api.create(&format!("{path}ybindings"), &policy("ValidatingAdmissionPolicyBinding", denial)).await;

    let names = ["g0", "g1", "g2"];
    let joining = json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}});
    api.create_all(["a", "b", "bad"].map(|name| node(name, "4", "8Gi"))).await;
    api.create_all(names.map(|name| pod(name, "1", "1Gi").with(joining.clone()))).await;
    api.create_all([json!({
        "apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup",
        "metadata": {"name": "g", "namespace": "default"}, "spec": {"minMember": 3},
    })])
    .await;
    let binding = json!({"metadata": {"name": "g0"}, "target": {"name": "bad"}});
    let dry_run = "/api/v1/namespaces/default/pods/g0/binding?dryRun=All";
    eventually("the policy to be in force", async || api.try_create(dry_run, &binding).await.err()).await;

    let berth = Scheduler::as_installed(&plane).await;
    for name in names {
        assert_ne!(api.node_of(name).await, "bad");
    }
    assert!(berth.log().contains("ValidatingAdmissionPolicy"), "no member was sent there");
}

fn in_rack(name: &str) -> Value {
    node(name, "1", "8Gi").with(json!({"metadata": {"labels": {"example.com/rack": name[..2]}}}))
}

#[tokio::test]
async fn an_annotated_job_starts_in_one_rack_with_no_crd_and_is_evicted_whole() {
    let plane = ControlPlane::with_controllers("job").await;
    let api = &plane.api;
    let _berth = Scheduler::as_installed(&plane).await;
    api.create_all(["r0a", "r0b", "r0c", "r1a", "r1b", "r1c"].map(in_rack)).await;
    plane.kubectl(&["apply", "-f", &project_file("examples/gang-in-one-rack.yaml")]).await;
    pods_that(api, 4, is_told("needs 4 members in one example.com/rack; the best, r0, has room for 3")).await;
    api.create_all([in_rack("r1d")]).await;
    pods_that(api, 4, |pod| pod["spec"]["nodeName"].as_str().is_some_and(|it| it.starts_with("r1"))).await;

    plane.kubectl(&["create", "priorityclass", "high", "--value=9"]).await;
    let fields = json!({"priorityClassName": "high", "nodeSelector": {"example.com/rack": "r1"}});
    api.create_all([pod("urgent", "1", "1Mi").with(json!({"spec": fields}))]).await;
    pods_that(api, 4, |pod| pod["metadata"]["deletionTimestamp"].is_string()).await;
}

/// `BERTH_TEST_CRDS` works as above.
#[tokio::test]
async fn hyper_nodes_that_are_installed_later_are_read_with_the_shipped_rights() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    let _berth = Scheduler::as_installed(&plane).await;
    let asks = json!({"scheduling.volcano.sh/group-min-member": "1", "volcano.sh/network-topology-highest-tier": "1"});
    api.create_all([
        in_rack("r0a"),
        in_rack("r1a"),
        pod("p", "1", "1Mi").with(json!({"metadata": {"annotations": asks}})),
    ])
    .await;
    api.refusal_of("p", "hypernodes.topology.volcano.sh is not installed").await;

    let api_version = "topology.volcano.sh/v1alpha1";
    plane.install_crds_from("BERTH_TEST_CRDS", [loose_crd(api_version, "HyperNode", "Cluster")]).await;
    let spec =
        json!({"tier": 1, "members": [{"type": "Node", "selector": {"regexMatch": {"pattern": "^r1"}}}]});
    let switch =
        json!({"apiVersion": api_version, "kind": "HyperNode", "metadata": {"name": "s"}, "spec": spec});
    api.create_all([switch]).await;
    assert_eq!(api.node_of("p").await, "r1a");
}

/// This API server has neither part of the native API. A proxy adds the pods' field, and serves the groups from a CRD.
#[tokio::test]
async fn a_native_group_is_watched_and_starts_whole() {
    let plane = ControlPlane::start().await;
    let (api, api_version) = (&plane.api, "scheduling.volcano.sh/v1");
    let reroute = Some(("scheduling.k8s.io/v1alpha2", api_version));
    let garble = Some((
        r#""schedulerName":"berth""#,
        r#""schedulerName":"berth","schedulingGroup":{"podGroupName":"g"}"#,
    ));
    let proxy = Proxy::start(&plane, Faults { garble, reroute, ..Faults::default() }).await;
    plane
        .install_crds_from("BERTH_TEST_NATIVE_CRD", [loose_crd(api_version, "PodGroup", "Namespaced")])
        .await;
    let spec = json!({"schedulingPolicy": {"gang": {"minCount": 2}}});
    let group = json!({"apiVersion": api_version, "kind": "PodGroup", "metadata": {"name": "g", "namespace": "default"}, "spec": spec});
    api.create_all([group, in_rack("r0a"), pod("g0", "1", "1Mi"), pod("g1", "1", "1Mi")]).await;
    let _berth = Scheduler::berth(&plane, connecting_with(&proxy.kubeconfig), &[]).await;
    pods_that(api, 2, is_told("PodGroup default/g reached 1 of 2 members")).await;
    api.create_all([in_rack("r0b")]).await;
    pods_that(api, 2, is_bound).await;
}
