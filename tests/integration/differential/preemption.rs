//! The same nominated node and the same victims. Every pod has a start time of its own, so that
//! kube-scheduler's choice never ends in a tie. `BERTH_DIFF_PREEMPTORS` sets the number of pods.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::answer::{self, Answer};
use super::cluster::{self, Cluster};
use super::contender::{Berth, KubeScheduler};
use super::generate::dice::Dice;
use super::offer::Offers;
use super::{DEFAULT_SEED, generate, setting};
use crate::support::control_plane::{Api, ControlPlane};
use crate::support::objects::{self, With, collection_path, object_path};
use crate::support::wait::eventually;

const DEFAULT_PODS: u64 = 150;
const PODS_PER_CLUSTER: u64 = 25;
const PRIORITIES: [i64; 4] = [-5, 0, 10, 100];

fn class(priority: i64) -> Value {
    json!({"spec": {"priorityClassName": format!("p{priority}")}})
}

/// The bound pods by name, each with its start time.
struct Residents(BTreeMap<String, (Value, String)>);

impl Residents {
    async fn move_in(api: &Api, dice: &Dice, cluster: &mut Cluster<'_>) -> Self {
        let count = cluster.nodes.len() as u64 * 6;
        let mut residents = Self(BTreeMap::new());
        for second in dice.some_of(count..=count, &(0..count).collect::<Vec<_>>()) {
            let pod = cluster.draw_pod().with(class(dice.pick(&PRIORITIES[..3])));
            let (name, started) = (
                objects::name(&pod).to_owned(),
                format!("2026-01-01T00:{:02}:{:02}Z", second / 60, second % 60),
            );
            residents.0.insert(name.clone(), (pod, started));
            residents.create(api, &name).await;
        }
        residents
    }

    async fn create(&self, api: &Api, name: &str) {
        let (pod, started) = &self.0[name];
        api.create(&collection_path(pod), pod).await;
        api.patch(&format!("{}/status", object_path(pod)), &json!({"status": {"startTime": started}})).await;
    }

    /// Waits for at least this many victims, puts them back as they were, and returns their names.
    async fn restore_victims(&self, api: &Api, at_least: usize) -> BTreeSet<String> {
        let victims = eventually("the victims to be deleted", async || {
            let pods = api.get("/api/v1/pods").await;
            let pods = pods["items"]
                .as_array()?
                .iter()
                .filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
            let victims: BTreeSet<String> = pods.map(|pod| objects::name(pod).to_owned()).collect();
            (victims.len() >= at_least).then_some(victims)
        })
        .await;
        for name in &victims {
            api.delete(&format!("{}?gracePeriodSeconds=0", object_path(&self.0[name].0))).await;
            self.create(api, name).await;
        }
        victims
    }
}

/// Returns the apps that they may cover.
async fn add_budgets(api: &Api, dice: &Dice, cluster: &mut Cluster<'_>) -> Vec<&'static str> {
    let apps = dice.some_of(0..=3, &generate::APPS);
    for (number, app) in apps.iter().enumerate() {
        let selector = if dice.chance(10) { Value::Null } else { json!({"matchLabels": {"app": app}}) };
        let budget = json!({
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": format!("budget-{number}"), "namespace": generate::NAMESPACES[0]},
            "spec": {"minAvailable": 1, "selector": selector},
        });
        let path = format!("{}/status", object_path(&budget));
        cluster.add_fixture(budget).await;
        let disrupted = json!({format!("placed-{}", dice.roll(1..=20)): "2026-01-01T00:00:00Z"});
        api.patch(
            &path,
            &json!({"status": {"disruptionsAllowed": dice.roll(0..=2), "disruptedPods": disrupted}}),
        )
        .await;
    }
    apps
}

#[tokio::test]
async fn berth_evicts_the_pods_that_kube_scheduler_does() {
    let (pods, seed) =
        (setting("BERTH_DIFF_PREEMPTORS", DEFAULT_PODS), setting("BERTH_DIFF_SEED", DEFAULT_SEED));
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    cluster::prepare(api).await;
    for priority in PRIORITIES {
        let class = json!({"metadata": {"name": format!("p{priority}")}, "value": priority});
        api.create("/apis/scheduling.k8s.io/v1/priorityclasses", &class).await;
    }

    let (mut differences, mut by_victim_count) = (Vec::new(), BTreeMap::new());
    for number in 0..pods.div_ceil(PODS_PER_CLUSTER) {
        let dice = Dice::new(seed, 1_000 + number);
        let mut cluster = Cluster::without_pods(api, &dice, dice.roll(3..=7)).await;
        let residents = Residents::move_in(api, &dice, &mut cluster).await;
        let budgeted_apps = add_budgets(api, &dice, &mut cluster).await;
        let is_under_a_budget = |pod: &Value| {
            pod["metadata"]["namespace"] == generate::NAMESPACES[0]
                && budgeted_apps.iter().any(|app| pod["metadata"]["labels"]["app"] == *app)
        };
        let mut evicted_so_far = 0;
        let (defaults, mut offers) = (json!({}), Offers::new(api).await);
        let (mut reference, mut berth) =
            tokio::join!(KubeScheduler::start(&plane, &defaults), Berth::start(&plane, &defaults));
        for probe in 0..PODS_PER_CLUSTER {
            let name = format!("probe-{number}-{probe}");
            let pod = generate::pod::probe(&dice, &cluster.nodes).with(class(dice.pick(&[0, 10, 100, 100])));
            let pod = pod.with(json!({"spec": {"schedulingGates": null}}));
            let expected = offers.offer(&mut reference, &name, &pod).await;
            let is_nominated = matches!(expected, Answer::Refused { nominated: Some(_), .. });
            let expected_victims =
                if is_nominated { residents.restore_victims(api, 1).await } else { BTreeSet::new() };
            let actual = offers.offer(&mut berth, &name, &pod).await;
            let mut victims = BTreeSet::new();
            if berth.evictions() > evicted_so_far {
                victims = residents.restore_victims(api, berth.evictions() - evicted_so_far).await;
                // berth rightly holds an eviction against its budget until the status shows it. Here the victim
                // is put back and no controller moves the status, so only a new process sees what kube-scheduler does.
                if victims.iter().any(|name| is_under_a_budget(&residents.0[name].0)) {
                    berth = Berth::start(&plane, &defaults).await;
                }
                evicted_so_far = berth.evictions();
            }
            *by_victim_count.entry(expected_victims.len()).or_insert(0) += 1;
            if answer::difference(&expected, &actual).is_some() || victims != expected_victims {
                differences.push(format!(
                    "seed {seed}, {name}: {pod}\n{expected:?} {expected_victims:?}\n{actual:?} {victims:?}"
                ));
            }
        }
        drop((berth, offers));
        reference.stop(api).await;
        cluster.remove().await;
    }
    println!(
        "seed {seed}: pods by their number of victims: {by_victim_count:?}; {} differences",
        differences.len()
    );
    assert!(differences.is_empty(), "{}", differences[..differences.len().min(3)].join("\n\n"));
    assert!([0, 1, 2].iter().all(|victims| by_victim_count.contains_key(victims)), "too dull");
}
