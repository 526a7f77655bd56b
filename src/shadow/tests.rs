use serde_json::{Value, json};

use super::*;
use crate::framework::Registry;
use crate::model::{ApiKind, ManualClock};
use crate::simulate::{as_events, lists_ended};
use crate::testing::{HOSTNAME, With, ZONE, labels, node, on};

struct Rig {
    shadow: Shadow,
    clock: Rc<ManualClock>,
    kinds: Vec<&'static ApiKind>,
}

fn pod(name: &str, cpu: &str) -> Value {
    crate::testing::pod(name, cpu).with(json!({"spec": {"schedulerName": "default-scheduler"}}))
}

fn member(name: &str, cpu: &str) -> Value {
    pod(name, cpu).with(labels(json!({"scheduling.x-k8s.io/pod-group": "g"})))
}

fn group(size: i64) -> Value {
    json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup",
        "metadata": {"name": "g", "namespace": "default"}, "spec": {"minMember": size}})
}

fn unschedulable() -> Value {
    json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no"}]}})
}

fn tainted() -> Value {
    json!({"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}})
}

fn listed(findings: &Findings) -> Vec<String> {
    let line = |it: &Finding| format!("{}@{}: {}", it.name, it.node.clone().unwrap_or_default(), it.message);
    findings.listed.iter().map(line).collect()
}

impl Rig {
    fn new(objects: impl IntoIterator<Item = Value>) -> Self {
        Self::with(crate::config::BUILT_IN, objects)
    }

    fn with(config: &str, objects: impl IntoIterator<Item = Value>) -> Self {
        let (config, clock) =
            (Config::parse(config, &Registry::default()).unwrap(), Rc::new(ManualClock::default()));
        let kinds = config.caches.kinds();
        let mut rig = Self {
            shadow: Shadow::new(config, clock.clone(), Arc::new(Metrics::new().unwrap())),
            clock,
            kinds,
        };
        rig.apply(objects);
        lists_ended(&rig.kinds).for_each(|event| rig.shadow.watched(event));
        rig.wait(2);
        rig
    }

    fn apply(&mut self, objects: impl IntoIterator<Item = Value>) -> &mut Self {
        objects
            .into_iter()
            .for_each(|object| self.shadow.watched(as_events(&object, &self.kinds).unwrap().0));
        self
    }

    fn delete(&mut self, object: &Value) -> &mut Self {
        self.shadow.watched(as_events(object, &self.kinds).unwrap().1);
        self
    }

    fn bind(&mut self, pod: Value, node: &str) -> &mut Self {
        self.apply([pod.clone(), pod.with(on(node))])
    }

    fn wait(&mut self, seconds: u64) -> &Report {
        self.clock.advance_to(self.clock.now() + Duration::from_secs(seconds));
        self.shadow.tick();
        &self.shadow.report
    }

    /// The numbers of binds that end up refused and not judged.
    fn verdicts(&mut self) -> (u64, u64) {
        let report = self.wait(15);
        (report.refused.count, report.not_judged)
    }
}

#[test]
fn an_overfilled_node_is_reported_with_its_figures_however_new_all_is() {
    let mut rig = Rig::new([]);
    rig.apply([node("n", "0"), node("n", "2"), pod("resident", "1500m").with(on("n"))])
        .bind(pod("p", "1"), "n");
    rig.delete(&pod("resident", "1500m"));
    assert_eq!(rig.wait(4).refused.count, 0);
    let report = rig.wait(1);
    let [refusal] = &listed(&report.refused)[..] else { panic!("{:?}", listed(&report.refused)) };
    assert!(refusal == "p@n: Insufficient cpu (needs 1 cpu, 0.5 free of 2)", "{refusal}");
    assert_eq!(report.observed, 1);
}

#[test]
fn choices_are_rated_by_their_gap_to_the_best_node() {
    let mut rig = Rig::new([node("small", "2"), node("large", "100")]);
    rig.bind(pod("a", "1"), "large").bind(pod("b", "1"), "small").bind(pod("c", "50"), "large");
    let choices = &rig.wait(15).choices;
    assert_eq!((choices.best, choices.below_best, choices.only_choice), (1, 1, 1));
    assert!(choices.largest_gap > 20 && choices.total_gap == choices.largest_gap);
}

#[test]
fn a_node_counts_in_every_version_that_the_scheduler_may_have_seen() {
    let (clean, dirty) = (|| node("n", "8"), || node("n", "8").with(tainted()));
    assert_eq!(Rig::new([dirty()]).bind(pod("p", "1"), "n").verdicts(), (1, 0));
    assert_eq!(Rig::new([dirty()]).bind(pod("p", "1"), "n").apply([clean(), dirty()]).verdicts(), (0, 1));
    assert_eq!(
        Rig::new([clean()]).apply([pod("p", "1"), dirty()]).bind(pod("p", "1"), "n").verdicts(),
        (0, 1)
    );
    assert_eq!(Rig::new([]).bind(pod("p", "1"), "n").apply([clean()]).verdicts(), (0, 1));
    // Lifting the taint is no excuse for the size, and nor is a taint of long ago.
    assert_eq!(Rig::new([dirty()]).bind(pod("p", "9"), "n").apply([clean()]).verdicts(), (1, 0));
    let mut rig = Rig::new([clean()]);
    rig.apply([dirty()]).wait(2);
    assert_eq!(rig.bind(pod("p", "1"), "n").verdicts(), (1, 0));
}

#[test]
fn binds_that_land_out_of_order_are_no_breach_of_spread_or_affinity() {
    let nodes = || ["a", "b"].map(|name| node(name, "8").with(labels(json!({ZONE: name}))));
    let (web, selector) = (labels(json!({"app": "web"})), json!({"matchLabels": {"app": "web"}}));
    let rule = json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
    let spread =
        |name| pod(name, "1").with(web.clone()).with(json!({"spec": {"topologySpreadConstraints": [rule]}}));
    assert_eq!(
        Rig::new(nodes()).bind(spread("1"), "a").bind(spread("3"), "a").bind(spread("2"), "b").verdicts(),
        (0, 1)
    );
    let mut rig = Rig::new(nodes());
    rig.bind(spread("1"), "a").wait(2);
    assert_eq!(rig.bind(spread("2"), "a").bind(pod("unrelated", "1"), "b").verdicts(), (1, 0));

    let term = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOSTNAME, "labelSelector": selector}]});
    let with_rule = |kind: &str| pod("p", "1").with(json!({"spec": {"affinity": {kind: term}}}));
    let (follower, partner) = (|| with_rule("podAffinity"), || pod("partner", "1").with(web.clone()));
    assert_eq!(Rig::new(nodes()).bind(follower(), "a").verdicts(), (1, 0));
    assert_eq!(Rig::new(nodes()).bind(follower(), "a").bind(partner(), "a").verdicts(), (0, 1));
    let mut rig = Rig::new(nodes().into_iter().chain([partner().with(on("a"))]));
    assert_eq!(rig.apply([follower()]).delete(&partner()).bind(follower(), "a").verdicts(), (0, 1));
    // No order of two binds puts these side by side.
    assert_eq!(
        Rig::new(nodes()).bind(partner(), "a").bind(with_rule("podAntiAffinity"), "a").verdicts(),
        (1, 0)
    );
}

#[test]
fn a_pod_that_grew_after_the_decision_is_no_overfill() {
    let mut rig = Rig::new([node("n", "2"), pod("resident", "1").with(on("n"))]);
    rig.apply([pod("p", "1"), pod("resident", "2").with(on("n"))]);
    assert_eq!(rig.bind(pod("p", "1"), "n").verdicts(), (0, 1));
}

#[test]
fn a_claim_may_show_after_its_pod_is_bound_or_go_before() {
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": {"volumeName": "v"},
        "metadata": {"name": "c", "namespace": "default", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}});
    let volume =
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "v"}, "spec": {}});
    let user = || {
        pod("p", "1")
            .with(json!({"spec": {"volumes": [{"name": "c", "persistentVolumeClaim": {"claimName": "c"}}]}}))
    };
    let rig = || Rig::new([node("n", "8"), volume.clone()]);
    assert_eq!(rig().bind(user(), "n").verdicts(), (1, 0));
    assert_eq!(rig().bind(user(), "n").apply([claim.clone()]).verdicts(), (0, 1));
    assert_eq!(rig().apply([claim.clone(), user()]).delete(&claim).bind(user(), "n").verdicts(), (0, 1));
}

#[test]
fn half_a_gang_is_reported_but_not_one_that_is_bound_slowly_or_ends() {
    let mut rig = Rig::new([node("n", "8"), group(3)]);
    rig.bind(member("a", "1"), "n").wait(10);
    assert_eq!(rig.bind(member("b", "1"), "n").wait(10).refused.count, 0);
    let expected =
        ["a", "b"].map(|name| format!("{name}@n: PodGroup default/g is bound in part: 2 of 3 members"));
    assert_eq!(listed(&rig.wait(5).refused), expected);

    let mut rig = Rig::new([node("n", "8")]);
    rig.bind(member("a", "1"), "n").bind(member("b", "1"), "n").apply([group(2)]).delete(&member("a", "1"));
    assert_eq!((rig.verdicts(), rig.shadow.report.unsupported.count), ((0, 0), 0));
}

#[test]
fn a_queues_limit_counts() {
    let queue = json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue",
        "metadata": {"name": "default"}, "spec": {"capability": {"cpu": "2"}}});
    let mut rig = Rig::with(crate::config::FOR_VOLCANO, [node("n", "8"), queue]);
    for name in ["a", "b", "c"] {
        rig.bind(pod(name, "1").with(json!({"spec": {"schedulerName": "volcano"}})), "n");
    }
    assert_eq!(
        listed(&rig.wait(5).refused),
        ["c@n: Queue default is at its limit: cpu 2 used + 1 wanted > 2"]
    );
}

#[test]
fn pods_left_pending_are_reported_once_if_they_still_fit_and_still_wait() {
    let marked = |name, cpu| pod(name, cpu).with(unschedulable());
    let mut rig = Rig::new([node("n", "4"), marked("old", "1"), marked("huge", "5"), group(2)]);
    rig.apply([pod("retried", "1"), marked("retried", "1"), pod("untried", "1")]);
    rig.apply(
        ["a", "b"].into_iter().flat_map(|name| [member(name, "1"), member(name, "1").with(unschedulable())]),
    );
    rig.apply([marked("retried", "1").with(on("n"))]).wait(15);
    rig.apply([pod("old", "1"), marked("old", "1")]);
    assert_eq!(listed(&rig.wait(15).placeable), ["old@n: no", "a@n: no", "b@n: no"]);

    let gang = ["a", "b"].map(|name| member(name, "3").with(unschedulable()));
    assert_eq!(Rig::new([node("n", "4"), group(2)].into_iter().chain(gang)).wait(15).placeable.count, 0);
}

#[test]
fn what_berth_has_off_or_cannot_find_is_reported_once_for_each_pod() {
    let wants_an_ip = json!({"metadata": {"name": "ip"}, "spec": {"containers": [{"name": "c",
        "resources": {"requests": {"tke.cloud.tencent.com/eni-ip": "1"}}}]}});
    let wants_an_ip = pod("ip", "1").with(wants_an_ip).with(unschedulable());
    let mut rig = Rig::new([node("n", "4"), wants_an_ip.clone()]);
    rig.apply([wants_an_ip.with(on("n"))]).bind(member("orphan", "1"), "n");
    let found = listed(&rig.wait(15).unsupported);
    assert!(
        found.len() == 2 && found[0].starts_with("ip@: the pod needs the plugin FloatingIP"),
        "{found:?}"
    );
    assert_eq!((found[1].as_str(), rig.verdicts()), ("orphan@n: PodGroup not found: default/g", (0, 0)));
}

#[test]
fn it_settles_its_doubts_sooner_when_it_is_stopping_and_takes_up_no_more() {
    let mut rig = Rig::new([node("n", "1"), group(2)]);
    rig.bind(member("a", "1"), "n").shadow.stop();
    rig.bind(pod("late", "1"), "n");
    assert!(rig.shadow.has_doubts());
    let report = rig.wait(3);
    assert_eq!((report.observed, report.refused.count, rig.shadow.has_doubts()), (1, 1, false));
}

/// `BERTH_BINDS=1000000` makes it a soak.
#[test]
fn nothing_grows_with_the_number_of_binds() {
    let binds = std::env::var("BERTH_BINDS").map_or(2_400, |it| it.parse().unwrap());
    let mut rig = Rig::new([node("n", "1")]);
    for number in 0..binds {
        let name = format!("p{number}");
        let shy = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"job": name}}}]}});
        let pod =
            pod(&name, if number % 2 == 0 { "1" } else { "2" }).with(json!({"spec": {"affinity": shy}}));
        let pod = pod.with(labels(json!({"scheduling.x-k8s.io/pod-group": name})));
        let group = group(2).with(json!({"metadata": {"name": name}}));
        rig.apply([group.clone(), pod.clone()]).bind(pod.clone().with(unschedulable()), "n");
        rig.delete(&pod).delete(&group).wait(1);
        if number % 100_000 == 0 {
            let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
            println!("{number} binds: {:?}", status.lines().find(|line| line.starts_with("VmRSS")));
        }
    }
    let report = rig.wait(15);
    assert_eq!(
        (report.observed, report.refused.count, report.refused.listed.len()),
        (binds, binds / 2, 1_000)
    );
    let Shadow { core, noted, doubted_gangs, .. } = &rig.shadow;
    assert!(!rig.shadow.has_doubts() && noted.is_empty() && doubted_gangs.is_empty());
    let has_timers = core.planner().caches.tick.iter().any(|cache| cache.borrow().next_timer().is_some());
    assert_eq!(
        (core.pending_count(), core.planner().snapshot().has_tallies(), has_timers),
        (0, false, false)
    );
}
