//! Slurm.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rand::rngs::StdRng;
use rand::{Rng, RngExt};

use super::super::child::Files;
use super::super::cluster::{Cluster, ReplicaType};
use super::super::gang::running_requests;
use super::super::roster::{Roster, Slot};
use super::super::template::{Port, Strings};
use super::{Layout, PodChanges, Schema, Site, files};
use crate::{CPU, FieldError, MEMORY, Resources, format_amount};

const SCRIPT: &str = concat!(include_str!("preamble.sh"), "\n", include_str!("slurm.sh"));
const CONTROLLER_SCRIPT: &str = "controller-entrypoint";
const WORKER_SCRIPT: &str = "worker-entrypoint";
const CONF: &str = "slurm.conf";
const CONF_PATH: &str = "/etc/slurm/slurm.conf";
const READY: &str = "ready";
const KEY: &str = "munge.key";
const KEY_BYTES: usize = 1024;

/// The names of slurmctld's port and slurmd's: in a container, in `slurm.conf` and in the environment.
const PORT_NAMES: [&str; 2] = ["slurmctl-port", "slurmd-port"];
const PORT_SETTINGS: [&str; 2] = ["SlurmctldPort", "SlurmdPort"];
const PORT_VARIABLES: [&str; 2] = ["SLURMCTL_PORT", "SLURMD_PORT"];

/// `config_overrides` gives a node its pod's size and not its host's. `NoAddrCache` and `ReturnToService`
/// let a replaced pod come back with a new address.
const FIXED_SETTINGS: &str = "\
SlurmdUser=root
SlurmctldPidFile=/var/run/slurmctld.pid
SlurmdPidFile=/var/run/slurmd.pid
SlurmdSpoolDir=/var/spool/slurmd
StateSaveLocation=/var/spool/slurmctld
SchedulerType=sched/backfill
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
GresTypes=gpu
MpiDefault=none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SlurmdParameters=config_overrides
CommunicationParameters=NoAddrCache
ReturnToService=2
DebugFlags=NO_CONF_HASH
";

pub(super) struct Slurm;

impl Schema for Slurm {
    fn layout(&self) -> &'static Layout {
        &Layout {
            cluster_type: "slurm",
            head_type: "Controller",
            secret_suffix: Some("munge"),
            configuration_path: CONF_PATH,
            share_volume: "slurm-config-dir",
            share_path: "/etc/slurm",
            software: &["/etc/slurm/."],
        }
    }

    fn validate(&self, of_type: &ReplicaType) -> Result<(), FieldError> {
        let mut pairs =
            of_type.template.spec.containers.iter().filter_map(|container| named_ports(&container.ports));
        if pairs.any(|[controller, worker]| controller == worker) {
            return Err(FieldError::new(
                "template.spec.containers",
                "slurmctl-port and slurmd-port must differ",
            ));
        }
        Ok(())
    }

    fn ports(&self, cluster: &Cluster, roster: &Roster, previous: &Files, random: &mut StdRng) -> Vec<Port> {
        let mains = || cluster.types().filter_map(|of_type| cluster.main_of(of_type));
        let numbers = (previous.data.get(CONF).and_then(|conf| configured_ports(conf)))
            .or_else(|| roster.pods().find_map(|pod| named_ports(&pod.ports)))
            .or_else(|| mains().find_map(|main| named_ports(&main.ports)))
            .unwrap_or_else(|| random_ports(cluster, random));
        PORT_NAMES.into_iter().zip(numbers).map(|(name, number)| Port::tcp(name, number)).collect()
    }

    fn files(&self, cluster: &Cluster, site: &Site) -> Strings {
        let slots = &site.roster.slots;
        let is_unplaced =
            |slot: &&Slot| slot.of_type.template.spec.uses_host_network() && host_of(slot).is_none();
        let unplaced: Vec<_> = slots.iter().filter(is_unplaced).map(|slot| slot.name.as_str()).collect();
        // Pods beyond the quorum may never get a node, and a running cluster does not wait for a newcomer.
        let is_ready = site.previous.data.get(READY).is_some_and(|ready| ready == "true")
            || (unplaced.len() + site.quorum <= slots.len()
                && !unplaced.contains(&cluster.head_name().as_str()));
        files([
            (CONF, slurm_conf(cluster, site)),
            (CONTROLLER_SCRIPT, SCRIPT.to_owned()),
            (WORKER_SCRIPT, SCRIPT.to_owned()),
            (READY, is_ready.to_string()),
            ("hostNetWorkNodesList", unplaced.join(",")),
        ])
    }

    fn secret(&self, previous: &Files, random: &mut StdRng) -> Strings {
        let key = previous.binary_data.get(KEY).cloned().unwrap_or_else(|| {
            let mut key = [0; KEY_BYTES];
            random.fill_bytes(&mut key);
            BASE64_STANDARD.encode(key)
        });
        files([(KEY, key)])
    }

    fn pod_changes(&self, cluster: &Cluster, of_type: &ReplicaType, ports: &[Port]) -> PodChanges {
        let requests = running_requests(&of_type.template.spec);
        let mut env = vec![
            ("SLURM_CONTROLLER_ADDRESS", cluster.head_name()),
            ("SLURM_CONF", CONF_PATH.to_owned()),
            ("SLURM_ROLE", of_type.name.clone()),
            ("SLURM_WORKER_REPLICAS", (cluster.size() - cluster.head.replicas).to_string()),
        ];
        env.extend(PORT_VARIABLES.into_iter().zip(ports.iter().map(|port| port.container_port.to_string())));
        PodChanges {
            script: if of_type.is_head { CONTROLLER_SCRIPT } else { WORKER_SCRIPT },
            configuration: CONF,
            env,
            main_env: vec![
                ("LOCAL_CPU", format_amount(&CPU, requests.get(&CPU).into())),
                ("LOCAL_MEM", format_amount(&MEMORY, requests.get(&MEMORY).into())),
                ("LOCAL_GPU", gpus(&requests).to_string()),
            ],
        }
    }
}

fn named_ports(ports: &[Port]) -> Option<[u16; 2]> {
    let number = |name| u16::try_from(ports.iter().find(|port| port.name == name)?.container_port).ok();
    let [controller, worker] = PORT_NAMES.map(number);
    Some([controller?, worker?])
}

fn configured_ports(conf: &str) -> Option<[u16; 2]> {
    let settings = || conf.lines().filter_map(|line| line.split_once('='));
    let number = |name| settings().find(|(key, _)| key.trim() == name)?.1.trim().parse().ok();
    let [controller, worker] = PORT_SETTINGS.map(number);
    Some([controller?, worker?])
}

/// Two neighbours from 10000 to 20000 that no template uses, if there are any.
fn random_ports(cluster: &Cluster, random: &mut StdRng) -> [u16; 2] {
    let containers = cluster.types().flat_map(|of_type| &of_type.template.spec.containers);
    let used: BTreeSet<i32> =
        containers.flat_map(|container| &container.ports).map(|port| port.container_port).collect();
    let start = random.random_range(10_000..20_000);
    let mut pairs = (start..20_000).chain(10_000..start).map(|first: u16| [first, first + 1]);
    pairs.find(|pair| pair.iter().all(|port| !used.contains(&i32::from(*port)))).unwrap_or([start, start + 1])
}

/// The host name of a pod that shares its node's.
fn host_of<'a>(slot: &'a Slot) -> Option<&'a str> {
    let node = slot.state()?.node.as_deref().filter(|_| slot.of_type.template.spec.uses_host_network())?;
    // The API server allows nothing else in a node's name, but this file must not depend on that.
    node.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.')).then_some(node)
}

/// A resource such as `nvidia.com/gpu` is preferred to one such as `example.com/gpu-memory`.
fn gpus(requests: &Resources) -> i64 {
    let candidates = requests.iter().map(|(name, amount)| (name.to_ascii_lowercase(), amount));
    let best = candidates
        .filter(|(name, _)| name.contains("gpu"))
        .min_by_key(|(name, _)| (!name.ends_with("gpu"), name.clone()));
    best.map_or(0, |(_, amount)| amount)
}

fn node_size(of_type: &ReplicaType) -> String {
    let requests = running_requests(&of_type.template.spec);
    let cpus = match requests.get(&CPU) {
        0 => 8,
        millicores => (millicores / 1000).clamp(1, u16::MAX.into()),
    };
    let megabytes = match requests.get(&MEMORY) {
        0 => 32_000,
        bytes => ((i128::from(bytes) * 1000) >> 30).max(1),
    };
    format!("CPUs={cpus} RealMemory={megabytes} Gres=gpu:{}", gpus(&requests))
}

fn slurm_conf(cluster: &Cluster, site: &Site) -> String {
    let (heads, workers): (Vec<_>, Vec<_>) = site.roster.slots.iter().partition(|slot| slot.of_type.is_head);
    let mut lines = vec![format!("ClusterName={}", cluster.name())];
    lines.extend(
        heads
            .iter()
            .map(|head| format!("SlurmctldHost={}({})", host_of(head).unwrap_or(&head.name), head.name)),
    );
    lines.extend(
        PORT_SETTINGS
            .iter()
            .zip(site.ports)
            .map(|(setting, port)| format!("{setting}={}", port.container_port)),
    );
    lines.push(FIXED_SETTINGS.to_owned());
    for of_one_type in workers.chunk_by(|left, right| left.of_type.label == right.of_type.label) {
        let size = of_one_type.first().map(|slot| node_size(slot.of_type)).unwrap_or_default();
        lines.extend(of_one_type.iter().map(|slot| {
            let host = host_of(slot).map(|host| format!(" NodeHostname={host}")).unwrap_or_default();
            format!("NodeName={0} NodeAddr={0}{host} {size} State=UNKNOWN", slot.name)
        }));
    }
    lines.push("PartitionName=all Nodes=ALL Default=YES MaxTime=INFINITE State=UP\n".to_owned());
    lines.join("\n")
}
