//! Other controllers that do berth's work, known by their Leases. One that holds no election cannot be seen.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::{Finding, Severity, or_else_fine};
use crate::api::{Connection, is_berth};
use crate::config::Config;
use crate::model::{ApiKind, Clock, Moment, Scope, SystemClock};

static LEASES: ApiKind = ApiKind::namespaced("coordination.k8s.io", "v1", "Lease", "leases");

/// A Lease's name, the plugin that clashes with its holder, and what that holder is.
const CONTROLLERS: [(&str, &str, &str); 3] = [
    ("galaxy-ipam", "FloatingIP", "galaxy-ipam"),
    ("33b15c27", "KubeCluster", "the kubecluster operator"),
    ("sched-plugins-controllers", "Coscheduling", "scheduler-plugins' controller"),
];

fn is_live(spec: &Value, now: Moment) -> bool {
    let duration =
        Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or(0).min(u32::MAX.into()));
    let renewed = spec["renewTime"].as_str().and_then(Moment::parse);
    spec["holderIdentity"].as_str().is_some_and(|holder| !holder.is_empty())
        && renewed.is_some_and(|at| now < at + duration)
}

fn clash(config: &Config, name: &str) -> Option<(Severity, String)> {
    let served = if name == "kube-scheduler" { "default-scheduler" } else { name };
    if config.profiles.iter().any(|profile| profile.name.as_str() == served) {
        return Some((
            Severity::Problem,
            format!("another scheduler serves the name {served}; stop it, or share its Lease"),
        ));
    }
    if name == "kube-scheduler" {
        return Some((
            Severity::Note,
            "kube-scheduler runs too; berth leaves it the room that its pending pods may take".to_owned(),
        ));
    }
    let (_, plugin, rival) =
        CONTROLLERS.iter().find(|(lease, plugin, _)| *lease == name && config.enables(plugin))?;
    Some((Severity::Problem, format!("{rival} writes the same objects as {plugin}; stop it first")))
}

pub(super) async fn check(config: &Config, connection: &Connection) -> Result<Vec<Finding>> {
    let (mut findings, now) = (Vec::new(), SystemClock::new().now());
    let look_at = |json: &str| {
        let lease: Value = serde_json::from_str(json).unwrap_or_default();
        let [namespace, name] =
            ["namespace", "name"].map(|field| lease["metadata"][field].as_str().unwrap_or_default());
        let is_own =
            config.election.as_ref().is_some_and(|own| own.namespace == namespace && own.name == name);
        let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
        let usurped =
            || (Severity::Problem, format!("{holder} holds it, so berth schedules nothing until that stops"));
        let clash = if is_own { (!is_berth(holder)).then(usurped) } else { clash(config, name) };
        if let Some((severity, text)) = clash.filter(|_| is_live(&lease["spec"], now)) {
            findings.push(Finding(severity, format!("the Lease {namespace}/{name} is live: {text}")));
        }
    };
    let scope = Scope { fields: Some("metadata.namespace!=kube-node-lease".to_owned()), ..Scope::default() };
    connection.list(&LEASES, &scope, look_at).await?;
    Ok(or_else_fine(findings, "no rival controller holds a Lease"))
}
