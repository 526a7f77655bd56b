//! Replacing a workload's pods step by step, as its controller would.

use serde_json::Value;

use super::Inventory;
use super::admission::are_alike;
use super::item::Key;
use crate::document::FieldError;
use crate::document::json::{entries, field, items, text};
use crate::model::Quantity;

#[derive(Clone, Copy)]
pub(super) struct Strategy {
    pub max_surge: usize,
    pub max_unavailable: usize,
    /// Whether no old pod leaves until every new one runs.
    pub keeps_all: bool,
}

#[derive(Clone)]
pub(super) struct Rollout {
    pub workload: Key,
    pub strategy: Strategy,
    /// Those that are bound.
    pub old: Vec<Key>,
    pub new: Vec<Key>,
}

/// A number, or a percentage of `whole`.
pub(super) fn scaled(
    object: &Value,
    path: &str,
    whole: usize,
    rounds_up: bool,
) -> Result<Option<usize>, FieldError> {
    let value = field(object, path);
    let of_whole =
        |percent: usize| whole.saturating_mul(percent).saturating_add(if rounds_up { 99 } else { 0 }) / 100;
    let read = value
        .as_u64()
        .map(|it| it as usize)
        .or_else(|| text(value).strip_suffix('%')?.parse().ok().map(of_whole));
    let wrong = || FieldError::new(path, format!("expected a whole number or a percentage, found {value}"));
    (!value.is_null()).then(|| read.ok_or_else(wrong)).transpose()
}

impl Strategy {
    /// `None` if the old pods make way first.
    pub(super) fn of(workload: &Value, replicas: usize) -> Result<Option<Self>, FieldError> {
        let (strategy, all_at_once) = (
            &workload["spec"]["strategy"],
            Self { max_surge: usize::MAX, max_unavailable: 0, keeps_all: true },
        );
        let path = match text(&workload["kind"]) {
            "Deployment" if strategy["type"] != "Recreate" => "spec.strategy.rollingUpdate",
            "Rollout" if strategy["blueGreen"].is_null() => "spec.strategy.canary",
            "Rollout" => return Ok(Some(all_at_once)),
            // On each node, the old daemon waits for the new one.
            "DaemonSet" => {
                return Ok(scaled(workload, "spec.updateStrategy.rollingUpdate.maxSurge", 100, true)?
                    .filter(|it| *it > 0)
                    .map(|_| all_at_once));
            }
            _ => return Ok(None),
        };
        let max_surge =
            scaled(workload, &format!("{path}.maxSurge"), replicas, true)?.unwrap_or(replicas.div_ceil(4));
        let max_unavailable =
            scaled(workload, &format!("{path}.maxUnavailable"), replicas, false)?.unwrap_or(replicas / 4);
        Ok(Some(Self {
            max_surge,
            max_unavailable: max_unavailable.max(usize::from(max_surge == 0)),
            keeps_all: false,
        }))
    }
}

/// Whether `stored`, which may have an API server's defaults, has all that `written` says.
fn is_within(written: &Value, stored: &Value) -> bool {
    let quantity = |value| <Quantity as serde::Deserialize>::deserialize(value).ok();
    match written {
        Value::Object(_) => entries(written).all(|(key, value)| is_within(value, &stored[key])),
        Value::Array(all) => {
            all.len() == items(stored).len()
                && all.iter().zip(items(stored)).all(|(left, right)| is_within(left, right))
        }
        _ if stored.is_null() => *written == false || *written == "" || *written == 0,
        _ => written == stored || quantity(written).is_some_and(|amount| Some(amount) == quantity(stored)),
    }
}

/// Whether applying `template` over `earlier` replaces the pods.
pub(super) fn is_a_new_version(template: &Value, earlier: &Value) -> bool {
    !is_within(template, earlier) || !are_alike(template, earlier)
}

/// The same, where only a pod is left of the earlier version. Webhooks may have added to that.
pub(super) fn is_newer_than_pod(template: &Value, pod: &Value) -> bool {
    items(&template["spec"]["containers"]).iter().any(|container| {
        let running = items(&pod["spec"]["containers"]).iter().find(|it| it["name"] == container["name"]);
        running.is_none_or(|it| {
            !["image", "resources"]
                .iter()
                .all(|field| container[field].is_null() || is_within(&container[field], &it[field]))
        })
    })
}

impl Inventory {
    /// Removes the old pods, but for those that the rollout will.
    pub(super) fn keep_for_rollout(&mut self, mut old: Vec<Key>, rolls: bool) -> Vec<Key> {
        old.retain(|key| {
            let stays = rolls && self.get(key).is_some_and(|pod| pod.node.is_some());
            stays || self.remove(key).is_some_and(|_| false)
        });
        old
    }

    pub(super) fn start_rollout(
        &mut self,
        workload: &Key,
        strategy: Option<Strategy>,
        old: Vec<Key>,
        new: Vec<Key>,
    ) {
        let strategy = strategy.filter(|_| !old.is_empty());
        self.rollouts.extend(strategy.map(|strategy| Rollout {
            workload: workload.clone(),
            strategy,
            old,
            new,
        }));
    }
}
