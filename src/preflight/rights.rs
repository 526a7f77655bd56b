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

const BASE: (&str, &str) = ("manifests/base/rbac.yaml", include_str!("../../manifests/base/rbac.yaml"));

const FOR_KUBE_SCHEDULERS_LEASE: &str = "manifests/overlays/replace-kube-scheduler/rbac.yaml";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    file: &'static str,
    group: String,
    resource: String,
    namespace: String,
    name: String,
    is_watched: bool,
}

impl Target {
    /// The configuration can name other objects than the manifests do: berth's Lease, and any that is watched.
    fn needed_by(self, config: &Config) -> Option<Self> {
        if (self.resource.as_str(), self.name.as_str()) == ("leases", "berth") {
            let election = config.election.as_ref()?;
            let file = if election.name == "kube-scheduler" { FOR_KUBE_SCHEDULERS_LEASE } else { self.file };
            return Some(Self {
                file,
                namespace: election.namespace.clone(),
                name: election.name.clone(),
                ..self
            });
        }
        if self.name.is_empty() || self.file == BASE.0 || !self.is_watched {
            return Some(self);
        }
        let (_, scope) =
            config.caches.watches().into_iter().find(|(kind, _)| kind.plural == self.resource)?;
        let name = scope.fields?.strip_prefix("metadata.name=")?.to_owned();
        Some(Self { namespace: scope.namespace?, name, ..self })
    }
}

fn needed(config: &Config) -> Result<Vec<(Target, String)>> {
    let of_plugins = config.enabled().flat_map(|plugin| plugin.prerequisites.rbac.iter().copied());
    let mut needed = Vec::new();
    for (file, text) in of_plugins.chain([BASE]).collect::<BTreeMap<_, _>>() {
        for Document { value: role, .. } in
            Document::parse_all(text).map_err(|error| anyhow!("{file}: {error}"))?
        {
            let namespace = role["metadata"]["namespace"].as_str().unwrap_or_default();
            for rule in Option::<Vec<PolicyRule>>::deserialize(&role["rules"])?.into_iter().flatten() {
                let names = rule.resource_names.unwrap_or_else(|| vec![String::new()]);
                let is_watched = rule.verbs.iter().any(|verb| verb == "watch");
                let objects =
                    rule.resources.iter().flatten().flat_map(|it| names.iter().map(move |name| (it, name)));
                for group in rule.api_groups.iter().flatten() {
                    for (resource, name) in objects.clone() {
                        let (group, resource, name) = (group.clone(), resource.clone(), name.clone());
                        let target = Target {
                            file,
                            group,
                            resource,
                            namespace: namespace.to_owned(),
                            name,
                            is_watched,
                        };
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
    is_before_the_switch: bool,
) -> Result<Vec<Finding>> {
    let needed = needed(config)?;
    let answers = stream::iter(&needed).map(|(target, verb)| is_allowed(connection, user, target, verb));
    let answers: Vec<bool> = answers.buffered(REVIEWS_AT_ONCE).try_collect().await?;
    let mut missing: BTreeMap<&Target, Vec<&str>> = BTreeMap::new();
    for ((target, verb), _) in needed.iter().zip(answers).filter(|(_, is_allowed)| !is_allowed) {
        missing.entry(target).or_default().push(verb);
    }
    let who = user.unwrap_or("the kubeconfig's user");
    let findings =
        missing.into_iter().map(|(Target { file, group, resource, namespace, name, .. }, verbs)| {
            let part = |before: &str, text: &str| {
                if text.is_empty() { String::new() } else { format!("{before}{text}") }
            };
            let what =
                format!("{resource}{}{}{}", part(".", group), part(" named ", name), part(" in ", namespace));
            let lack = format!("{who} may not {} {what}", verbs.join(", "));
            if is_before_the_switch && *file == FOR_KUBE_SCHEDULERS_LEASE {
                Finding(
                    Severity::Note,
                    format!("{lack} yet; the switch grants that, with {file} or the chart's standInFor"),
                )
            } else {
                Finding(Severity::Problem, format!("{lack}; see {file}"))
            }
        });
    Ok(or_else_fine(findings.collect(), format!("{who} has all {} rights", needed.len())))
}
