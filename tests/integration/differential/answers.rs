//! `simulate` and `explain` against the running scheduler, on random clusters.
//!
//! `BERTH_DIFF_ANSWERS` sets the number of pods.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::answer::Answer;
use super::cluster::{self, Cluster};
use super::contender::Berth;
use super::generate;
use super::generate::dice::Dice;
use super::offer::{Offers, is_gated};
use super::{DEFAULT_SEED, setting};
use crate::support::command::{berth, berth_reading};
use crate::support::control_plane::{Api, ControlPlane};
use crate::support::objects::{With, ZONE, collection_path, items, object_path};
use crate::support::scheduler::write_config;
use crate::support::wait::eventually;

const PODS_PER_CLUSTER: u64 = 15;
const KINDS: &str =
    "namespaces,nodes,pods,services,replicasets,statefulsets,replicationcontrollers,runtimeclasses";

#[tokio::test]
async fn simulate_and_explain_agree_with_the_scheduler_and_what_explain_suggests_works() {
    let (plane, seed) = (ControlPlane::start().await, setting("BERTH_DIFF_SEED", DEFAULT_SEED));
    let (api, kubeconfig) = (&plane.api, format!("--kubeconfig={}", plane.kubeconfig().display()));
    cluster::prepare(api).await;
    let mut seen: BTreeMap<String, u32> = BTreeMap::new();
    for number in 0..setting("BERTH_DIFF_ANSWERS", 90).div_ceil(PODS_PER_CLUSTER) {
        let dice = Dice::new(seed, 5000 + number);
        let cluster = Cluster::create(api, &dice, dice.roll(2..=5)).await;
        if number % 3 == 1 {
            plane.kubectl(&["cordon", "--selector=!none"]).await;
        }
        let config = write_config(&plane, json!({"profiles": [{"schedulerName": "berth"}]}));
        let config_flag = format!("--config={}", config.path().display());
        let (mut offers, mut live) = (Offers::new(api).await, Berth::start(&plane, &json!({})).await);
        // `simulate` takes these to be gone.
        for pod in items(&api.get("/api/v1/pods").await)
            .iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_string())
        {
            delete(api, pod["metadata"]["namespace"].as_str(), pod["metadata"]["name"].as_str()).await;
        }
        let dump = plane.dir().join("dump");
        let save = async || {
            let format = if number % 2 == 0 { "--output=yaml" } else { "--output=json" };
            let text = plane.kubectl(&["get", KINDS, "--all-namespaces", format]).await;
            // No controller runs here, so `simulate` must not make the workloads' pods either.
            std::fs::write(
                &dump,
                text.replace("replicas: 1", "replicas: 0").replace(r#"replicas": 1"#, r#"replicas": 0"#),
            )
            .unwrap();
        };
        save().await;
        for probe in 0..PODS_PER_CLUSTER {
            let name = format!("probe-{number}-{probe}");
            let pod = generate::pod::probe(&dice, &cluster.nodes).with(json!({"metadata": {"name": name}}));
            // Small clusters seldom have a skew that counts.
            let crowded = json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]});
            let strict = json!({"maxSkew": 1, "minDomains": 9, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": crowded});
            let pod = if probe % 3 == 0 {
                pod.with(json!({"spec": {"topologySpreadConstraints": [strict]}}))
            } else {
                pod
            };
            if is_gated(&pod) {
                continue;
            }
            let args = ["simulate", "-ojson", &config_flag, dump.to_str().unwrap(), "-"];
            let (_, simulated, complaints) = berth_reading(pod.to_string().as_bytes(), &args).await;
            let simulated = simulated.parse::<Value>().expect(&complaints)["pods"][0].take();

            let stored = api.create(&collection_path(&pod), &pod).await;
            let target = format!("{}/{name}", pod["metadata"]["namespace"].as_str().unwrap());
            let explained: Value =
                berth(&["explain", &target, "-ojson", &config_flag, &kubeconfig]).await.1.parse().unwrap();
            delete(api, pod["metadata"]["namespace"].as_str(), Some(&name)).await;

            let answer = offers.offer(&mut live, &name, &pod).await;
            let context = format!(
                "seed {seed}\npod: {pod}\nlive: {answer:?}\nsimulate: {simulated}\nexplain: {explained}"
            );
            assert!(agree(&answer, &simulated, &explained), "{context}");
            *seen.entry(explained["verdict"].as_str().unwrap().to_owned()).or_default() += 1;

            let Some(changes) = explained["nearest"]
                .as_array()
                .unwrap()
                .iter()
                .map(|miss| miss["changes"].as_array().unwrap())
                // Advice is marked as untried.
                .rfind(|changes| changes.iter().all(|change| change["action"] != "advice"))
            else {
                continue;
            };
            let mut changed = pod.with(json!({"spec": {"overhead": stored["spec"]["overhead"]}}));
            for change in changes {
                apply(change, &mut changed, api, &mut live).await;
                *seen.entry(change["action"].as_str().unwrap().to_owned()).or_default() += 1;
            }
            let answer = offers.offer(&mut live, &format!("{name}-changed"), &changed).await;
            assert!(matches!(answer, Answer::Placed { .. }), "after {changes:?}: {answer:?}\n{context}");
            if changes.iter().any(|change| change["action"] == "deletePod" || change["action"] == "uncordon")
            {
                save().await;
            }
        }
        drop((live, offers));
        cluster.remove().await;
    }
    println!("seed {seed}: {seen:?}");
    let expected = [
        "Fits",
        "DoesNotFit",
        "lowerRequest",
        "tolerate",
        "dropNodeRequirement",
        "raiseMaxSkew",
        "uncordon",
        "deletePod",
    ];
    assert!(expected.iter().all(|it| seen.contains_key(*it)), "only {seen:?} came up");
}

/// Ties are broken at random, so it is enough that each picks a node with the top total.
fn agree(live: &Answer, simulated: &Value, explained: &Value) -> bool {
    match live {
        Answer::Placed { node, scores } if scores.is_empty() => {
            simulated["node"] == *node && explained["node"] == *node
        }
        Answer::Placed { node, scores } => {
            let ranked = explained["ranking"]["nodes"].as_array().map_or(&[][..], Vec::as_slice);
            let total_of = |node: &Value| Some(scores.get(node.as_str()?)?.total);
            ranked.len() == scores.len()
                && ranked.iter().all(|it| total_of(&it["node"]) == it["total"].as_i64())
                && total_of(&simulated["node"]) == Some(scores[node].total)
        }
        Answer::Refused { sentence, .. } => {
            explained["verdict"] == "DoesNotFit"
                && simulated["message"].as_str().is_some_and(|it| it.starts_with(sentence))
        }
        Answer::WroteToGatedPod => false,
    }
}

async fn delete(api: &Api, namespace: Option<&str>, name: Option<&str>) {
    api.delete(&format!(
        "/api/v1/namespaces/{}/pods/{}?gracePeriodSeconds=0",
        namespace.unwrap(),
        name.unwrap()
    ))
    .await;
}

fn each<'a>(value: &'a mut Value, pointer: &str) -> &'a mut [Value] {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

fn take(value: &mut Value, pointer: &str, key: &str) {
    value.pointer_mut(pointer).and_then(Value::as_object_mut).map(|fields| fields.remove(key));
}

/// Does what a user would do on reading the change.
async fn apply(change: &Value, pod: &mut Value, api: &Api, live: &mut Berth) {
    let (spec, field) = (&mut pod["spec"], |name: &str| change[name].as_str().unwrap());
    match field("action") {
        "deletePod" => delete(api, Some(field("namespace")), Some(field("name"))).await,
        "uncordon" => {
            let path = object_path(
                &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": field("node")}}),
            );
            let mut taints = api.get(&path).await["spec"]["taints"].as_array().cloned().unwrap_or_default();
            taints.retain(|taint| taint["key"] != "node.kubernetes.io/unschedulable");
            // Nodes have a watch of their own, so the change needs a mark that shows when berth has seen it.
            let mark = format!("example.com/{}", field("node"));
            api.patch(&path, &json!({"spec": {"unschedulable": false, "taints": taints}})).await;
            api.patch(&format!("{path}/status"), &json!({"status": {"allocatable": {&mark: 1}}})).await;
            eventually("berth to see the node", async || {
                live.get("/overview").await.contains(&mark).then_some(())
            })
            .await;
        }
        "tolerate" => {
            let toleration =
                json!({"key": change["key"], "value": change["value"], "effect": change["effect"]});
            spec["tolerations"] = each(spec, "/tolerations").iter().cloned().chain([toleration]).collect();
        }
        "dropAffinity" => {
            take(spec, "/affinity/podAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
        }
        "dropAntiAffinity" => {
            let terms =
                spec.pointer_mut("/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution");
            terms
                .unwrap()
                .as_array_mut()
                .unwrap()
                .retain(|term| term["topologyKey"] != change["topologyKey"]);
        }
        "raiseMaxSkew" => {
            let is_it = |rule: &&mut Value| {
                rule["topologyKey"] == change["topologyKey"] && rule["whenUnsatisfiable"] == "DoNotSchedule"
            };
            each(spec, "/topologySpreadConstraints")
                .iter_mut()
                .filter(is_it)
                .for_each(|rule| rule["maxSkew"] = change["to"].clone());
        }
        "dropNodeRequirement" => {
            const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
            take(spec, "/nodeSelector", field("key"));
            let mut leaves_a_term_open = false;
            for term in each(spec, &format!("/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms")) {
                let Some(tests) = term
                    .get_mut("matchExpressions")
                    .and_then(Value::as_array_mut)
                    .filter(|it| !it.is_empty())
                else {
                    continue;
                };
                tests.retain(|test| test["key"] != change["key"]);
                leaves_a_term_open |= tests.is_empty() && term["matchFields"].get(0).is_none();
            }
            if leaves_a_term_open {
                take(spec, "/affinity/nodeAffinity", REQUIRED);
            }
        }
        _ => lower_request(spec, field("resource"), field("to")),
    }
}

/// The amount is for the whole pod, so one container asks for all of it and nothing else for any.
fn lower_request(spec: &mut Value, resource: &str, amount: &str) {
    for list in ["/containers", "/initContainers"] {
        for container in each(spec, list) {
            ["/resources/requests", "/resources/limits"]
                .iter()
                .for_each(|pointer| take(container, pointer, resource));
            // The API server takes huge pages only beside CPU or memory.
            if container["resources"]["limits"]["cpu"].is_null()
                && container["resources"]["requests"]["cpu"].is_null()
            {
                container["resources"]["requests"]["cpu"] = "0".into();
            }
        }
    }
    ["/resources/requests", "/resources/limits"].iter().for_each(|pointer| take(spec, pointer, resource));
    if spec["overhead"].get(resource).is_some() {
        ["overhead", "runtimeClassName"].iter().for_each(|key| take(spec, "", key));
    }
    for field in ["requests", "limits"] {
        spec["containers"][0]["resources"][field][resource] = amount.into();
    }
}
