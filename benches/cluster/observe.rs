//! Follows a run through the API server, whose processor time is what limits that run.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{AsyncBufRead, AsyncBufReadExt};
use serde_json::Value;

use crate::control_plane::Api;
use crate::objects::items;
use crate::workload::{NAMESPACE, OCCUPANT, name};

const PAGE: usize = 500;

pub fn pods_path() -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/pods")
}

/// Returns as soon as every pod is bound.
///
/// Watching all pods would make the server encode each bind once more, and polling would make it
/// scan them. So this watches one pod, and only then asks for a straggler to watch next. Pods bind
/// roughly in order, so starting from the last takes few rounds; a random order takes about log n.
pub async fn all_bound(api: &Api, last_pod: &str) -> Result<()> {
    let mut straggler = Some(last_pod.to_owned());
    while let Some(pod) = straggler {
        watch_until_bound(api, &pod).await?;
        straggler = unbound_pod(api).await?;
    }
    Ok(())
}

/// Also returns if the server ends the watch.
async fn watch_until_bound(api: &Api, pod: &str) -> Result<()> {
    let selector = format!("metadata.name%3D{pod},spec.nodeName!%3D");
    let path =
        format!("{}?watch=1&resourceVersion=0&timeoutSeconds=120&fieldSelector={selector}", pods_path());
    let events = api.client.request_stream(http::Request::get(path).body(Vec::new())?).await?;
    pin!(events).read_line(&mut String::new()).await.context("watch a pod")?;
    Ok(())
}

/// A line for each pod that is bound from now on, and that the label selector matches.
pub async fn watch_bound(api: &Api, labels: &str) -> Result<impl AsyncBufRead + use<>> {
    let list = api.try_get(&format!("{}?limit=1", pods_path())).await?;
    let (path, now) = (pods_path(), list["metadata"]["resourceVersion"].as_str().unwrap_or_default());
    let query =
        format!("watch=1&resourceVersion={now}&fieldSelector=spec.nodeName!%3D&labelSelector={labels}");
    let request = http::Request::get(format!("{path}?{query}"))
        .header(http::header::ACCEPT, "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")
        .body(Vec::new())?;
    api.client.request_stream(request).await.context("watch bound pods")
}

/// The name of the next such pod.
pub async fn next_bound(watch: &mut (impl AsyncBufRead + Unpin)) -> Result<String> {
    let mut line = String::new();
    watch.read_line(&mut line).await?;
    let event: Value = serde_json::from_str(&line).context("the watch of bound pods ended")?;
    let pod = event["object"]["metadata"]["name"].as_str();
    Ok(pod.with_context(|| format!("the watch of bound pods failed: {line}"))?.to_owned())
}

async fn unbound_pod(api: &Api) -> Result<Option<String>> {
    // Version 0 would also be served from the cache's index of node names, but would ignore the limit.
    let from_cache = "resourceVersion=1&resourceVersionMatch=NotOlderThan";
    let path = format!("{}?fieldSelector=spec.nodeName%3D&limit={PAGE}&{from_cache}", pods_path());
    let request = http::Request::get(path)
        .header(http::header::ACCEPT, "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")
        .body(Vec::new())?;
    let page: Value = api.client.request(request).await.context("list unbound pods")?;
    Ok(items(&page).last().map(|pod| name(pod).to_owned()))
}

/// Reads one object and has etcd count the rest.
async fn count(api: &Api, plural: &str) -> Result<usize> {
    let path = format!("/api/v1/namespaces/{NAMESPACE}/{plural}?limit=1");
    let page = api.try_get(&path).await.with_context(|| format!("count {plural}"))?;
    Ok(items(&page).len() + page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0) as usize)
}

pub async fn event_count(api: &Api) -> Result<usize> {
    count(api, "events").await
}

pub async fn all_exist(api: &Api, pods: usize) -> Result<()> {
    while count(api, "pods").await? < pods {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}

/// How many creates of the kinds that a KubeCluster owns the API server has had, refused and dry ones included.
pub async fn member_creates(api: &Api) -> Result<f64> {
    const KINDS: [&str; 6] =
        ["pods", "services", "configmaps", "secrets", "podgroups", "poddisruptionbudgets"];
    let metrics = api.client.request_text(http::Request::get("/metrics").body(Vec::new())?).await?;
    let is_create = |line: &&str| {
        line.starts_with("apiserver_request_total{")
            && line.contains(r#"subresource="",verb="POST""#)
            && KINDS.iter().any(|kind| line.contains(&format!(",resource={kind:?}")))
    };
    metrics
        .lines()
        .filter(is_create)
        .map(|line| Ok(line.rsplit(' ').next().unwrap_or(line).parse::<f64>()?))
        .sum()
}

/// The node of each bound pod, by name, and how many different floating IPs the pods have.
pub async fn placements(api: &Api, with_occupants: bool) -> Result<(HashMap<String, String>, usize)> {
    let (mut placements, mut ips) = (HashMap::new(), HashSet::new());
    let labels = if with_occupants { String::new() } else { format!("!{OCCUPANT}") };
    let mut next_page = Some(String::new());
    while let Some(token) = next_page {
        let path = format!("{}?limit={PAGE}&labelSelector={labels}&continue={token}", pods_path());
        let page = api.try_get(&path).await.context("list pods")?;
        for pod in items(&page) {
            ips.extend(
                pod["metadata"]["annotations"]["k8s.v1.cni.galaxy.io/args"].as_str().map(str::to_owned),
            );
            if let Some(node) = pod["spec"]["nodeName"].as_str() {
                placements.insert(name(pod).to_owned(), node.to_owned());
            }
        }
        next_page = page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()).map(Into::into);
    }
    Ok((placements, ips.len()))
}
