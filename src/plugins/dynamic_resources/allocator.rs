//! Asking whether, and how, some claims could be allocated on a node.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

use super::allocation;
use super::class::Classes;
use super::offers::{Choices, Fault, Matcher, Offers};
use super::pools::Pools;
use super::request::{MOST_IN_A_CLAIM, Requests};
use super::search::{Need, Pick, Search, Stop};
use super::selectors::{Budget, OutOfSteps, Selectors};
use super::shortage::Shortage;
use super::slice::TaintRule;
use crate::storage::ClaimKey;
use crate::{Moment, NodeId, Snapshot, Symbol, Uid};

/// The search is recursive, so this bounds the stack.
const MOST_DEVICES_FOR_A_POD: usize = 1024;

pub(super) const SHORT: &str = "cannot allocate all claims";
pub(super) const TIMED_OUT: &str = "timed out trying to allocate devices";

/// A claim that has no devices yet.
#[derive(Clone)]
pub(super) struct Wanted {
    /// The pod's own, for the claim that its extended resources are going to get.
    pub uid: Uid,
    pub key: ClaimKey,
    /// The entry in the pod's `resourceClaims` and its template, if the claim was made from one.
    pub made_from: Option<(Symbol, Symbol)>,
    pub requests: Rc<Requests>,
    pub config: Vec<Value>,
}

pub(super) enum Refusal {
    Short(Shortage),
    /// The search on this node took too long.
    TimedOut,
    /// The whole decision has.
    OutOfSteps,
    Failed(String),
}

impl Refusal {
    pub(super) fn into_words(self) -> String {
        match self {
            Self::Short(_) => SHORT.to_owned(),
            Self::TimedOut | Self::OutOfSteps => TIMED_OUT.to_owned(),
            Self::Failed(message) => message,
        }
    }
}

impl From<OutOfSteps> for Refusal {
    fn from(_: OutOfSteps) -> Self {
        Self::OutOfSteps
    }
}

/// All that there is to allocate from.
#[derive(Default)]
pub(super) struct Inventory {
    pub pools: Pools,
    pub classes: Classes,
    /// By API version and UID.
    pub taint_rules: BTreeMap<(&'static str, Uid), TaintRule>,
    pub selectors: Selectors,
}

pub(super) struct Allocator<'a> {
    pub inventory: &'a Inventory,
    pub snapshot: &'a Snapshot,
    pub claims: &'a [Wanted],
    pub budget: &'a Budget,
    pub steps_for_a_node: usize,
}

impl Allocator<'_> {
    /// Without `counts_uses`, as if no claim had any device.
    pub(super) fn check(&self, node: NodeId, counts_uses: bool) -> Result<(), Refusal> {
        self.search(node, counts_uses, |_, _| ())
    }

    /// Each claim's `status.allocation`.
    pub(super) fn allocate(&self, id: NodeId, now: Moment) -> Result<Vec<Value>, Refusal> {
        let node = self.snapshot.node(id).ok_or(Refusal::OutOfSteps)?;
        self.search(id, true, |mut picks, offers| {
            let describe = |(position, claim): (usize, &Wanted)| {
                let own;
                (own, picks) = picks.split_at(picks.partition_point(|pick| pick.need.claim == position));
                allocation::describe(own, offers, node, (&claim.uid, &claim.config), now)
            };
            self.claims.iter().enumerate().map(describe).collect()
        })
    }

    fn search<T>(
        &self,
        id: NodeId,
        counts_uses: bool,
        finish: impl FnOnce(&[Pick], &Offers) -> T,
    ) -> Result<T, Refusal> {
        let node = self.snapshot.node(id).ok_or(Refusal::OutOfSteps)?;
        let mut offers = Offers::of(self.inventory.pools.on((id, node), self.snapshot), node, counts_uses);
        let (needs, steps) = (self.needs(&offers)?, Budget::of(self.steps_for_a_node));
        let mut search = Search::new(&needs, &mut offers, &steps);
        let outcome = search.meet(0);
        // A node that has been begun is finished, so that every attempt gets somewhere.
        let _ = self.budget.spend(steps.spent.get());
        let Search { picks, reached, .. } = search;
        match outcome {
            Ok(true) => Ok(finish(&picks, &offers)),
            Ok(false) => {
                Err(Shortage::find(&needs, reached, &offers).map_or(Refusal::TimedOut, Refusal::Short))
            }
            Err(Stop::OutOfSteps) => Err(Refusal::TimedOut),
            Err(Stop::Failed(pick)) => Err(Refusal::Failed(self.failure(pick, &offers))),
        }
    }

    fn needs<'a>(&'a self, offers: &Offers<'a>) -> Result<Vec<Need<'a>>, Refusal> {
        let Inventory { classes, taint_rules, selectors, .. } = self.inventory;
        let matcher = Matcher { selectors, taint_rules: taint_rules.values().collect(), budget: self.budget };
        let (mut needs, mut most) = (Vec::new(), 0);
        for (claim, Wanted { key, requests, .. }) in self.claims.iter().enumerate() {
            let mut least = 0usize;
            for request in &requests.all {
                let mut need =
                    Need { claim, constraints: &requests.constraints, request, choices: Vec::new() };
                for subrequest in &request.subrequests {
                    let class = classes.by_name.get(&subrequest.class);
                    let class = class.ok_or_else(|| {
                        Refusal::Failed(format!("device class {} does not exist", subrequest.class))
                    })?;
                    need.choices.push(matcher.choices(offers, requests, subrequest, class)?);
                }
                need.choices.iter().try_for_each(|choices| self.check_all(&need, choices, offers))?;
                let counts = || need.choices.iter().map(Choices::count);
                least = least.saturating_add(counts().min().unwrap_or(0));
                most += counts().max().unwrap_or(0).min(MOST_IN_A_CLAIM);
                needs.push(need);
            }
            if least > MOST_IN_A_CLAIM {
                return Err(Refusal::Failed(format!(
                    "claim {key}: number of requested devices {least} exceeds the claim limit of {MOST_IN_A_CLAIM}"
                )));
            }
        }
        if most > MOST_DEVICES_FOR_A_POD {
            return Err(Refusal::Failed(format!(
                "berth allocates at most {MOST_DEVICES_FOR_A_POD} devices for one pod"
            )));
        }
        Ok(needs)
    }

    /// `All` cannot be met unless it is known what all the devices are.
    fn check_all(&self, need: &Need, choices: &Choices, offers: &Offers) -> Result<(), Refusal> {
        for (pool, slice, _) in offers.slices.iter().filter(|_| choices.subrequest.count.is_none()) {
            let state = match pool.layout() {
                layout if !layout.is_complete => "being updated",
                layout if layout.duplicate.is_some() => "invalid",
                _ => {
                    let mut own = choices
                        .candidates
                        .iter()
                        .filter(|it| std::ptr::eq(offers.all[it.offer].slice, *slice));
                    let Some(candidate) = own.find(|it| matches!(it.fault, Some(Fault::Selector(_)))) else {
                        continue;
                    };
                    return Err(Refusal::Failed(self.failure(Pick { need, choices, candidate }, offers)));
                }
            };
            let (subject, (driver, pool)) = (self.subject(need, choices), &slice.pool);
            return Err(Refusal::Failed(format!(
                "{subject}: asks for all devices, but resource pool {driver}/{pool} is currently {state}"
            )));
        }
        Ok(())
    }

    fn subject(&self, need: &Need, choices: &Choices) -> String {
        let request = choices.subrequest.name.rsplit('/').next().unwrap_or_default();
        format!("claim {}, request {request}", self.claims[need.claim].key)
    }

    fn failure(&self, Pick { need, choices, candidate }: Pick, offers: &Offers) -> String {
        let (offer, class) = (&offers.all[candidate.offer], choices.class);
        let (driver, pool) = &offer.slice.pool;
        match candidate.fault {
            Some(Fault::Selector(position)) => {
                let verdict = choices
                    .selectors()
                    .nth(position)
                    .map(|text| self.inventory.selectors.evaluate(text, offer.device).0);
                let why = verdict.and_then(Result::err).unwrap_or_default();
                match position.checked_sub(class.selectors.len()) {
                    Some(own) => format!("claim {}: selector #{own}: {why}", self.claims[need.claim].key),
                    None => format!("class {}: selector #{position}: {why}", class.id.name),
                }
            }
            Some(Fault::InvalidPool) => {
                format!(
                    "pool {pool} is invalid: duplicate device name {}",
                    offer.pool.layout().duplicate.clone().unwrap_or_default()
                )
            }
            _ => format!(
                "{}: cannot add device {driver}/{pool}/{} because a claim constraint would not be satisfied",
                self.subject(need, choices),
                offer.device.name
            ),
        }
    }
}
