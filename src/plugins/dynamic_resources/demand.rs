//! What a pod needs of the plugin, and the checks that hold whatever the node.

use std::rc::Rc;
use std::time::Duration;

use super::allocator::Wanted;
use super::cache::Devices;
use super::claim::{Allocation, Claim, MOST_CONSUMERS, NotMadeYet, claim_of};
use super::extended::{ExtendedClaim, served};
use super::wire::{CLAIMS, CLASSES, SLICES, TAINT_RULES};
use crate::{Changes, NodeSet, Pod, PodResourceClaim, Reason, Rejection, Snapshot, Symbol};

/// A backstop: the watch wakes the pod sooner.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Demand {
    /// The claims that have devices, stored or promised.
    pub allocated: Vec<(Rc<Claim>, Rc<Allocation>)>,
    pub wanted: Vec<Wanted>,
    /// The extended resources that a class could meet.
    pub resources: Vec<Symbol>,
}

fn refuse(text: String) -> Rejection {
    Rejection::Unschedulable(Reason::new(text, Changes::CUSTOM))
}

impl Devices {
    pub(super) fn concerns(&self, pod: &Pod) -> bool {
        !pod.spec.resource_claims.is_empty() || served(pod, &self.inventory.classes).next().is_some()
    }

    /// Each claim once, with the first entry that names it. The error says what the pod has to wait for.
    pub(super) fn usable_claims<'a>(
        &'a self,
        pod: &'a Pod,
    ) -> Result<Vec<(&'a Rc<Claim>, &'a PodResourceClaim)>, String> {
        let mut all: Vec<(&Rc<Claim>, _)> = Vec::new();
        for entry in &pod.spec.resource_claims {
            let key = claim_of(pod, entry).map_err(|NotMadeYet| {
                let template = entry.resource_claim_template_name.clone().unwrap_or_default();
                format!(
                    "waiting for a ResourceClaim to be made from the template {}/{template}",
                    pod.namespace
                )
            });
            let Some(key) = key? else { continue };
            let claim =
                self.claims.named(&key).ok_or_else(|| format!("could not find ResourceClaim \"{key}\""))?;
            if claim.terminating {
                return Err(format!("resourceclaim {:?} is being deleted", key.name));
            }
            if entry.resource_claim_name.is_none() && claim.controller.as_ref() != Some(&pod.uid) {
                return Err(format!("ResourceClaim {key} was not created for pod {pod} (pod is not owner)"));
            }
            if all.iter().all(|(known, _)| !Rc::ptr_eq(known, claim)) {
                all.push((claim, entry));
            }
        }
        Ok(all)
    }

    pub(super) fn demand(&self, pod: &Pod) -> Result<Demand, Rejection> {
        self.listings.require(&[&CLAIMS, &SLICES, &CLASSES])?;
        // Most clusters serve no taint rules, so only a list that is under way is waited for.
        let mut rules = TAINT_RULES.iter().filter_map(|kind| self.listings.require(&[kind]).err());
        rules.find(|it| matches!(it, Rejection::NotYet(..))).map_or(Ok(()), Err)?;

        let mut demand = Demand::default();
        for (claim, entry) in self.usable_claims(pod).map_err(refuse)? {
            self.check_room_in(claim, pod)?;
            match self.claims.allocation(&claim.id.uid) {
                Some(allocation) => demand.allocated.push((Rc::clone(claim), Rc::clone(allocation))),
                None => demand.wanted.push(self.wanted(claim, entry)?),
            }
        }
        for (request, class) in served(pod, &self.inventory.classes) {
            self.check_class(&class.id.name, &request.resource)?;
            demand
                .resources
                .extend((!demand.resources.contains(&request.resource)).then(|| request.resource.clone()));
        }
        if !demand.resources.is_empty()
            && let Some(earlier) = self
                .claims
                .claims_of(pod)
                .iter()
                .find(|it| self.is_left_over(it) && self.claims.allocation(&it.id.uid).is_some())
        {
            return Err(refuse(format!(
                "resource claim {} of an earlier attempt is being deleted",
                earlier.key()
            )));
        }
        Ok(demand)
    }

    fn check_room_in(&self, claim: &Claim, pod: &Pod) -> Result<(), Rejection> {
        if self.writes.is_pending(&claim.id.uid)
            && claim.allocation.is_some()
            && self.releases.get(&claim.id.uid).is_some_and(|it| it.deallocates)
        {
            let reason =
                Reason::new(format!("resource claim {} is being deallocated", claim.key()), Changes::CUSTOM);
            return Err(Rejection::NotYet(reason, PATIENCE));
        }
        let on_their_way = self
            .claims
            .pods_of(claim)
            .filter(|it| **it != pod.uid && self.claims.is_placed(it) && !claim.is_reserved_for(it));
        if !claim.is_reserved_for(&pod.uid)
            && claim.reserved_for.len() + on_their_way.count() >= MOST_CONSUMERS
        {
            return Err(refuse(format!(
                "resource claim {} is reserved for {MOST_CONSUMERS} pods, which is the limit",
                claim.key()
            )));
        }
        Ok(())
    }

    fn wanted(&self, claim: &Claim, entry: &PodResourceClaim) -> Result<Wanted, Rejection> {
        let requests = claim
            .requests
            .clone()
            .map_err(|why| Rejection::Error(format!("claim {}: {why}", claim.key())))?;
        requests
            .all
            .iter()
            .flat_map(|request| &request.subrequests)
            .try_for_each(|it| self.check_class(&it.class, &it.name))?;
        let made_from =
            entry.resource_claim_template_name.clone().map(|template| (entry.name.clone(), template));
        Ok(Wanted {
            uid: claim.id.uid.clone(),
            key: claim.key(),
            made_from,
            requests,
            config: claim.config.clone(),
        })
    }

    fn check_class(&self, name: &Symbol, request: &Symbol) -> Result<(), Rejection> {
        let class = self.inventory.classes.by_name.get(name);
        let class =
            class.ok_or_else(|| refuse(format!("request {request}: device class {name} does not exist")))?;
        class.unsupported.as_ref().map_or(Ok(()), |field| {
            Err(Rejection::Error(format!("class {name}: berth does not support the field {field}")))
        })
    }
}

/// Nodes on which the pod needs the same claims allocated.
pub(super) struct Group {
    pub nodes: NodeSet,
    /// With the claim for extended resources last, if there is one.
    pub wanted: Vec<Wanted>,
    pub extended: Option<ExtendedClaim>,
}

impl Demand {
    /// They differ in which of the extended resources they list themselves.
    pub(super) fn groups(
        &self,
        among: &NodeSet,
        pod: &Pod,
        devices: &Devices,
        snapshot: &Snapshot,
    ) -> Vec<Group> {
        let mut parts = vec![(among.clone(), Vec::new())];
        for resource in &self.resources {
            let listing = snapshot.offering(resource);
            let split = |(nodes, unlisted): (NodeSet, Vec<_>)| {
                [
                    (nodes.clone().without(&listing), [&unlisted[..], &[resource]].concat()),
                    (nodes.and(&listing), unlisted),
                ]
            };
            parts = parts.into_iter().flat_map(split).filter(|(nodes, _)| !nodes.is_empty()).collect();
        }
        let group = |(nodes, unlisted): (NodeSet, Vec<&Symbol>)| {
            let extended = ExtendedClaim::new(pod, &devices.inventory.classes, &unlisted);
            let wanted =
                self.wanted.iter().cloned().chain(extended.as_ref().map(|it| it.wanted(pod))).collect();
            Group { nodes, wanted, extended }
        };
        parts.into_iter().map(group).filter(|group| !group.wanted.is_empty()).collect()
    }
}
