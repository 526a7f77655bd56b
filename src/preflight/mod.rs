//! `berth check-config --cluster`: what would keep a configuration from working in a cluster. It stores nothing.

mod rights;
mod rivals;

use std::fmt;
use std::ops::RangeInclusive;

use anyhow::Result;
use serde_json::Value;

use crate::api::Connection;
use crate::config::Config;
use crate::model::{ApiKind, Kind, Object, Scope, wire};

/// The minor versions of Kubernetes 1 from the oldest to the newest that the tests have been run on.
const TESTED: RangeInclusive<u32> = 31..=34;
const MOST_PODS_NAMED: usize = 10;
/// The groups whose kinds some plugin cannot do without. Any other is needed only by the pods that use it.
const ESSENTIAL_GROUPS: [&str; 2] = ["galaxy.k8s.io", "kubecluster.org"];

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
        .extend(rivals::check(config, connection).await.unwrap_or_else(|error| unchecked("rivals", error)));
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
    for kind in config.ledgers.kinds().into_iter().filter(|kind| !kind.group.is_empty()) {
        if !is_served(kind, connection).await? {
            let (severity, effect) = if ESSENTIAL_GROUPS.contains(&kind.group) {
                (Severity::Problem, "create it from manifests/crds")
            } else {
                (Severity::Note, "only pods that use it will wait")
            };
            findings
                .push(Finding(severity, format!("the CRD {} is not installed; {effect}", kind.resource())));
        }
    }
    Ok(or_else_fine(findings, "every kind that the plugins read is installed"))
}

async fn pods(config: &Config, connection: &Connection) -> Result<Vec<Finding>> {
    let (mut findings, mut unnamed) = (Vec::new(), 0);
    let look_at = |json: &str| {
        let Some(Object::Pod(pod)) = wire::decode(Kind::Pod, json).object else { return };
        let profile = config.profiles.iter().find(|profile| profile.name == pod.spec.scheduler_name);
        match profile.filter(|_| !pod.is_finished()).and_then(|it| it.cannot_honour(&pod, &config.ledgers)) {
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
