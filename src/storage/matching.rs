//! Which existing volume each unbound claim would get, on every node at once.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::free::{FreeVolumes, order};
use super::{Claim, PersistentVolume, Storage};
use crate::cache::{NodeGroup, NodeSet, Snapshot};
use crate::model::{NodeId, Uid};

#[derive(Default)]
struct Match {
    nodes: NodeSet,
    volumes: Vec<Arc<PersistentVolume>>,
    /// For each of `nodes`, by its id, a position in `volumes`.
    volume_on: Vec<u32>,
}

impl Match {
    fn add(&mut self, volume: &Arc<PersistentVolume>, nodes: &NodeGroup, among: &NodeSet) {
        self.volume_on.resize(among.width(), 0);
        nodes.for_each_in(among, |node| {
            self.nodes.insert(node);
            self.volume_on[node.index()] = self.volumes.len() as u32;
        });
        self.volumes.push(Arc::clone(volume));
    }
}

/// By claim. It holds only those that are matched somewhere.
#[derive(Default)]
pub struct Matches(HashMap<Uid, Match>);

impl Matches {
    pub(crate) fn nodes(&self, claim: &Claim) -> NodeSet {
        self.0.get(&claim.id.uid).map(|found| found.nodes.clone()).unwrap_or_default()
    }

    /// The existing volume that the claim would get on a node.
    pub fn volume(&self, claim: &Claim, node: NodeId) -> Option<&PersistentVolume> {
        let found = self.0.get(&claim.id.uid).filter(|found| found.nodes.contains(node))?;
        Some(&found.volumes[found.volume_on[node.index()] as usize])
    }
}

/// What holds even for a volume that was set aside for the claim.
fn could_hold(volume: &PersistentVolume, claim: &Claim) -> bool {
    let (offered, wanted) = (&volume.terms, &claim.terms);
    volume.capacity >= claim.request
        && !volume.terminating
        && (&offered.class, offered.is_block, &offered.attributes_class)
            == (&wanted.class, wanted.is_block, &wanted.attributes_class)
}

fn suits(volume: &PersistentVolume, claim: &Claim) -> bool {
    could_hold(volume, claim)
        && claim.selector.matches(&volume.labels)
        && claim.terms.access_modes.iter().all(|mode| volume.terms.access_modes.contains(mode))
}

impl Storage {
    /// Each claim in turn takes the smallest volume that suits it and that no earlier one took there.
    pub(crate) fn match_volumes(
        &self,
        claims: &[Arc<Claim>],
        among: &NodeSet,
        snapshot: &Snapshot,
    ) -> Matches {
        let (mut matches, mut by_class) = (Vec::new(), HashMap::<_, Vec<_>>::default());
        for claim in claims.iter().filter(|claim| self.selected_node(claim).is_none()) {
            // A volume that is meant for the claim is its only choice, and no other claim's.
            let set_aside = || self.volumes_for(&claim.id).find(|volume| could_hold(volume, claim));
            let mut found = Match::default();
            if let Some(volume) = self.promised_volume(claim).or_else(set_aside) {
                let reach = snapshot.matching_any(among.clone(), volume.affinity.as_deref());
                found.add(volume, &NodeGroup::Many(reach), among);
                matches.push((&**claim, found));
            } else {
                by_class.entry(&claim.terms.class).or_default().push((&**claim, found));
            }
        }
        for (class, mut claims) in by_class {
            self.free.get(class).into_iter().for_each(|free| share_out(free, &mut claims, among, snapshot));
            matches.append(&mut claims);
        }
        let matched = matches.into_iter().filter(|(_, found)| !found.nodes.is_empty());
        Matches(matched.map(|(claim, found)| (claim.id.uid.clone(), found)).collect())
    }
}

fn share_out(free: &FreeVolumes, claims: &mut [(&Claim, Match)], among: &NodeSet, snapshot: &Snapshot) {
    let mut taken = HashSet::default();
    for area in free.areas(snapshot).iter().filter(|area| area.nodes.meets(among)) {
        taken.clear();
        let has_several_claims = claims.len() > 1;
        for (claim, found) in &mut *claims {
            let first_to_suit = |key: &usize| {
                let list = &free.alike[*key];
                let is_too_small = |volume: &Arc<PersistentVolume>| volume.capacity < claim.request;
                let start = if list.first().is_some_and(is_too_small) {
                    list.partition_point(is_too_small)
                } else {
                    0
                };
                let mut large_enough = list[start..].iter();
                large_enough.find(|it| !taken.contains(&Arc::as_ptr(it)) && suits(it, claim))
            };
            if let Some(volume) = area.reaches.iter().filter_map(first_to_suit).min_by_key(|it| order(it)) {
                found.add(volume, &area.nodes, among);
                taken.extend(has_several_claims.then_some(Arc::as_ptr(volume)));
            }
        }
    }
}
