//! `berth check-config --cluster`: what would keep a configuration from working in a cluster. It stores nothing.

mod rights;

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use crate::api::{Connection, is_berth};
use crate::config::Config;
use crate::model::{ApiKind, Kind, Moment, Object, Scope, wire};

/// The minor versions of Kubernetes 1 from the oldest to the newest that the tests have been run on.
const TESTED: RangeInclusive<u32> = 31..=34;
const MOST_PODS_NAMED: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Severity {
    Fine,
    Note,
    Problem,
}

pub(crate) struct Finding(pub Severity, pub String);

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let label = match self.0 {
            Severity::Fine => "ok",
            Severity::Note => "note",
            Severity::Problem => "problem",
        };
        write!(f, "{label:<9}{}", self.1)
    }
}

fn or_else_fine(findings: Vec<Finding>, fine: impl Into<String>) -> Vec<Finding> {
    if findings.is_empty() { vec![Finding(Severity::Fine, fine.into())] } else { findings }
}

/// The rights checked are those of `user`, or with none the connection's own.
pub(crate) async fn check(
    config: &Config,
    connection: &Connection,
    user: Option<&str>,
) -> Result<Vec<Finding>> {
    let mut findings = vec![version(&connection.get("/version").await?)];
    let unchecked =
        |what: &str, error| vec![Finding(Severity::Note, format!("{what} were not checked: {error}"))];
    findings.extend(
        rights::check(config, connection, user).await.unwrap_or_else(|error| unchecked("rights", error)),
    );
    findings.extend(kinds(config, connection).await.unwrap_or_else(|error| unchecked("CRDs", error)));
    findings
        .extend(check_rivals(config, connection).await.unwrap_or_else(|error| unchecked("rivals", error)));
    findings.extend(pods(config, connection).await.unwrap_or_else(|error| unchecked("pods", error)));
    Ok(findings)
}

fn version(reply: &Value) -> Finding {
    let text = |field: &str| reply[field].as_str().unwrap_or_default();
    // Some providers write `31+`.
    let minor = text("minor").trim_end_matches('+').parse().ok().filter(|_| text("major") == "1");
    let (version, oldest, newest) = (text("gitVersion"), TESTED.start(), TESTED.end());
    if minor.is_some_and(|minor| TESTED.contains(&minor)) {
        Finding(Severity::Fine, format!("Kubernetes {version}"))
    } else {
        Finding(
            Severity::Note,
            format!("Kubernetes {version} is untested; berth is tested on 1.{oldest} and 1.{newest}"),
        )
    }
}

async fn is_served(kind: &ApiKind, connection: &Connection) -> Result<bool> {
    match connection.get::<Value>(&format!("/apis/{}", kind.api_version())).await {
        Ok(listed) => Ok(listed["resources"]
            .as_array()
            .is_some_and(|all| all.iter().any(|it| it["name"] == kind.plural))),
        Err(error) if error.status() == Some(404) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

async fn kinds(config: &Config, connection: &Connection) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let kinds: Vec<_> = config.caches.kinds().into_iter().filter(|kind| !kind.group.is_empty()).collect();
    // One version of a resource is enough.
    let mut settled = BTreeSet::new();
    for kind in &kinds {
        settled.extend(is_served(kind, connection).await?.then(|| kind.resource()));
    }
    for kind in kinds {
        if settled.insert(kind.resource()) {
            let mut needed = config.enabled().flat_map(|plugin| &plugin.prerequisites.crds);
            let (severity, effect) = match needed.find(|(needed, _)| *needed == kind) {
                Some((_, file)) => (Severity::Problem, format!("create its CRD from {file}")),
                None => (Severity::Note, "only pods that need it will wait".to_owned()),
            };
            findings.push(Finding(severity, format!("{}; {effect}", kind.not_installed())));
        }
    }
    Ok(or_else_fine(findings, "every kind that the plugins read is installed"))
}

async fn pods(config: &Config, connection: &Connection) -> Result<Vec<Finding>> {
    let (mut findings, mut unnamed) = (Vec::new(), 0);
    let look_at = |json: &str| {
        let Some(Object::Pod(pod)) = wire::decode(Kind::Pod, json).object else { return };
        let profile = config.profiles.iter().find(|profile| profile.name == pod.spec.scheduler_name);
        match profile.filter(|_| !pod.is_finished()).and_then(|it| it.cannot_honour(&pod, &config.caches)) {
            Some(_) if findings.len() == MOST_PODS_NAMED => unnamed += 1,
            Some(why) => findings.push(Finding(
                Severity::Problem,
                format!("pod {pod} and its like would stay Pending: {why}"),
            )),
            None => {}
        }
    };
    connection.list(Kind::Pod.api(), &Scope::default(), look_at).await?;
    findings.extend(
        (unnamed > 0)
            .then(|| Finding(Severity::Problem, format!("{unnamed} more pods need what berth lacks"))),
    );
    Ok(or_else_fine(findings, "no pod that names a profile needs what berth lacks"))
}

static LEASES: ApiKind = ApiKind::namespaced("coordination.k8s.io", "v1", "Lease", "leases");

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
    let (plugin, rival) = config.enabled().find_map(|plugin| {
        plugin
            .prerequisites
            .rivals
            .iter()
            .find(|(lease, _)| *lease == name)
            .map(|(_, rival)| (plugin.name, rival))
    })?;
    Some((Severity::Problem, format!("{rival} writes the same objects as {plugin}; stop it first")))
}

async fn check_rivals(config: &Config, connection: &Connection) -> Result<Vec<Finding>> {
    let (mut findings, now) = (Vec::new(), Moment::now());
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_version_outside_the_tested_range_is_noted() {
        for (major, minor, is_fine) in [
            ("1", "30", false),
            ("1", "31+", true),
            ("1", "34", true),
            ("1", "35", false),
            ("2", "32", false),
            ("", "", false),
        ] {
            assert_eq!(
                version(&json!({"major": major, "minor": minor})).0 == Severity::Fine,
                is_fine,
                "{major}.{minor}"
            );
        }
    }
}
