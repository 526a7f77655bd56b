//! The same calls to random extenders, and the same answers. `BERTH_DIFF_EXTENDER_PODS` sets the number of pods.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use serde_json::{Value, json};

use super::answer::{self, Answer};
use super::cluster::{self, Cluster};
use super::contender::{Berth, KubeScheduler};
use super::generate::dice::Dice;
use super::offer::Offers;
use super::{DEFAULT_SEED, generate, setting};
use crate::support::control_plane::ControlPlane;
use crate::support::extender::{Extender, bind, offered};
use crate::support::objects::{self, With, pod};

const DEFAULT_PODS: u64 = 150;
const PODS_PER_CLUSTER: u64 = 25;
const MARKS: [&str; 9] = [
    "busy",
    "wrong model",
    "code 500",
    "out of order",
    "not found in the input",
    "/prioritize",
    "/bind",
    "Insufficient",
    "whole",
];

/// The extender `number` is reached under `/number`, and may manage a resource of its own.
fn entries(dice: &Dice, url: &str) -> Vec<Value> {
    let binder = dice.roll(0..=2);
    let entry = |number: u64| {
        let verb = |name: &'static str, percent| if dice.chance(percent) { name } else { "" };
        let managed =
            || json!({"name": format!("extender.example/r{number}"), "ignoredByScheduler": dice.chance(80)});
        // kube-scheduler scores the nodes of a `Nodes` reply as if they had no pods, so such an extender only scores.
        let is_capable = dice.chance(70);
        json!({
            "urlPrefix": format!("{url}/{number}"),
            "filterVerb": verb("filter", if is_capable { 85 } else { 0 }),
            "prioritizeVerb": verb("prioritize", if is_capable { 60 } else { 100 }),
            "bindVerb": verb("bind", if number == binder { 100 } else { 0 }),
            "weight": dice.roll(1..=5),
            "nodeCacheCapable": is_capable,
            "ignorable": dice.chance(35),
            "managedResources": Vec::from_iter(dice.maybe(35, managed)),
        })
    };
    (0..dice.roll(1..=3)).map(entry).collect()
}

/// It follows from the path and the pod's annotation, so both schedulers get the same.
fn reply(path: &str, call: &Value) -> (u16, Value) {
    let seed = foldhash::fast::FixedState::default()
        .hash_one((path, call["Pod"]["metadata"]["annotations"]["seed"].as_str()));
    let (dice, nodes) = (Dice::new(seed, 0), offered(call));
    match dice.roll(1..=100) {
        1..=4 => (500, json!({})),
        _ if path.ends_with("/prioritize") => {
            let scores = nodes
                .iter()
                .filter(|_| dice.chance(85))
                .map(|node| json!({"host": node, "Score": dice.roll(0..=14) as i64 - 2}));
            (200, scores.chain([json!({"Host": "stranger", "Score": 10})]).collect())
        }
        5..=7 => (200, json!({"error": "out of order"})),
        8..=10 => (200, json!({"NodeNames": ["stranger"]})),
        _ => {
            let share = dice.pick(&[0, 30, 80, 100]);
            let (kept, dropped): (Vec<_>, Vec<_>) = nodes.iter().partition(|_| dice.chance(share));
            let reasons = |text: &str, percent| -> BTreeMap<_, _> {
                dropped.iter().filter(|_| dice.chance(percent)).map(|it| (*it, text.to_owned())).collect()
            };
            (
                200,
                json!({dice.pick(&["NodeNames", "nodenames"]): kept, "FailedNodes": reasons("busy", 70), "FailedAndUnresolvableNodes": reasons("wrong model", 30)}),
            )
        }
    }
}

/// A pod that was refused may be tried again before it is withdrawn, so repeats do not count.
fn calls_about(extender: &Extender, pod: &str) -> BTreeSet<String> {
    let is_about_it = |call: &Value| call.get("PodName").unwrap_or(&call["Pod"]["metadata"]["name"]) == pod;
    let describe = |(path, call): (String, Value)| {
        let keys: Vec<_> =
            call.as_object().unwrap().iter().map(|(key, value)| (key, value.is_null())).collect();
        let whole = call["Nodes"]["items"][0]["status"].get("allocatable").map(|_| "whole");
        format!("{path} {keys:?} {:?} {whole:?} {}", offered(&call), call["Pod"]["spec"]["containers"])
    };
    extender.take_calls().into_iter().filter(|(_, call)| is_about_it(call)).map(describe).collect()
}

/// With no reason to count, kube-scheduler's first sentence runs on into its post-filters' notes.
fn without_notes(mut answer: Answer) -> Answer {
    if let Answer::Refused { sentence, .. } = &mut answer {
        *sentence = sentence.replace("no new claims to deallocate, ", "");
    }
    answer
}

#[tokio::test]
async fn berth_calls_and_obeys_extenders_as_kube_scheduler_does() {
    let (pods, seed) =
        (setting("BERTH_DIFF_EXTENDER_PODS", DEFAULT_PODS), setting("BERTH_DIFF_SEED", DEFAULT_SEED));
    let plane = ControlPlane::start().await;
    let (api, own_api) = (&plane.api, plane.api.clone());
    cluster::prepare(api).await;
    let extender = Extender::start(None, move |path, call| {
        let api = own_api.clone();
        async move { if path.ends_with("/bind") { bind(&api, &call).await } else { reply(&path, &call) } }
    })
    .await;
    let (mut differences, mut seen) = (Vec::new(), MARKS.map(|mark| (mark, 0)));
    for number in 0..pods.div_ceil(PODS_PER_CLUSTER) {
        let dice = Dice::new(seed, 5_000 + number);
        let cluster = Cluster::create(api, &dice, dice.roll(4..=10)).await;
        let (profile, more) = (json!({}), json!({"extenders": entries(&dice, &extender.url)}));
        let mut offers = Offers::new(api).await;
        let (mut reference, mut berth) = tokio::join!(
            KubeScheduler::start_with(&plane, &profile, &more, ""),
            Berth::start_with(&plane, &profile, &more)
        );
        for probe in 0..PODS_PER_CLUSTER {
            let name = format!("probe-{number}-{probe}");
            let drawn = dice.maybe(30, || generate::pod::probe(&dice, &cluster.nodes));
            // Where a pod names its nodes, kube-scheduler blames NodeAffinity for those that an extender drops silently.
            let base =
                drawn.filter(|it| !it.to_string().contains("matchFields")).unwrap_or(pod("", "10m", "1Mi"));
            let mut pod = base.with(json!({"metadata": {"annotations": {"seed": format!("{seed} {name}")}}, "spec": {"schedulingGates": null}}));
            let managed = dice.list(0..=2, || (format!("extender.example/r{}", dice.roll(0..=2)), json!(1)));
            let holder = objects::pod("", "0", "0")["spec"]["containers"][0].take();
            let limits: Value =
                managed.into_iter().filter(|(name, _)| more.to_string().contains(name)).collect();
            pod["spec"]["containers"]
                .as_array_mut()
                .unwrap()
                .push(holder.with(json!({"name": "managed", "resources": {"limits": limits}})));

            let expected = without_notes(offers.offer(&mut reference, &name, &pod).await);
            let expected_calls = calls_about(&extender, &format!("{name}-reference"));
            let actual = offers.offer(&mut berth, &name, &pod).await;
            let actual_calls = calls_about(&extender, &format!("{name}-berth"));
            seen.iter_mut().for_each(|(mark, count)| {
                *count += u32::from(format!("{expected:?} {expected_calls:?}").contains(*mark))
            });
            let difference = answer::difference_even_in_errors(&expected, &actual)
                .or((expected_calls != actual_calls).then(|| "the calls differ".to_owned()));
            differences.extend(difference.map(|difference| {
                format!("seed {seed}, {name}: {difference}\n{more}\n{expected:?}\n{actual:?}\n{expected_calls:?}\n{actual_calls:?}")
            }));
        }
        drop((berth, offers));
        reference.stop(api).await;

        cluster.remove().await;
    }
    println!("seed {seed}: {pods} pods, {} differences; {seen:?}", differences.len());
    assert!(differences.is_empty(), "{}", differences[..differences.len().min(5)].join("\n\n"));
    assert!(seen.iter().all(|(_, count)| *count > 0), "too dull");
}
