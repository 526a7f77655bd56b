//! Which configuration judges a pod, and whether anyone runs the scheduler that it names.

use std::path::Path;

use serde_json::Value;

use crate::api::{Connection, Installed, live_holder};
use crate::config::{ALL_PLUGINS, Config};
use crate::document::json::{items, text};
use crate::framework::Registry;

pub(in crate::cli) fn serves(config: &Config, scheduler: &str) -> bool {
    config.profiles.iter().any(|profile| profile.name.as_str() == scheduler)
}

/// The first installed configuration that is wanted. The notes say which that is, or why one cannot be used.
pub(in crate::cli) async fn installed_config(
    cluster: &Connection,
    registry: &Registry,
    is_wanted: impl Fn(&Config) -> bool,
    notes: &mut Vec<String>,
) -> Option<Config> {
    for Installed { source, config } in cluster.installed_configs().await {
        match Config::parse(&config, registry) {
            Ok(config) if is_wanted(&config) => {
                notes.push(format!("This answer is for the installed configuration, in {source}."));
                return Some(config);
            }
            Ok(_) => {}
            Err(why) => {
                notes.push(format!("The installed configuration in {source} cannot be used here: {why}."))
            }
        }
    }
    None
}

pub(super) async fn config_for(
    scheduler: &str,
    file: Option<&Path>,
    cluster: &Connection,
    registry: &Registry,
    notes: &mut Vec<String>,
) -> anyhow::Result<Config> {
    match if file.is_none() {
        installed_config(cluster, registry, |it| serves(it, scheduler), notes).await
    } else {
        None
    } {
        Some(config) => Ok(config),
        None => Config::load_or(file, ALL_PLUGINS, registry),
    }
}

/// A sentence, if nothing shows that the pod's scheduler runs. One that holds no election shows only by trying the pod.
pub(super) async fn if_nobody_runs_it(pod: &Value, config: &Config, cluster: &Connection) -> Option<String> {
    let scheduler = text(&pod["spec"]["schedulerName"]);
    if items(&pod["status"]["conditions"])
        .iter()
        .any(|it| it["type"] == "PodScheduled" && it["reason"] != "SchedulingGated")
    {
        return None;
    }
    let own =
        config.election.as_ref().filter(|_| serves(config, scheduler)).map(|election| election.name.as_str());
    let usual = if scheduler == "default-scheduler" { "kube-scheduler" } else { scheduler };
    let is_its = |lease: &Value| {
        [own, Some(usual)].contains(&lease["metadata"]["name"].as_str()) && live_holder(lease).is_some()
    };
    let evidence = match cluster.leases().await {
        Ok(leases) if leases.iter().any(is_its) => return None,
        Ok(_) => "nobody holds its Lease, and none has tried the pod",
        Err(_) => "none has tried the pod",
    };
    Some(format!(
        "It names the scheduler {scheduler:?}, and no such scheduler seems to be running: {evidence}."
    ))
}
