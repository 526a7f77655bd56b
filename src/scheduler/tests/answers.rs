//! Explanations and the overview. The differential tests apply the suggested changes on a real cluster.

use serde_json::{Value, json};

use crate::answers::{Explanation, Verdict};
use crate::config::ALL_PLUGINS;
use crate::model::Symbol;
use crate::planner::{Effort, Inquiry};
use crate::testing::gangs::{CURRENT, group, joining};
use crate::testing::volumes::{claim, inline, local_classes, local_storage, mounting, of_claim};
use crate::testing::{HOSTNAME, With, World, ZONE, labels, node, on, pod, priority};

fn world(objects: impl IntoIterator<Item = Value>) -> World {
    let mut world = World::new(ALL_PLUGINS, 1);
    world.put(objects).settle();
    world
}

fn explain(objects: impl IntoIterator<Item = Value>) -> Explanation {
    world(objects).explain("p", Effort::BRIEF).unwrap()
}

fn explain_on(world: &mut World, node: &str) -> Explanation {
    let (namespace, node) = (Symbol::new("default"), Some(Symbol::new(node)));
    world.core().explain(&Inquiry { namespace, name: "p".into(), node, effort: Effort::BRIEF }).unwrap()
}

fn details<'a>(answer: &'a Explanation, node: &str) -> Vec<&'a str> {
    let detail = answer.groups.iter().flat_map(|group| &group.details).find(|it| it.node.as_str() == node);
    detail.unwrap().rules.iter().map(|rule| rule.text.as_str()).collect()
}

fn changes(answer: &Explanation) -> Vec<String> {
    let texts = |changes: &[Value]| {
        changes.iter().map(|it| it["text"].as_str().unwrap()).collect::<Vec<_>>().join("; ")
    };
    answer.nearest.iter().map(|miss| format!("{}: {}", miss.node, texts(&miss.changes))).collect()
}

fn app(name: &str) -> Value {
    labels(json!({"app": name}))
}

fn affinity(side: &str, app: &str) -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOSTNAME});
    json!({"spec": {"affinity": {side: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}})
}

fn gang(name: &str, quorum: i64) -> Value {
    group(name, quorum).with(json!({"metadata": {"namespace": "default"}}))
}

#[test]
fn every_rule_that_fails_is_given_with_its_figures_and_the_nearest_node_comes_first() {
    let worst = json!({"spec": {"unschedulable": true, "taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]}});
    let ssd = labels(json!({"disk": "ssd"}));
    let mut world = world([
        node("worst", "2").with(worst).with(labels(json!({"disk": "hdd"}))),
        node("small", "1").with(ssd.clone()),
        node("busy", "8").with(ssd),
        pod("other", "4500m").with(on("busy")),
        pod("p", "6").with(json!({"spec": {"nodeSelector": {"disk": "ssd"}}})),
    ]);
    let answer = world.explain("p", Effort::BRIEF).unwrap();
    assert_eq!(
        (answer.verdict, answer.summary.as_str()),
        (Verdict::DoesNotFit, "It fits on none of the 3 nodes.")
    );
    assert_eq!(
        json!(answer.groups.iter().map(|it| (it.causes.len(), &it.nodes)).collect::<Vec<_>>()),
        json!([[1, ["busy", "small"]], [4, ["worst"]]])
    );
    assert_eq!(details(&answer, "busy"), ["needs 6 cpu, 3.5 free of 8"]);
    let all = [
        "is cordoned",
        "has the taint gpu=yes:NoSchedule",
        "the pod selects disk=ssd, and it has disk=hdd",
        "needs 6 cpu, 2 free of 2",
    ];
    assert_eq!(details(&answer, "worst"), all);
    let far = "worst: uncordon worst; tolerate the taint gpu=yes:NoSchedule; stop selecting nodes by disk; lower the pod's cpu request to 2";
    let near = "busy: lower the pod's cpu request to 3500m";
    let instead = "busy: delete the pod default/other";
    assert_eq!(changes(&answer), [near, instead]);
    assert_eq!(changes(&explain_on(&mut world, "worst")), [far, near, instead]);
    assert!(answer.last_message.unwrap().starts_with("0/3 nodes are available"));
}

#[test]
fn the_pods_in_the_way_are_named_and_deleting_them_spares_other_changes() {
    let port = json!({"spec": {"containers": [{"name": "main", "ports": [{"hostPort": 80}], "resources": {"requests": {"cpu": 1}}}]}});
    let answer = explain([
        node("a", "3"),
        pod("proxy", "1").with(port.clone()).with(on("a")),
        pod("db", "1").with(app("db")).with(on("a")),
        pod("loner", "1").with(affinity("podAntiAffinity", "web")).with(on("a")),
        pod("p", "1").with(port).with(app("web")).with(affinity("podAntiAffinity", "db")),
    ]);
    let expected = [
        "host port 80/TCP is taken: default/proxy",
        "needs 1 cpu, 0 free of 3",
        "the pod avoids others in kubernetes.io/hostname=a: default/db",
        "others avoid the pod in kubernetes.io/hostname=a: default/loner",
    ];
    assert_eq!(details(&answer, "a"), expected);
    assert_eq!(
        changes(&answer),
        ["a: delete the pod default/proxy; delete the pod default/db; delete the pod default/loner"]
    );
}

#[test]
fn nothing_is_suggested_unless_it_works() {
    let answer = explain([node("a", "1"), pod("p", "2").with(affinity("podAffinity", "db"))]);
    assert_eq!(
        details(&answer, "a"),
        ["needs 2 cpu, 1 free of 1", r#"no pod matching "app=db" runs in kubernetes.io/hostname=a"#]
    );
    assert_eq!(
        changes(&answer),
        ["a: lower the pod's cpu request to 1; make the pod's affinity to other pods a preference"]
    );

    let gated = pod("p", "2")
        .with(mounting([of_claim("data")]))
        .with(json!({"spec": {"schedulingGates": [{"name": "g"}]}}));
    let answer = explain([node("a", "1"), gated]);
    let whole: Vec<_> = answer.everywhere.iter().map(|rule| rule.text.as_str()).collect();
    assert!(
        whole.contains(&"the pod is gated") && whole.contains(&r#"persistentvolumeclaim "data" not found"#),
        "{whole:?}"
    );
    assert_eq!((details(&answer, "a"), answer.nearest.len()), (vec!["needs 2 cpu, 1 free of 1"], 0));
    assert_eq!(answer.advice, ["create the PersistentVolumeClaim default/data"]);
}

#[test]
fn skew_disks_and_subnets_have_figures_too() {
    let rule = json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "web"}}});
    let answer = explain([
        node("a", "8").with(labels(json!({ZONE: "east"}))),
        node("b", "0").with(labels(json!({ZONE: "west"}))),
        pod("first", "1").with(app("web")).with(on("a")),
        pod("p", "1").with(app("web")).with(json!({"spec": {"topologySpreadConstraints": [rule]}})),
    ]);
    assert_eq!(
        details(&answer, "a"),
        [format!(
            "{ZONE}=east has 1 matching pods against a minimum of 0, so the skew would be 2; maxSkew is 1"
        )]
    );
    assert_eq!(changes(&answer)[0], format!("a: raise maxSkew for {ZONE} to 2"));

    const IP: &str = "tke.cloud.tencent.com/eni-ip";
    let entries = json!([{"nodeSubnets": ["10.1.0.0/24"], "subnet": "10.0.0.0/24", "gateway": "10.0.0.254", "ips": ["10.0.0.1"]}]);
    let metadata = json!({"name": "floatingip-config", "namespace": "kube-system"});
    let edge = |name| {
        pod(name, "1")
            .with(json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {IP: 1}}}]}}))
    };
    let mut world = world([
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"floatingips": entries.to_string()}}),
        node("a", "8").with(json!({"status": {"allocatable": {IP: 9}, "addresses": [{"type": "InternalIP", "address": "10.1.0.1"}]}})),
        local_storage("a", &[("ssd", 10)], &[]),
        edge("first").with(mounting([inline("ssd", 4)])),
    ]);
    let answer = world
        .put([edge("p").with(mounting([inline("ssd", 7)]))])
        .settle()
        .explain("p", Effort::BRIEF)
        .unwrap();
    let disk =
        "Insufficient LVM storage on node a, vg is ssd, pvc requested 7Gi, vg used 4Gi, vg capacity 10Gi";
    let mut found = details(&answer, "a");
    found.sort_unstable();
    assert_eq!(found, [disk, "its subnet 10.1.0.0/24 has no free IP"]);
    let advice = changes(&answer).concat();
    assert!(
        advice.contains("free or add 1Gi in the volume group ssd")
            && advice.contains("add floating IPs for the nodes of 10.1.0.0/24"),
        "{advice}"
    );
    let mut pools: Vec<_> =
        world.core().overview().pools.iter().map(|it| (it.kind, it.used, it.total)).collect();
    pools.sort_unstable();
    assert_eq!(pools, [("Floating IPs", 1, 1), ("Volume group", 4 << 30, 10 << 30)]);
}

#[test]
fn a_gang_is_explained_at_the_member_that_is_stuck_and_its_hold_shows_to_others() {
    let members = ["p", "q", "r"].map(|name| pod(name, "2").with(joining(CURRENT, "mpi")));
    let mut world =
        world([node("a", "6"), pod("other", "1").with(on("a")), gang("mpi", 3)].into_iter().chain(members));
    let answer = world.explain("p", Effort::BRIEF).unwrap();
    assert_eq!(
        answer.summary,
        "PodGroup default/mpi reaches 2 of its quorum of 3. It is stuck at default/r. It fits on none of the 1 nodes."
    );
    assert_eq!(
        (details(&answer, "a"), changes(&answer)),
        (
            vec!["needs 2 cpu, 1 free of 6"],
            vec![
                "a: lower the pod's cpu request to 1".to_owned(),
                "a: delete the pod default/other".to_owned()
            ]
        )
    );

    let answer = world.wait(301).put([pod("late", "1")]).settle().explain("late", Effort::BRIEF).unwrap();
    assert_eq!(
        details(&answer, "a"),
        ["needs 1 cpu, 0 free of 6", "room is held for PodGroup default/mpi, which has waited long"]
    );
    let overview = world.core().overview();
    assert_eq!(
        json!(overview.gangs),
        json!([{"namespace": "default", "name": "mpi", "state": "held", "quorum": 3, "members": 3, "placed": 0, "waitingMember": "p", "message": world.message_of("p")}])
    );
    assert_eq!(
        (overview.pending_count, overview.pending.iter().map(|it| it.count).collect()),
        (4, vec![3, 1])
    );
}

#[test]
fn a_large_gang_is_tried_only_when_there_is_time() {
    let members = (0..40).map(|number| pod(&format!("m{number:02}"), "1").with(joining(CURRENT, "big")));
    let mut world = world([node("a", "39"), gang("big", 40)].into_iter().chain(members));
    let [brief, full] = [Effort::BRIEF, Effort::FULL].map(|effort| world.explain("m00", effort).unwrap());
    assert_eq!((brief.verdict, brief.gang.unwrap().stuck, brief.notes.len()), (Verdict::DoesNotFit, None, 1));
    assert_eq!(
        (full.verdict, full.gang.unwrap().stuck),
        (Verdict::DoesNotFit, Some("default/m39".to_owned()))
    );
}

#[test]
fn a_pod_that_fits_gets_the_ranking_and_once_bound_the_record_of_it() {
    let mut world = world([node("small", "2"), node("large", "16"), node("tiny", "100m")]);
    world.put([pod("p", "1")]).catch_up_on("Pod");
    let before = world.explain("p", Effort::BRIEF).unwrap();
    assert_eq!((before.verdict, before.summary.as_str()), (Verdict::Fits, "It fits on 2 of the 3 nodes."));
    let fit = |answer: &Explanation, rank: usize| {
        let node = &answer.ranking.as_ref().unwrap().nodes[rank];
        (node.node.to_string(), node.scores.iter().find(|it| it.plugin == "NodeResourcesFit").unwrap().score)
    };
    assert_eq!([fit(&before, 0), fit(&before, 1)], [("large".to_owned(), 96), ("small".to_owned(), 74)]);

    assert_eq!(changes(&explain_on(&mut world, "tiny")), ["tiny: lower the pod's cpu request to 100m"]);

    let after = world.settle().explain("p", Effort::BRIEF).unwrap();
    assert_eq!(after.summary, "It is bound to large, which scored highest of 2 feasible nodes.");
    assert_eq!(json!(after.ranking), json!(before.ranking));
    let restarted = world.restart().settle().explain("p", Effort::BRIEF).unwrap();
    assert_eq!((restarted.summary.as_str(), restarted.notes.len()), ("It is bound to large.", 1));
    assert!(world.explain("nobody", Effort::BRIEF).is_none());
}

#[test]
fn victims_are_named_and_a_pod_on_its_way_says_what_it_waits_for() {
    let mut world =
        world([node("a", "1"), local_storage("a", &[("ssd", 9)], &[]), pod("low", "1").with(on("a"))]);
    world.put([pod("p", "1").with(priority(9))]).catch_up_on("Pod");
    assert_eq!(
        json!(world.explain("p", Effort::FULL).unwrap().preemption),
        json!({"node": "a", "victims": ["default/low"]})
    );

    world
        .put(local_classes())
        .put([claim("data", "lvm", 1), pod("db", "0").with(mounting([of_claim("data")]))]);
    let answer = world.settle().explain("db", Effort::BRIEF).unwrap();
    assert_eq!(
        answer.summary,
        "It has room on a, and waits for the prebind step of VolumeBinding: the claim default/data waits for local.csi.aliyun.com to make its volume on a."
    );
}

#[test]
fn deleting_one_replica_beats_asking_for_no_gpu_and_the_nodes_that_could_take_it_come_first() {
    let gpus = |name, count: u32| {
        pod(name, "1").with(json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"a.io/gpu": count}}}]}}))
    };
    let old = |name| gpus(name, 3).with(on("gpu")).with(crate::testing::gangs::owned_by("ReplicaSet", "old"));
    let with_gpus = node("gpu", "8").with(json!({"status": {"allocatable": {"a.io/gpu": 8}}}));
    let answer =
        explain([node("cpu", "8"), with_gpus, old("old-1"), gpus("bare", 3).with(on("gpu")), gpus("p", 4)]);
    assert_eq!(
        changes(&answer),
        ["gpu: delete the pod default/old-1", "gpu: lower the pod's a.io/gpu request to 2"]
    );
    assert_eq!(json!(answer.groups[0].nodes), json!(["gpu", "cpu"]));
}

#[test]
fn the_claim_that_keeps_the_pod_waiting_is_named_with_a_way_out() {
    let class = |mode| json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "static"}, "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": mode});
    let with = |class| {
        explain([
            node("a", "1"),
            class,
            claim("data", "static", 5),
            pod("p", "1").with(mounting([of_claim("data")])),
        ])
    };
    let immediate = with(class("Immediate"));
    assert_eq!(immediate.everywhere.last().unwrap().text, "the claim default/data has no volume");
    assert_eq!(immediate.advice, ["add a PersistentVolume of 5Gi for the claim default/data"]);
    let waiting = with(class("WaitForFirstConsumer"));
    assert_eq!(
        details(&waiting, "a"),
        ["has no free volume of class static for the 5Gi of the claim default/data"]
    );
    assert_eq!(changes(&waiting), ["a: add a PersistentVolume of class static and 5Gi"]);
}
