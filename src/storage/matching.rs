//! Which existing volume each unbound claim would get, on every node at once.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Claim, PersistentVolume, Storage};
use crate::cache::{NodeSet, Snapshot};
use crate::model::{NodeId, Symbol, Uid};

#[derive(Default)]
struct Match {
    nodes: NodeSet,
    volumes: Vec<Arc<PersistentVolume>>,
    /// For each of `nodes`, by its id, a position in `volumes`.
    volume_on: Vec<u32>,
}

impl Match {
    fn add(&mut self, volume: &Arc<PersistentVolume>, nodes: &NodeSet) {
        self.nodes.add_all(nodes);
        self.volume_on.resize(self.nodes.width(), 0);
        nodes.iter().for_each(|node| self.volume_on[node.index()] = self.volumes.len() as u32);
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

/// One class's free volumes, smallest first, each with the nodes where no claim of the pod has taken it.
/// They are read only as far as some claim needs, and each one's affinity is evaluated once.
struct FreeVolumes<'a, I> {
    read: Vec<(&'a Arc<PersistentVolume>, NodeSet)>,
    unread: I,
}

impl<'a, I: Iterator<Item = (&'a Arc<PersistentVolume>, NodeSet)>> FreeVolumes<'a, I> {
    fn take_for(&mut self, claim: &Claim, mut unmatched: NodeSet) -> Match {
        let (mut found, mut position) = (Match::default(), 0);
        while !unmatched.is_empty() {
            if position == self.read.len() {
                let Some(next) = self.unread.next() else { break };
                self.read.push(next);
            }
            let (volume, left) = &mut self.read[position];
            if suits(volume, claim) && left.meets(&unmatched) {
                let taken = left.clone().and(&unmatched);
                found.add(volume, &taken);
                (*left, unmatched) = (std::mem::take(left).without(&taken), unmatched.without(&taken));
            }
            position += 1;
        }
        self.read.retain(|(_, left)| !left.is_empty());
        found
    }
}

impl Storage {
    /// Each claim in turn takes the smallest volume that suits it and that no earlier one took there.
    pub(crate) fn match_volumes<'a>(
        &self,
        claims: impl IntoIterator<Item = &'a Arc<Claim>>,
        among: &NodeSet,
        snapshot: &Snapshot,
    ) -> Matches {
        let reach =
            |volume: &PersistentVolume| snapshot.matching_any(among.clone(), volume.affinity.as_deref());
        let (mut matches, mut by_class) = (Matches::default(), HashMap::<Symbol, _>::default());
        for claim in claims.into_iter().filter(|claim| self.selected_node(claim).is_none()) {
            // A volume that is meant for the claim is its only choice, and no other claim's.
            let set_aside = || self.volumes_for(&claim.id).find(|volume| could_hold(volume, claim));
            let mut found = Match::default();
            if let Some(volume) = self.promised_volume(claim).or_else(set_aside) {
                found.add(volume, &reach(volume));
            } else {
                let free = by_class.entry(claim.terms.class.clone()).or_insert_with(|| {
                    let free =
                        self.free.under(&claim.terms.class).filter_map(|(_, name)| self.volumes.get(name));
                    let unread = free.filter(|it| !self.is_promised(it)).map(|it| (it, reach(it)));
                    FreeVolumes { read: Vec::new(), unread: unread.filter(|(_, nodes)| !nodes.is_empty()) }
                });
                found = free.take_for(claim, among.clone());
            }
            matches.0.extend((!found.nodes.is_empty()).then(|| (claim.id.uid.clone(), found)));
        }
        matches
    }
}
