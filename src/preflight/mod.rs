//! `berth check-config --cluster`: what would keep a configuration from working in a cluster. It stores nothing.

mod groups;
mod rights;
mod rivals;

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;

use anyhow::Result;
use serde_json::Value;

use crate::api::Connection;
use crate::config::Config;
use crate::framework::Registry;
use crate::model::{ApiKind, Kind, Object, Scope, wire};

/// The minor versions of Kubernetes 1 from the oldest to the newest that the tests have been run on.
const TESTED: RangeInclusive<u32> = 31..=34;
const MOST_NAMED: usize = 10;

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
    config: Config,
    registry: &Registry,
    connection: &Connection,
    user: Option<&str>,
) -> Result<Vec<Finding>> {
    let mut findings = vec![version(&connection.get("/version").await?)];
    let mut add = |what: &str, found: Result<Vec<Finding>>| {
        let unchecked = |error| vec![Finding(Severity::Note, format!("{what} were not checked: {error}"))];
        findings.extend(found.unwrap_or_else(unchecked));
    };
    let leases = connection.leases().await;
    let is_before_the_switch =
        rivals::is_before_the_switch(&config, registry, connection, leases.as_deref().unwrap_or_default())
            .await;
    add("rights", rights::check(&config, connection, user, is_before_the_switch).await);
    add("CRDs", kinds(&config, connection).await);
    add(
        "rivals",
        leases.map(|leases| rivals::check(&config, &leases, is_before_the_switch)).map_err(Into::into),
    );
    add("pods", pods(&config, connection).await);
    add("groups and queues", groups::check(config, connection).await);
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
            Some(_) if findings.len() == MOST_NAMED => unnamed += 1,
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
