//! The whole core with every plugin, under every fault at once. Names are reused throughout.

use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use crate::config::ALL_PLUGINS;
use crate::planner::Effort;
use crate::testing::devices::{claiming, device_class, devices_of, gpu_claim, gpus};
use crate::testing::disks::{check_disks, disks_of};
use crate::testing::gangs::{CURRENT, annotations, group, joining, owned_by, spec};
use crate::testing::volumes::{
    GI, SELECTED_NODE, claim, inline, local_classes, local_storage, mounting, of_claim,
};
use crate::testing::{Faults, With, World, ZONE, for_each_seed, labels, node, pod, priority};

const ACTIONS: usize = 24;
const NODES: [(&str, i64); 3] = [("a", 5), ("b", 4), ("c", 4)];
const RACKS: [&[&str]; 2] = [&["a"], &["b", "c"]];
const IPS: usize = 4;
const VOLUME_SIZE: i64 = 40;
const GPU: &str = "example.com/gpu";
const IP_RESOURCE: &str = "tke.cloud.tencent.com/eni-ip";

#[derive(Clone, Copy, PartialEq)]
enum Needs {
    Nothing,
    Ip,
    Inline,
    Claim,
    IpAndInline,
    Spreading,
    KubeCluster,
    /// In one rack, and a gang by annotation alone.
    Rack,
    /// In one rack, and a native group that goes whole.
    NativeRack,
    /// A device by a claim of its own. Each node has one.
    Device,
    /// The same by an extended resource.
    ExtendedDevice,
}

/// Identical pods that come and go together. With a quorum above 1 they are a gang.
struct Job {
    name: &'static str,
    pods: usize,
    quorum: usize,
    cpu: i64,
    priority: i32,
    needs: Needs,
}

const fn job(
    name: &'static str,
    (pods, quorum): (usize, usize),
    cpu: i64,
    priority: i32,
    needs: Needs,
) -> Job {
    Job { name, pods, quorum, cpu, priority, needs }
}

/// Pods with claims rank highest, since a victim could take the only record of its pool along.
const JOBS: [Job; 14] = [
    job("plain", (2, 1), 2, 0, Needs::Nothing),
    job("urgent", (1, 1), 3, 2, Needs::Nothing),
    job("web", (3, 1), 1, 0, Needs::Spreading),
    job("edge", (2, 1), 1, 1, Needs::Ip),
    job("scratch", (2, 1), 1, 0, Needs::Inline),
    job("db", (2, 2), 1, 3, Needs::Claim),
    job("mpi", (3, 3), 1, 1, Needs::IpAndInline),
    job("sweep", (3, 2), 2, 0, Needs::Nothing),
    job("slurm", (3, 3), 1, 1, Needs::KubeCluster),
    job("ring", (3, 3), 2, 1, Needs::Rack),
    job("native", (3, 2), 1, 0, Needs::NativeRack),
    job("serve", (2, 1), 1, 2, Needs::Device),
    job("train", (2, 2), 1, 1, Needs::Device),
    job("notebook", (2, 1), 1, 0, Needs::ExtendedDevice),
];

fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}})
}

impl Job {
    fn has_ip(&self) -> bool {
        matches!(self.needs, Needs::Ip | Needs::IpAndInline)
    }

    fn has_device(&self) -> bool {
        matches!(self.needs, Needs::Device | Needs::ExtendedDevice)
    }

    fn has_volume(&self) -> bool {
        matches!(self.needs, Needs::Inline | Needs::IpAndInline | Needs::Claim)
    }

    /// The sets of nodes in one of which all its pods must be, given those that are bound.
    fn domains(&self, world: &World) -> Vec<&'static [&'static str]> {
        let own = || bound_pods(world).filter(|(_, job)| job.name == self.name);
        let holds_all = |rack: &&[&str]| own().all(|(pod, _)| rack.contains(&text(&pod["spec"]["nodeName"])));
        match self.needs {
            Needs::Rack | Needs::NativeRack => RACKS.into_iter().filter(holds_all).collect(),
            _ => vec![&["a", "b", "c"]],
        }
    }

    fn names(&self) -> impl Iterator<Item = String> {
        (0..self.pods).map(|number| format!("{}-{number}", self.name))
    }

    /// `run` tells this time's pods from earlier ones of the same names.
    fn objects(&self, run: usize) -> Vec<Value> {
        let (uid, mut objects) = (format!("{}/{run}", self.name), Vec::new());
        let mut common = priority(self.priority);
        let owner = match self.needs {
            Needs::KubeCluster => {
                Some(object("kubecluster.org/v1alpha1", "KubeCluster", "default", self.name))
            }
            Needs::Spreading => Some(object("apps/v1", "ReplicaSet", "default", self.name).with(json!({
                "metadata": {"annotations": {"waok8s.github.io/podspread-rate": "1"}},
                "spec": {"replicas": self.pods},
            }))),
            _ => None,
        };
        if let Some(owner) = owner {
            let reference = json!({
                "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": self.name, "uid": uid, "controller": true,
            });
            common = common.with(json!({"metadata": {"ownerReferences": [reference]}}));
            objects.push(owner.with(json!({"metadata": {"uid": uid}})));
        }
        if self.needs == Needs::Rack {
            common = common.with(owned_by("Job", &uid)).with(annotations(json!({
                "scheduling.volcano.sh/group-min-member": self.quorum.to_string(),
                "kueue.x-k8s.io/podset-required-topology": "rack",
            })));
        } else if self.needs == Needs::NativeRack {
            common = common.with(spec(json!({"schedulingGroup": {"podGroupName": self.name}})));
            objects.push(object("scheduling.k8s.io/v1beta1", "PodGroup", "default", self.name).with(spec(
                json!({
                    "schedulingPolicy": {"gang": {"minCount": self.quorum}},
                    "schedulingConstraints": {"topology": [{"key": "rack"}]},
                    "disruptionMode": {"all": {}},
                }),
            )));
        } else if self.quorum > 1 {
            common = common.with(joining(CURRENT, self.name));
            objects.push(
                group(self.name, self.quorum as i64).with(json!({"metadata": {"namespace": "default"}})),
            );
        }
        for (number, name) in self.names().enumerate() {
            let identity = json!({"metadata": {"uid": format!("{uid}/{number}")}});
            let mut pod = pod(&name, &self.cpu.to_string()).with(common.clone()).with(identity);
            if self.has_ip() {
                pod["spec"]["containers"][0]["resources"]["requests"][IP_RESOURCE] = "1".into();
            }
            if self.needs == Needs::ExtendedDevice {
                pod["spec"]["containers"][0]["resources"]["requests"][GPU] = "1".into();
            }
            objects.extend((self.needs == Needs::Device).then(|| gpu_claim(&name, 1)));
            objects.extend((self.needs == Needs::Claim).then(|| claim(&name, "lvm", VOLUME_SIZE)));
            objects.push(match self.needs {
                Needs::Device => pod.with(claiming(&[&name])),
                Needs::Claim => pod.with(mounting([of_claim(&name)])),
                Needs::Inline | Needs::IpAndInline => pod.with(mounting([inline("ssd", VOLUME_SIZE)])),
                Needs::KubeCluster if number == 0 => pod.with(labels(json!({
                    "kubeclusetr.org/clusetr-role": "controller", "kubeclusetr.org/replica-index": "0",
                }))),
                _ => pod,
            });
        }
        objects
    }

    fn remove(&self, world: &mut World) {
        let objects = self.objects(0);
        let volumes: Vec<Value> =
            objects.iter().filter_map(|it| world.store.volume_of(it).cloned()).collect();
        objects.iter().rev().chain(&volumes).for_each(|object| world.store.delete(object));
    }
}

fn job_of(name: &str) -> &'static Job {
    JOBS.iter().find(|job| name.split(['-', '/']).next() == Some(job.name)).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn start(seed: u64) -> World {
    let config = format!(
        "{ALL_PLUGINS}    pluginConfig: [{{name: FloatingIP, args: {{cloudProviderGrpcAddr: 'provider:1'}}}}]"
    );
    let mut world = World::new(&config, seed);
    world.intercept = Box::new(|request, _| request.grpc_address.as_ref().map(|_| Ok(vec![0x08, 1].into())));
    for (name, cpu) in NODES {
        let status = json!({"allocatable": {IP_RESOURCE: 99}, "addresses": [{"type": "InternalIP", "address": "10.1.0.1"}]});
        let node = node(name, &cpu.to_string())
            .with(labels(json!({ZONE: name, "rack": RACKS.iter().find(|it| it.contains(&name)).unwrap()[0]})))
            .with(json!({"status": status}));
        world.put([node, gpus(name, 1), local_storage(name, &[("ssd", 2 * VOLUME_SIZE)], &[])]);
    }
    let ips = format!("10.0.0.1~10.0.0.{IPS}");
    let entries = json!([{"nodeSubnets": ["10.1.0.0/24"], "subnet": "10.0.0.0/24", "gateway": "10.0.0.254", "ips": [ips]}]);
    let data = json!({"data": {"floatingips": entries.to_string()}});
    world
        .put(local_classes())
        .put([device_class("gpu").with(spec(json!({"extendedResourceName": GPU})))])
        .put([object("v1", "ConfigMap", "kube-system", "floatingip-config").with(data)]);
    // With no limit it keeps nobody waiting, so the checks stay the same, but every pod goes through its ledger.
    if seed % 2 == 1 {
        world.put([json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": "default"}})]);
    }
    world.faults = Faults::STORMY;
    world
}

fn bound_pods(world: &World) -> impl Iterator<Item = (&Value, &'static Job)> {
    let bound = world.store.all().filter(|it| it["kind"] == "Pod" && it["spec"]["nodeName"].is_string());
    bound.map(|pod| (pod, job_of(text(&pod["metadata"]["name"]))))
}

fn free_cpu(world: &World) -> BTreeMap<&'static str, i64> {
    let mut free = BTreeMap::from(NODES);
    bound_pods(world)
        .for_each(|(pod, job)| *free.get_mut(text(&pod["spec"]["nodeName"])).unwrap() -= job.cpu);
    free
}

fn holder_of(record: &Value) -> Value {
    text(&record["spec"]["attribute"]).parse::<Value>().unwrap()["Uid"].take()
}

fn check_nothing_is_given_twice(world: &World) {
    assert!(free_cpu(world).values().all(|free| *free >= 0), "a node is overfilled");
    JOBS.iter().for_each(|job| assert!(!job.domains(world).is_empty(), "{} spans racks", job.name));
    check_disks(&world.store);
    world.store.check_devices();
    for (pod, _) in bound_pods(world).filter(|(_, job)| job.has_ip()) {
        let args: Value = text(&pod["metadata"]["annotations"]["k8s.v1.cni.galaxy.io/args"]).parse().unwrap();
        let ip = text(&args["common"]["ipinfos"][0]["ip"]).trim_end_matches("/24");
        let like =
            json!({"apiVersion": "galaxy.k8s.io/v1alpha1", "kind": "FloatingIP", "metadata": {"name": ip}});
        // A record names one pod, so this also rules out a second with the same IP.
        let holder = holder_of(world.store.get(&like).expect("the IP has a record"));
        assert_eq!(holder, pod["metadata"]["uid"], "{ip} is another's");
    }
}

/// A gang's Bindings leave together, so at no instant have fewer than a quorum been sent.
fn check_no_gang_is_released_short(world: &World) {
    let (sent, mut by_run) = (world.bindings_sent(), BTreeMap::<&str, BTreeSet<&str>>::new());
    for uid in sent.iter() {
        by_run.entry(uid.rsplit_once('/').unwrap().0).or_default().insert(uid);
    }
    for (run, members) in by_run {
        assert!(members.len() >= job_of(run).quorum, "only {members:?} were released");
    }
}

/// The pods of a job are alike, so filling the nodes in any order finds as many places as there are.
fn check_all_that_fits_is_bound(world: &World) -> usize {
    let holders: Vec<Value> =
        world.store.all().filter(|it| it["kind"] == "FloatingIP").map(holder_of).collect();
    let holds_an_ip = |pod: &&Value| holders.contains(&pod["metadata"]["uid"]);
    assert_eq!(world.store.all().filter(holds_an_ip).count(), holders.len(), "an IP has leaked");
    let devices: Vec<String> = world.store.list("ResourceClaim").iter().flat_map(devices_of).collect();
    assert_eq!(
        devices.len(),
        bound_pods(world).filter(|(_, job)| job.has_device()).count(),
        "a device has leaked"
    );
    let mut waiting = 0;
    for (job, domain) in JOBS.iter().flat_map(|job| job.domains(world).into_iter().map(move |it| (job, it))) {
        let exists = |name: &String| world.store.get(&pod(name, "0")).is_some();
        let (bound, pending): (Vec<_>, Vec<_>) =
            job.names().filter(exists).partition(|name| world.node_of(name).is_some());
        let (mut cpu, mut disks) = (free_cpu(world), disks_of(&world.store));
        cpu.retain(|node, _| domain.contains(node));
        for (node, free) in cpu.iter_mut().filter(|_| job.has_device()) {
            *free = if devices.contains(&format!("{node}/gpu-0")) { 0 } else { job.cpu.min(*free) };
        }
        let pin = |name: &String| {
            world.store.get(&claim(name, "", 0))?["metadata"]["annotations"][SELECTED_NODE].as_str()
        };
        let mut pins: Vec<Option<&str>> = pending.iter().map(pin).collect();
        pins.sort_by_key(Option::is_none);
        let mut take_a_place = |pin: &&Option<&str>| {
            let size = if job.has_volume() && pin.is_none() { VOLUME_SIZE * GI } else { 0 };
            cpu.iter_mut().filter(|(node, _)| pin.is_none_or(|pin| pin == **node)).any(|(node, free)| {
                let disk = disks.get_mut(&(node.to_string(), "ssd".to_owned())).unwrap();
                let fits = *free >= job.cpu && disk.used + size <= disk.capacity;
                if fits {
                    (*free, disk.used) = (*free - job.cpu, disk.used + size);
                }
                fits
            })
        };
        // A leader can die between writing an IP's record and binding the pod. The next one must keep the record:
        // that Binding may still land, with the IP in it. So the IP is not free for others, but its pod needs none.
        let kept = pending.iter().map(|name| world.pod(name)).filter(holds_an_ip).count();
        let ips = if job.has_ip() { IPS - holders.len() + kept } else { usize::MAX };
        let places = pins.iter().filter(&mut take_a_place).count().min(ips);
        let lacks_its_head = job.needs == Needs::KubeCluster && !exists(&format!("{}-0", job.name));
        let needed = job.quorum.saturating_sub(bound.len()).max(1);
        assert!(
            places < needed || lacks_its_head,
            "{pending:?} would fit: {}",
            world.message_of(&pending[0])
        );
        waiting += pending.len();
    }
    waiting
}

#[derive(Debug, PartialEq)]
struct Outcome {
    bindings: usize,
    left_waiting: usize,
    /// Every version of every object, in order.
    history: u64,
}

fn run(seed: u64) -> Outcome {
    run_with(seed, |_, _| {})
}

fn run_with(seed: u64, mut after_a_step: impl FnMut(&mut World, &Job)) -> Outcome {
    let (mut world, mut checked) = (start(seed), (0, 0));
    for action in 1..=ACTIONS {
        let job = JOBS.choose(&mut world.rng).unwrap();
        job.remove(&mut world);
        if world.rng.random_bool(0.75) {
            world.put(job.objects(action));
        }
        for _ in 0..world.rng.random_range(0..100) {
            world.step();
            world.maybe_do_a_storage_chore();
            world.maybe_release_a_claim();
            after_a_step(&mut world, job);
            if std::mem::replace(&mut checked.0, world.store.log.len()) != checked.0 {
                check_nothing_is_given_twice(&world);
            }
            if std::mem::replace(&mut checked.1, world.bindings_sent().len()) != checked.1 {
                check_no_gang_is_released_short(&world);
            }
        }
    }
    // Long enough for every back-off, and too short for the five-minute backstop to hide a lost wake-up.
    for _ in 0..6 {
        world.provision().release_claims().wait(25);
    }
    check_nothing_is_given_twice(&world);
    check_no_gang_is_released_short(&world);
    let history = std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), &world.store.log);
    let bindings = world.bindings_sent().len();
    Outcome { bindings, left_waiting: check_all_that_fits_is_bound(&world), history }
}

#[test]
fn nothing_is_given_twice_no_gang_is_released_short_and_all_that_fits_is_bound() {
    let outcomes = for_each_seed(200, run);
    let total = |count: fn(&Outcome) -> usize| outcomes.iter().map(count).sum::<usize>();
    let (bindings, left_waiting) = (total(|it| it.bindings), total(|it| it.left_waiting));
    println!("{} seeds: {bindings} Bindings sent, {left_waiting} pods rightly left waiting", outcomes.len());
    assert!(
        outcomes.len() == 1 || bindings > 10 * outcomes.len() && left_waiting > outcomes.len(),
        "too little happened"
    );
}

#[test]
fn no_device_stays_with_a_pod_that_fits_nowhere_or_is_gone() {
    for seed in [4_424, 7_178, 7_248] {
        assert!(run(seed).bindings > 0);
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        assert_eq!(run(seed), run(seed));
    }
}

#[test]
fn questions_change_nothing() {
    let mut gangs_tried = 0;
    for seed in 0..10 {
        let ask = |world: &mut World, job: &Job| {
            let answers = job.names().filter_map(|name| world.explain(&name, Effort::FULL));
            gangs_tried +=
                answers.filter(|answer| answer.gang.as_ref().is_some_and(|gang| gang.reached > 0)).count();
        };
        assert_eq!(run_with(seed, ask), run(seed), "seed {seed}");
    }
    assert!(gangs_tried > 100);
}

#[test]
fn a_gang_is_tried_again_when_a_members_eviction_fails() {
    let member = |name: &str| pod(name, "1").with(joining(CURRENT, "g"));
    let (mut world, urgent) = (World::new(ALL_PLUGINS, 1), pod("urgent", "2").with(priority(9)));
    world
        .put([
            node("a", "2"),
            group("g", 2).with(json!({"metadata": {"namespace": "default"}})),
            member("m0"),
            member("m1"),
        ])
        .settle();
    for arrivals in [vec![urgent.clone()], vec![node("b", "1"), member("late")]] {
        world.put(arrivals);
        ["Node", "Pod"].into_iter().for_each(|kind| world.catch_up_on(kind));
        while world.core().decide() {}
    }
    world.store.delete(&urgent);
    world.intercept = Box::new(|request, _| {
        (request.method == http::Method::DELETE).then(|| Err(crate::io::IoError::answered(403, "refused")))
    });
    assert_eq!(world.settle().node_of("late"), Some("b"));
}
