//! The rights that a configuration needs. They are read from the manifests, so the two cannot differ.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::rbac::v1::PolicyRule;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Finding, Severity, or_else_fine};
use crate::api::Connection;
use crate::config::Config;
use crate::document::Document;

const REVIEWS_AT_ONCE: usize = 8;

macro_rules! grants {
    ($($plugin:expr => $folder:literal),*) => {
        [$(($plugin, concat!("manifests/", $folder), include_str!(concat!("../../manifests/", $folder, "/rbac.yaml")))),*]
    };
}

/// Each file, with the plugin that calls for it.
const GRANTS: [(Option<&str>, &str, &str); 6] = grants![
    None => "base",
    Some("DefaultPreemption") => "components/preemption",
    Some("Coscheduling") => "components/coscheduling",
    Some("Open-Local") => "components/open-local",
    Some("FloatingIP") => "components/floating-ip",
    Some("KubeCluster") => "components/kube-cluster"
];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    folder: &'static str,
    group: String,
    resource: String,
    namespace: String,
    name: String,
}

impl Target {
    /// Two objects are named in the configuration, and the manifests have only their usual names.
    fn needed_by(self, config: &Config) -> Option<Self> {
        let (namespace, name) = match (self.resource.as_str(), self.name.as_str()) {
            ("leases", "berth") => {
                config.election.as_ref().map(|it| (it.namespace.clone(), it.name.clone()))?
            }
            ("configmaps", "floatingip-config") => {
                let (_, scope) =
                    config.ledgers.watches().into_iter().find(|(kind, _)| kind.plural == "configmaps")?;
                (scope.namespace?, scope.fields?.strip_prefix("metadata.name=")?.to_owned())
            }
            _ => return Some(self),
        };
        Some(Self { namespace, name, ..self })
    }
}

fn needed(config: &Config) -> Result<Vec<(Target, String)>> {
    let mut needed = Vec::new();
    for (_, folder, text) in
        GRANTS.into_iter().filter(|(plugin, ..)| plugin.is_none_or(|name| config.enables(name)))
    {
        for Document { value: role, .. } in
            Document::parse_all(text).map_err(|error| anyhow!("{folder}: {error}"))?
        {
            let namespace = role["metadata"]["namespace"].as_str().unwrap_or_default();
            for rule in Option::<Vec<PolicyRule>>::deserialize(&role["rules"])?.into_iter().flatten() {
                let names = rule.resource_names.unwrap_or_else(|| vec![String::new()]);
                for group in rule.api_groups.iter().flatten() {
                    for (resource, name) in rule
                        .resources
                        .iter()
                        .flatten()
                        .flat_map(|it| names.iter().map(move |name| (it, name)))
                    {
                        let (group, resource, name) = (group.clone(), resource.clone(), name.clone());
                        let target =
                            Target { folder, group, resource, namespace: namespace.to_owned(), name };
                        let Some(target) = target.needed_by(config) else { continue };
                        needed.extend(rule.verbs.iter().map(|verb| (target.clone(), verb.clone())));
                    }
                }
            }
        }
    }
    Ok(needed)
}

async fn is_allowed(
    connection: &Connection,
    user: Option<&str>,
    target: &Target,
    verb: &str,
) -> Result<bool> {
    let Target { group, resource, namespace, name, .. } = target;
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let mut spec = json!({"resourceAttributes": {
        "verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace, "name": name,
    }});
    if let Some(user) = user {
        let account = user.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
        let of_account = account
            .map(|(home, _)| ["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{home}")]);
        spec["groups"] =
            of_account.into_iter().flatten().chain(["system:authenticated".to_owned()]).collect();
        spec["user"] = user.into();
    }
    let plural = if user.is_some() { "subjectaccessreviews" } else { "selfsubjectaccessreviews" };
    let request = http::Request::post(format!("/apis/authorization.k8s.io/v1/{plural}"))
        .header(http::header::CONTENT_TYPE, "application/json")
        .body(json!({"spec": spec}).to_string().into_bytes())?;
    Ok(connection.call::<Value>(request).await?["status"]["allowed"] == true)
}

pub(super) async fn check(
    config: &Config,
    connection: &Connection,
    user: Option<&str>,
) -> Result<Vec<Finding>> {
    let needed = needed(config)?;
    let answers = stream::iter(&needed).map(|(target, verb)| is_allowed(connection, user, target, verb));
    let answers: Vec<bool> = answers.buffered(REVIEWS_AT_ONCE).try_collect().await?;
    let mut missing: BTreeMap<&Target, Vec<&str>> = BTreeMap::new();
    for ((target, verb), _) in needed.iter().zip(answers).filter(|(_, is_allowed)| !is_allowed) {
        missing.entry(target).or_default().push(verb);
    }
    let who = user.unwrap_or("the kubeconfig's user");
    let findings = missing.into_iter().map(|(Target { folder, group, resource, namespace, name }, verbs)| {
        let part = |before: &str, text: &str| {
            if text.is_empty() { String::new() } else { format!("{before}{text}") }
        };
        let what =
            format!("{resource}{}{}{}", part(".", group), part(" named ", name), part(" in ", namespace));
        Finding(
            Severity::Problem,
            format!("{who} may not {} {what}; see {folder}/rbac.yaml", verbs.join(", ")),
        )
    });
    Ok(or_else_fine(findings.collect(), format!("{who} has all {} rights", needed.len())))
}
