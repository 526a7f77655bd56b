//! What the disruption controller would say of each PodDisruptionBudget, and which evictions that forbids.

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::Value;

use super::Inventory;
use super::inventory::{BUDGET, POD};
use super::item::{Item, Key};
use super::rollout::scaled;
use crate::document::FieldError;
use crate::document::json::{at, items};
use crate::model::{Pod, Selector, Symbol};

struct Budget {
    key: Key,
    selector: Selector,
    allows_none: bool,
    lets_the_unready_go: bool,
}

/// By namespace.
pub(super) struct Budgets(HashMap<Symbol, Vec<Budget>>);

fn selector_of(budget: &Value) -> Option<Selector> {
    Option::deserialize(&budget["spec"]["selector"]).ok().flatten()
}

fn is_unready(pod: &Item) -> bool {
    let says_so = || {
        items(&pod.value()["status"]["conditions"])
            .iter()
            .any(|it| it["type"] == "Ready" && it["status"] != "True")
    };
    pod.node.is_none() || says_so()
}

/// For so many pods, of which so many are ready.
fn allowance(budget: &Value, expected: usize, ready: usize) -> Result<usize, FieldError> {
    let by_unavailable =
        scaled(budget, "spec.maxUnavailable", expected, true)?.map(|most| expected.saturating_sub(most));
    Ok(ready
        .saturating_sub(by_unavailable.or(scaled(budget, "spec.minAvailable", expected, true)?).unwrap_or(0)))
}

impl Inventory {
    /// Gives a status to each budget that has none, or that a file has changed.
    pub(super) fn count_budgets(&mut self) -> anyhow::Result<()> {
        let keys = self
            .keys(BUDGET, |it| it.earlier.is_some() || it.value()["status"]["disruptionsAllowed"].is_null());
        let mut pods: HashMap<Symbol, Vec<_>> =
            keys.iter().map(|key| (key.namespace.clone(), Vec::new())).collect();
        for item in self.of_kind(POD).filter(|pod| !pod.is_finished && !pod.is_terminating && pod.exists()) {
            if let Some(all) = pods.get_mut(&item.key.namespace) {
                all.extend(Pod::from_json(&item.json).map(|pod| (pod.labels.clone(), is_unready(item))));
            }
        }
        for key in keys {
            let Some(item) = self.get(&key) else { continue };
            let budget = item.value();
            let selector = selector_of(&budget).unwrap_or_else(Selector::nothing);
            let covered =
                pods.get(&key.namespace).into_iter().flatten().filter(|(labels, _)| selector.matches(labels));
            let (expected, ready) = covered
                .fold((0, 0), |(all, ready), (_, is_unready)| (all + 1, ready + usize::from(!is_unready)));
            let allowed = allowance(&budget, expected, ready).map_err(|error| item.blame(error))?;
            self.edit(&key, |budget| *at(budget, &["status", "disruptionsAllowed"]) = allowed.into());
            self.get_mut(&key).into_iter().for_each(|item| item.earlier = None);
        }
        Ok(())
    }

    pub(super) fn budgets(&mut self) -> anyhow::Result<Budgets> {
        self.count_budgets()?;
        let mut all = HashMap::<_, Vec<_>>::default();
        for (key, object) in self.of_kind(BUDGET).map(|it| (it.key.clone(), it.value())) {
            all.entry(key.namespace.clone()).or_default().extend(selector_of(&object).map(|selector| {
                Budget {
                    key,
                    selector,
                    allows_none: object["status"]["disruptionsAllowed"].as_i64() < Some(1),
                    lets_the_unready_go: object["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow",
                }
            }));
        }
        Ok(Budgets(all))
    }
}

impl Budgets {
    /// A drain evicts one pod at a time and waits for its replacement, so a budget that allows one allows all.
    pub(super) fn why_not_evictable(&self, item: &Item) -> Option<String> {
        let (budgets, pod) = (self.0.get(&item.key.namespace)?, Pod::from_json(&item.json).ok()?);
        let mut covering = budgets.iter().filter(|budget| budget.selector.matches(&pod.labels));
        match (covering.next()?, covering.next()) {
            (first, Some(second)) => {
                Some(format!("both {} and {} cover it, which the API server refuses", first.key, second.key))
            }
            (only, None) => (only.allows_none && !(only.lets_the_unready_go && is_unready(item)))
                .then(|| format!("{} allows no disruption", only.key)),
        }
    }
}
