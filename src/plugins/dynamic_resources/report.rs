//! Counting devices by class: for scores and holds, the page and the metrics.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::cache::Devices;
use super::claim::{claim_of, claims_named_by};
use super::claims::may_have_devices;
use super::extended::served;
use super::selectors::{Budget, positions};
use super::verdicts::STEPS_TO_COUNT;
use crate::{Amounts, Family, Pod, Pool, Report, Samples, Snapshot, Supply, Symbol};

static DEVICES: Family =
    Family::new("berth_devices", &["device_class", "driver"], "Devices that a class selects.");
static IN_USE: Family = Family::new(
    "berth_devices_in_use",
    &["device_class", "driver"],
    "Those of them that some claim has, whole or in part.",
);
static CLAIMS: Family = Family::new(
    "berth_resource_claims",
    &["state"],
    "ResourceClaims that are pending, being allocated or allocated.",
);

impl Supply for Devices {
    fn serves(&self, resource: &Symbol) -> bool {
        self.inventory.classes.serving(resource).is_some()
    }

    fn resources(&self) -> Vec<Symbol> {
        self.inventory.classes.by_name.values().map(|class| class.resource.clone()).collect()
    }

    /// A request counts as its first choice, and `All` as one device.
    fn requests(&self, pod: &Pod) -> Vec<(Symbol, i64)> {
        if !may_have_devices(pod) {
            return Vec::new();
        }
        let (classes, mut all) = (&self.inventory.classes, BTreeMap::<&Symbol, i64>::new());
        let claims = claims_named_by(pod)
            .filter_map(|key| self.claims.named(&key))
            .filter(|it| self.claims.allocation(&it.id.uid).is_none());
        let firsts = claims
            .flat_map(|claim| &claim.requests)
            .flat_map(|it| &it.all)
            .filter_map(|request| request.subrequests.first());
        let of_claims = firsts.filter(|it| !it.has_admin_access).filter_map(|it| {
            Some((
                classes.by_name.get(&it.class)?,
                it.count.map_or(1, |count| count.try_into().unwrap_or(i64::MAX)),
            ))
        });
        for (class, count) in
            of_claims.chain(served(pod, classes).map(|(request, class)| (class, request.amount)))
        {
            let sum = all.entry(&class.resource).or_default();
            *sum = sum.saturating_add(count);
        }
        all.into_iter().map(|(resource, count)| (resource.clone(), count)).collect()
    }

    fn claimed_by(&self, pod: &Pod) -> Option<Vec<(Symbol, i64)>> {
        let mut all = Vec::new();
        for entry in &pod.spec.resource_claims {
            let Some(key) = claim_of(pod, entry).ok()? else { continue };
            let claim = self.claims.named(&key)?;
            let allocation = self.claims.allocation(&claim.id.uid);
            for request in claim.requests.iter().flat_map(|it| &it.all) {
                let choices =
                    request.subrequests.iter().take(if allocation.is_some() { usize::MAX } else { 1 });
                all.extend(choices.filter(|it| !it.has_admin_access).filter_map(|choice| {
                    let given = allocation
                        .map(|it| it.results.iter().filter(|result| result.request == choice.name).count());
                    let count = given.or(choice.count).unwrap_or(1).try_into().unwrap_or(i64::MAX);
                    Some((self.inventory.classes.by_name.get(&choice.class)?.resource.clone(), count))
                }));
            }
        }
        Some(all)
    }

    fn extended_name(&self, resource: &Symbol) -> Option<Symbol> {
        self.inventory.classes.serving(resource)?.extended_resource.clone()
    }

    fn amounts(&self, resource: &Symbol, snapshot: &Snapshot) -> Option<Rc<Amounts>> {
        let class = self.inventory.classes.serving(resource).filter(|class| class.resource == *resource)?;
        Some(self.kept.borrow_mut().amounts(class, &self.inventory, snapshot))
    }
}

impl Report for Devices {
    fn pools(&self) -> Vec<Pool> {
        let (inventory, budget, mut counts) =
            (&self.inventory, Budget::of(STEPS_TO_COUNT), BTreeMap::<_, (i64, i64)>::new());
        for (pool, slice) in inventory.pools.all() {
            for (name, class) in &inventory.classes.by_name {
                let selected = budget
                    .spend(1)
                    .and_then(|()| inventory.selectors.select(&class.selectors, slice, &budget));
                let Some(selected) = selected.ok().filter(|selected| *selected != 0) else { continue };
                let (used, total) = counts.entry((name, &slice.pool.0)).or_default();
                *used += positions(selected)
                    .filter(|at| !pool.uses(&slice.devices[*at].name).is_empty())
                    .count() as i64;
                *total += i64::from(selected.count_ones());
            }
        }
        let pool = |((class, driver), (used, total)): ((&Symbol, &Symbol), _)| Pool {
            kind: "Device class",
            place: driver.clone(),
            name: class.clone(),
            unit: "devices",
            used,
            total,
        };
        counts.into_iter().map(pool).collect()
    }

    fn sample(&self, samples: &mut Samples) {
        for Pool { place, name, used, total, .. } in self.pools() {
            samples.add(&DEVICES, &[&name, &place], total);
            samples.add(&IN_USE, &[&name, &place], used);
        }
        let (all, allocated) =
            (self.claims.all().len(), self.claims.all().filter(|claim| claim.allocation.is_some()).count());
        let promised = self.claims.promises.keys().filter(|claim| self.claims.get(claim).is_some()).count();
        for (state, count) in
            [("pending", all - allocated - promised), ("allocating", promised), ("allocated", allocated)]
        {
            samples.add(&CLAIMS, &[&Symbol::new(state)], count as i64);
        }
    }
}
