//! PodDisruptionBudgets, less what berth has just spent.
//!
//! A budget's status lags an eviction. Without the debits, a run of preemptions would each spend the
//! same allowance.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::cache::{SelectorIndex, Snapshot};
use crate::framework::{Effects, Ledger, Standing};
use crate::model::wire::LabelSelector;
use crate::model::{ApiKind, CustomObject, Moment, ObjectRef, Pod, Selector, Uid};

static BUDGETS: ApiKind = ApiKind::namespaced("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets");

/// For a status that never changes, as when the victim was not healthy to begin with.
const LONGEST_DEBIT: Duration = Duration::from_secs(120);

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireBudget {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    disruptions_allowed: i64,
    disrupted_pods: BTreeMap<String, IgnoredAny>,
}

pub(super) struct Budget {
    pub id: ObjectRef,
    selector: Selector,
    status: Status,
}

struct Debit {
    budgets: Vec<Uid>,
    /// Once the victim is seen to leave, a budget's next status accounts for it.
    is_leaving: bool,
    until: Moment,
}

pub(crate) struct Budgets {
    pub(super) unavailable: Option<String>,
    by_uid: HashMap<Uid, Rc<Budget>>,
    index: SelectorIndex<Rc<Budget>>,
    /// By victim.
    debits: HashMap<Uid, Debit>,
    victims_by_budget: HashMap<Uid, HashSet<Uid>>,
    expiries: BTreeSet<(Moment, Uid)>,
}

impl Default for Budgets {
    fn default() -> Self {
        Self {
            unavailable: Some("they have not been listed yet".to_owned()),
            by_uid: HashMap::default(),
            index: SelectorIndex::default(),
            debits: HashMap::default(),
            victims_by_budget: HashMap::default(),
            expiries: BTreeSet::new(),
        }
    }
}

impl Budgets {
    /// The budgets that evicting the pod would draw on.
    pub(super) fn covering<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Rc<Budget>> {
        self.index.candidates(&pod.labels).filter(|budget| {
            budget.id.namespace == pod.namespace
                && budget.selector.matches(&pod.labels)
                && !budget.status.disrupted_pods.contains_key(pod.name())
        })
    }

    pub(super) fn allowance(&self, budget: &Budget) -> i64 {
        let spent = self.victims_by_budget.get(&budget.id.uid).map_or(0, HashSet::len);
        budget.status.disruptions_allowed.saturating_sub(spent as i64)
    }

    fn unindex(&mut self, uid: &Uid) {
        if let Some(budget) = self.by_uid.remove(uid) {
            self.index.remove(&budget.selector, |other| Rc::ptr_eq(other, &budget));
        }
    }

    fn cancel_debit(&mut self, victim: &Uid) {
        let Some(debit) = self.debits.remove(victim) else { return };
        self.expiries.remove(&(debit.until, victim.clone()));
        for budget in &debit.budgets {
            if let Some(victims) = self.victims_by_budget.get_mut(budget) {
                victims.remove(victim);
            }
        }
    }

    fn see_leave(&mut self, victim: &Uid) {
        if let Some(debit) = self.debits.get_mut(victim) {
            debit.is_leaving = true;
        }
    }
}

impl Ledger for Budgets {
    fn kinds(&self) -> Vec<&'static ApiKind> {
        vec![&BUDGETS]
    }

    fn availability(&mut self, _: &'static ApiKind, listed: Result<(), &str>, _: &mut Effects) {
        self.unavailable = listed.err().map(str::to_owned);
    }

    fn applied(&mut self, object: &CustomObject, _: &mut Effects) {
        self.unindex(&object.id.uid);
        if let Some(victims) = self.victims_by_budget.get_mut(&object.id.uid) {
            victims.retain(|victim| self.debits.get(victim).is_some_and(|debit| !debit.is_leaving));
        }
        let WireBudget { spec, status } = serde_json::from_str(&object.json).unwrap_or_else(|error| {
            tracing::warn!(path = object.id.path(), error = error.to_string(), "unreadable object");
            WireBudget::default()
        });
        // No selector covers no pod, and the empty one covers the whole namespace.
        if let Some(selector) = spec.selector.map(Selector::from) {
            let budget = Rc::new(Budget { id: object.id.clone(), selector, status });
            self.index.insert(&budget.selector, Rc::clone(&budget));
            self.by_uid.insert(object.id.uid.clone(), budget);
        }
    }

    fn deleted(&mut self, id: &ObjectRef, _: &mut Effects) {
        self.unindex(&id.uid);
        self.victims_by_budget.remove(&id.uid);
    }

    fn pod_seen(&mut self, pod: &Arc<Pod>, _: bool, _: &mut Effects) {
        if pod.terminating || pod.is_finished() {
            self.see_leave(&pod.uid);
        }
    }

    fn pod_gone(&mut self, uid: &Uid, _: &mut Effects) {
        self.see_leave(uid);
    }

    fn standing(&mut self, pod: &Pod, standing: Standing, now: Moment) {
        if matches!(standing, Standing::Doomed | Standing::Spared) {
            self.cancel_debit(&pod.uid);
        }
        let budgets: Vec<Uid> = match standing {
            Standing::Doomed => self.covering(pod).map(|budget| budget.id.uid.clone()).collect(),
            _ => return,
        };
        for budget in &budgets {
            self.victims_by_budget.entry(budget.clone()).or_default().insert(pod.uid.clone());
        }
        if !budgets.is_empty() {
            self.expiries.insert((now + LONGEST_DEBIT, pod.uid.clone()));
            self.debits
                .insert(pod.uid.clone(), Debit { budgets, is_leaving: false, until: now + LONGEST_DEBIT });
        }
    }

    fn next_timer(&self) -> Option<Moment> {
        self.expiries.first().map(|(due, _)| *due)
    }

    fn tick(&mut self, _: &Snapshot, out: &mut Effects) {
        while let Some((_, victim)) = self.expiries.first().cloned().filter(|(due, _)| *due <= out.now) {
            self.cancel_debit(&victim);
        }
    }
}
