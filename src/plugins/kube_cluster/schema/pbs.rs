//! PBS Professional and OpenPBS.

use rand::rngs::StdRng;

use super::super::child::Files;
use super::super::cluster::{Cluster, ReplicaType};
use super::super::roster::Roster;
use super::super::template::{Port, Strings};
use super::{Layout, PodChanges, SHARE_PATH, Schema, Site, files};
use crate::FieldError;

const SCRIPT: &str = concat!(include_str!("preamble.sh"), "\n", include_str!("pbs.sh"));
const SERVER_SCRIPT: &str = "entrypoint.sh";
const WORKER_SCRIPT: &str = "worker-entrypoint.sh";
const SERVER_CONF: &str = "pbs-server.conf";
const WORKER_CONF: &str = "pbs-worker.conf";

pub(super) struct Pbs;

impl Schema for Pbs {
    fn layout(&self) -> &'static Layout {
        &Layout {
            cluster_type: "pbspro",
            head_type: "Server",
            secret_suffix: None,
            configuration_path: "/etc/pbs.conf",
            share_volume: "pbs-opt-dir",
            share_path: SHARE_PATH,
            software: &["/opt/pbs", "/opt/postgres"],
        }
    }

    fn validate(&self, of_type: &ReplicaType) -> Result<(), FieldError> {
        if of_type.is_head && of_type.replicas != 1 {
            return Err(FieldError::new(
                "replicas",
                format!("PBS has exactly 1 server, not {}", of_type.replicas),
            ));
        }
        Ok(())
    }

    fn ports(&self, _: &Cluster, _: &Roster, _: &Files, _: &mut StdRng) -> Vec<Port> {
        vec![Port::tcp("serve-port", 15001), Port::tcp("sched-port", 15004), Port::tcp("comm-port", 17001)]
    }

    fn files(&self, cluster: &Cluster, site: &Site) -> Strings {
        let head = cluster.head_name();
        let common = format!(
            "PBS_SERVER={head}\nPBS_EXEC=/opt/pbs\nPBS_HOME=/var/spool/pbs\nPBS_START_MOM=1\nPBS_START_COMM=1\n"
        );
        // The script reads these comments as data. They are in its own file because the pods of the
        // kubecluster operator mount no other that could hold them.
        let nodes: String = site.roster.slots.iter().map(|slot| format!("#node {}\n", slot.name)).collect();
        files([
            (
                SERVER_CONF,
                format!("{common}PBS_START_SERVER=1\nPBS_START_SCHED=1\nPBS_CORE_LIMIT=unlimited\n"),
            ),
            (WORKER_CONF, format!("{common}PBS_START_SERVER=0\nPBS_START_SCHED=0\n")),
            ("privConfig", format!("$clienthost {head}\n")),
            (SERVER_SCRIPT, format!("{SCRIPT}\n{nodes}")),
            (WORKER_SCRIPT, SCRIPT.to_owned()),
        ])
    }

    fn pod_changes(&self, cluster: &Cluster, of_type: &ReplicaType, _: &[Port]) -> PodChanges {
        let (script, configuration) =
            if of_type.is_head { (SERVER_SCRIPT, SERVER_CONF) } else { (WORKER_SCRIPT, WORKER_CONF) };
        PodChanges {
            script,
            configuration,
            env: vec![("PBS_SERVER_ADDRESS", cluster.head_name())],
            main_env: Vec::new(),
        }
    }
}
