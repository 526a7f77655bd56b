//! PodDisruptionBudgets, less what berth has just spent.
//!
//! A budget's status lags an eviction. Without the debits, a run of preemptions would each spend the
//! same allowance.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::slice::from_ref;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::cache::SelectorIndex;
use crate::model::Selector;
use crate::model::wire::LabelSelector;
use crate::{
    ApiKind, CustomObject, Effects, FieldError, FollowSnapshot, Hooks, Listings, Moment, ObjectRef,
    PluginCache, Pod, Setup, Snapshot, Tick, Uid, WatchObjects, WatchPods,
};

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

#[derive(Default)]
pub(crate) struct Budgets {
    listings: Listings,
    by_uid: HashMap<Uid, Rc<Budget>>,
    index: SelectorIndex<Rc<Budget>>,
    /// By victim.
    debits: HashMap<Uid, Debit>,
    victims_by_budget: HashMap<Uid, HashSet<Uid>>,
    expiries: BTreeSet<(Moment, Uid)>,
    /// It goes up whenever `protects` may have changed its answer.
    pub(super) version: u64,
}

impl Budgets {
    /// Why they are not known, if they are not.
    pub(super) fn problem(&self) -> Option<String> {
        self.listings.problem(&BUDGETS)
    }

    /// The budgets that evicting the pod would draw on.
    pub(super) fn covering<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Rc<Budget>> {
        self.index.candidates(pod).filter(|budget| {
            budget.selector.matches(&pod.labels) && !budget.status.disrupted_pods.contains_key(pod.name())
        })
    }

    pub(super) fn allowance(&self, budget: &Budget) -> i64 {
        let spent = self.victims_by_budget.get(&budget.id.uid).map_or(0, HashSet::len);
        budget.status.disruptions_allowed.saturating_sub(spent as i64)
    }

    /// Whether evicting the pod would break a budget.
    pub(super) fn protects(&self, pod: &Pod) -> bool {
        self.covering(pod).any(|budget| self.allowance(budget) <= 0)
    }

    /// Adds a victim to a budget's debits, or takes it out.
    fn charge(&mut self, budget: &Uid, victim: &Uid, is_charged: bool) {
        let is_spent = |this: &Self| this.by_uid.get(budget).map(|it| this.allowance(it) <= 0);
        let was_spent = is_spent(self);
        if is_charged {
            self.victims_by_budget.entry(budget.clone()).or_default().insert(victim.clone());
        } else if let Some(victims) = self.victims_by_budget.get_mut(budget) {
            victims.remove(victim);
        }
        self.version += u64::from(is_spent(self) != was_spent);
    }

    fn unindex(&mut self, uid: &Uid) {
        if let Some(budget) = self.by_uid.remove(uid) {
            self.index.remove(Some(from_ref(&budget.id.namespace)), &budget.selector, |other| {
                Rc::ptr_eq(other, &budget)
            });
        }
    }

    fn cancel_debit(&mut self, victim: &Uid) {
        let Some(debit) = self.debits.remove(victim) else { return };
        self.expiries.remove(&(debit.until, victim.clone()));
        debit.budgets.iter().for_each(|budget| self.charge(budget, victim, false));
    }

    fn see_leave(&mut self, victim: &Uid) {
        if let Some(debit) = self.debits.get_mut(victim) {
            debit.is_leaving = true;
        }
    }
}

impl PluginCache for Budgets {
    fn new(setup: &mut Setup) -> Result<Self, FieldError> {
        Ok(Self { listings: setup.listings(), ..Self::default() })
    }

    fn hooks(hooks: Hooks<Self>) -> Hooks<Self> {
        hooks.watch_objects().watch_pods().follow_snapshot().tick()
    }
}

impl WatchObjects for Budgets {
    fn kinds(&self) -> Vec<&'static ApiKind> {
        vec![&BUDGETS]
    }

    fn set(&mut self, id: &ObjectRef, object: Option<&CustomObject>, _: &mut Effects) {
        self.unindex(&id.uid);
        self.version += 1;
        let Some(object) = object else { return drop(self.victims_by_budget.remove(&id.uid)) };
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
            self.index.insert(Some(from_ref(&budget.id.namespace)), &budget.selector, Rc::clone(&budget));
            self.by_uid.insert(object.id.uid.clone(), budget);
        }
    }
}

impl WatchPods for Budgets {
    fn pod_applied(&mut self, pod: &Arc<Pod>, _: bool, _: &mut Effects) {
        if pod.terminating || pod.is_finished() {
            self.see_leave(&pod.uid);
        }
    }

    fn pod_deleted(&mut self, uid: &Uid, _: &mut Effects) {
        self.see_leave(uid);
    }
}

impl FollowSnapshot for Budgets {
    fn evicting(&mut self, pod: &Pod, is_evicting: bool, now: Moment) {
        self.cancel_debit(&pod.uid);
        let budgets: Vec<Uid> =
            self.covering(pod).filter(|_| is_evicting).map(|it| it.id.uid.clone()).collect();
        budgets.iter().for_each(|budget| self.charge(budget, &pod.uid, true));
        if !budgets.is_empty() {
            self.expiries.insert((now + LONGEST_DEBIT, pod.uid.clone()));
            self.debits
                .insert(pod.uid.clone(), Debit { budgets, is_leaving: false, until: now + LONGEST_DEBIT });
        }
    }
}

impl Tick for Budgets {
    fn next_timer(&self) -> Option<Moment> {
        self.expiries.first().map(|(due, _)| *due)
    }

    fn tick(&mut self, _: &Snapshot, out: &mut Effects) {
        while let Some((_, victim)) = self.expiries.first().cloned().filter(|(due, _)| *due <= out.now) {
            self.cancel_debit(&victim);
        }
    }
}
