//! Which existing volume each unbound claim would get, on every node at once.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::free::{Free, FreeVolumes};
use super::{Claim, PersistentVolume, Storage, Terms};
use crate::cache::{NodeGroup, NodeSet, Snapshot};
use crate::model::{NodeId, Uid};

#[derive(Default)]
struct Match {
    nodes: NodeSet,
    /// The volume on one of those nodes.
    first: Option<Arc<PersistentVolume>>,
}

impl Match {
    fn add(&mut self, volume: &Arc<PersistentVolume>, nodes: &NodeGroup) {
        nodes.add_to(&mut self.nodes);
        self.first.get_or_insert_with(|| Arc::clone(volume));
    }
}

/// By claim. It holds only those that are matched somewhere.
#[derive(Default)]
pub struct Matches(HashMap<Uid, Match>);

impl Matches {
    pub(crate) fn nodes(&self, claim: &Claim) -> NodeSet {
        self.0.get(&claim.id.uid).map(|found| found.nodes.clone()).unwrap_or_default()
    }

    /// Whether the claim would get an existing volume on a node.
    pub fn has_volume(&self, claim: &Claim, node: NodeId) -> bool {
        self.0.get(&claim.id.uid).is_some_and(|found| found.nodes.contains(node))
    }

    /// For the matches on a single node.
    pub(crate) fn volume(&self, claim: &Claim) -> Option<&PersistentVolume> {
        self.0.get(&claim.id.uid)?.first.as_deref()
    }
}

/// What holds even for a volume that was set aside for the claim.
fn could_hold(capacity: i64, offered: &Terms, Claim { request, terms: wanted, .. }: &Claim) -> bool {
    capacity >= *request
        && (&offered.class, offered.is_block, &offered.attributes_class)
            == (&wanted.class, wanted.is_block, &wanted.attributes_class)
}

fn suits(Free { capacity, terms, volume }: &Free, claim: &Claim) -> bool {
    could_hold(*capacity, terms, claim)
        && (claim.selector.is_empty() || claim.selector.matches(&volume.labels))
        && claim.terms.access_modes.iter().all(|mode| terms.access_modes.contains(mode))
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
            let set_aside = || {
                self.volumes_for(&claim.id)
                    .find(|it| !it.terminating && could_hold(it.capacity, &it.terms, claim))
            };
            let mut found = Match::default();
            if let Some(volume) = self.promised_volume(claim).or_else(set_aside) {
                let reach = snapshot.matching_any(among.clone(), volume.affinity.as_deref());
                found.add(volume, &NodeGroup::Many(reach));
                matches.push((&**claim, found));
            } else {
                by_class.entry(&claim.terms.class).or_default().push((&**claim, found));
            }
        }
        for (class, mut claims) in by_class {
            self.free.get(class).into_iter().for_each(|free| share_out(free, &mut claims, among, snapshot));
            matches.append(&mut claims);
        }
        matches.iter_mut().for_each(|(_, found)| found.nodes = std::mem::take(&mut found.nodes).and(among));
        let matched = matches.into_iter().filter(|(_, found)| !found.nodes.is_empty());
        Matches(matched.map(|(claim, found)| (claim.id.uid.clone(), found)).collect())
    }
}

fn share_out(free: &FreeVolumes, claims: &mut [(&Claim, Match)], among: &NodeSet, snapshot: &Snapshot) {
    let (mut taken, has_several_claims) = (HashSet::default(), claims.len() > 1);
    for area in free.areas(snapshot).iter().filter(|area| area.nodes.meets(among)) {
        taken.clear();
        for (claim, found) in &mut *claims {
            let first_to_suit = |key: &usize| {
                let (list, is_too_small) = (&free.alike[*key], |it: &Free| it.capacity < claim.request);
                let start = if list.first().is_some_and(is_too_small) {
                    list.partition_point(is_too_small)
                } else {
                    0
                };
                list[start..].iter().find(|it| !taken.contains(&Arc::as_ptr(&it.volume)) && suits(it, claim))
            };
            if let Some(Free { volume, .. }) =
                area.reaches.iter().filter_map(first_to_suit).min_by_key(|it| it.order())
            {
                found.add(volume, &area.nodes);
                if has_several_claims {
                    taken.insert(Arc::as_ptr(volume));
                }
            }
        }
    }
}
