//! Other programs that do the same work, by the Leases that they hold.

use std::time::Duration;

use serde_json::Value;

use super::{Finding, Severity, or_else_fine};
use crate::api::{Connection, is_berth};
use crate::config::Config;
use crate::document::json::text;
use crate::framework::Registry;
use crate::model::Moment;

const KUBE_SCHEDULERS: &str = "kube-system/kube-scheduler";

/// The Lease as `namespace/name`, and its holder, if it has not expired.
fn live(lease: &Value) -> Option<(String, &str)> {
    let (metadata, spec) = (&lease["metadata"], &lease["spec"]);
    let duration = Duration::from_secs(spec["leaseDurationSeconds"].as_u64()?);
    let is_live = Moment::now() < Moment::parse(text(&spec["renewTime"]))? + duration;
    let holder = spec["holderIdentity"].as_str().filter(|holder| is_live && !holder.is_empty())?;
    Some((format!("{}/{}", text(&metadata["namespace"]), text(&metadata["name"])), holder))
}

fn lease_of(config: &Config) -> Option<String> {
    config.election.as_ref().map(|election| election.lease())
}

/// Whether the configuration takes kube-scheduler's Lease, while the berth that is installed does not. It is
/// then as it should be that kube-scheduler still has it, and that berth may not touch it yet.
pub(super) async fn is_before_the_switch(
    config: &Config,
    registry: &Registry,
    connection: &Connection,
    leases: &[Value],
) -> bool {
    if lease_of(config).as_deref() != Some(KUBE_SCHEDULERS) {
        return false;
    }
    let installed = connection.installed_configs().await;
    let wanted = installed.iter().filter_map(|it| lease_of(&Config::parse(&it.config, registry).ok()?));
    let held = leases.iter().filter_map(live).filter(|(_, holder)| is_berth(holder)).map(|(lease, _)| lease);
    let berths: Vec<String> = wanted.chain(held).collect();
    !berths.is_empty() && berths.iter().all(|lease| lease != KUBE_SCHEDULERS)
}

/// For a Lease other than the configuration's own.
fn clash(config: &Config, name: &str, holder: &str) -> Option<(Severity, String)> {
    let served = if name == "kube-scheduler" { "default-scheduler" } else { name };
    let is_served = config.profiles.iter().any(|profile| profile.name.as_str() == served);
    if is_berth(holder) {
        let text = "berth itself holds it; change that install's configuration, and do not run both";
        return is_served.then(|| (Severity::Note, text.to_owned()));
    }
    if is_served {
        return Some((
            Severity::Problem,
            format!("another scheduler serves the name {served}; stop it, or share its Lease"),
        ));
    }
    if name == "kube-scheduler" {
        let text = "kube-scheduler runs too; berth leaves it the room that its pending pods may take";
        return Some((Severity::Note, text.to_owned()));
    }
    config.enabled().find_map(|plugin| {
        let (_, rival) = plugin.prerequisites.rivals.iter().find(|(lease, _)| *lease == name)?;
        Some((
            Severity::Problem,
            format!("{rival} writes the same objects as {}; stop it first", plugin.name),
        ))
    })
}

pub(super) fn check(config: &Config, leases: &[Value], is_before_the_switch: bool) -> Vec<Finding> {
    let look_at = |(lease, holder): (String, &str)| {
        let (severity, text) = match lease_of(config).is_some_and(|own| own == lease) {
            false => clash(config, lease.split_once('/')?.1, holder)?,
            true if is_berth(holder) => return None,
            true if is_before_the_switch => {
                (Severity::Note, format!("{holder} holds it; stop it once berth has this configuration"))
            }
            true => {
                (Severity::Problem, format!("{holder} holds it, so berth schedules nothing until that stops"))
            }
        };
        Some(Finding(severity, format!("the Lease {lease} is live: {text}")))
    };
    or_else_fine(
        leases.iter().filter_map(live).filter_map(look_at).collect(),
        "no rival controller holds a Lease",
    )
}
