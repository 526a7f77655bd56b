//! Which existing volume each unbound claim would get, on every node at once.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Claim, PersistentVolume, Storage};
use crate::cache::{NodeSet, Snapshot};
use crate::model::{NodeId, Uid};

struct Match {
    claim: Uid,
    nodes: NodeSet,
    volumes: HashMap<NodeId, Arc<PersistentVolume>>,
}

/// It holds only the claims that are matched somewhere.
#[derive(Default)]
pub(in crate::plugins) struct Matches(Vec<Match>);

impl Matches {
    fn of(&self, claim: &Claim) -> Option<&Match> {
        self.0.iter().find(|found| found.claim == claim.id.uid)
    }

    pub(in crate::plugins) fn nodes(&self, claim: &Claim) -> NodeSet {
        self.of(claim).map(|found| found.nodes.clone()).unwrap_or_default()
    }

    pub(in crate::plugins) fn volume(&self, claim: &Claim, node: NodeId) -> Option<&PersistentVolume> {
        self.of(claim)?.volumes.get(&node).map(|volume| &**volume)
    }

    fn gives_away(&self, volume: &Arc<PersistentVolume>, node: NodeId) -> bool {
        self.0.iter().any(|found| found.volumes.get(&node).is_some_and(|given| Arc::ptr_eq(given, volume)))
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
    pub(in crate::plugins) fn match_volumes<'a>(
        &self,
        claims: impl IntoIterator<Item = &'a Arc<Claim>>,
        among: &NodeSet,
        snapshot: &Snapshot,
    ) -> Matches {
        let mut matches = Matches::default();
        for claim in claims.into_iter().filter(|claim| self.selected_node(claim).is_none()) {
            let (mut unmatched, mut volumes) = (among.clone(), HashMap::default());
            for volume in self.candidates(claim) {
                for node in snapshot.matching_any(unmatched.clone(), volume.affinity.as_deref()).iter() {
                    if !matches.gives_away(&volume, node) {
                        unmatched.remove(node);
                        volumes.insert(node, Arc::clone(&volume));
                    }
                }
                if unmatched.is_empty() {
                    break;
                }
            }
            if !volumes.is_empty() {
                let nodes = among.clone().without(&unmatched);
                matches.0.push(Match { claim: claim.id.uid.clone(), nodes, volumes });
            }
        }
        matches
    }

    /// Best first. A volume that is meant for the claim is the only one.
    fn candidates<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = Arc<PersistentVolume>> {
        let set_aside = self.volumes_for(&claim.id).find(|volume| could_hold(volume, claim)).cloned();
        let meant = self.promised_volume(claim).cloned().or(set_aside);
        let free = meant.is_none().then(|| self.free.under(&claim.terms.class)).into_iter().flatten();
        let free = free.filter_map(|(_, name)| self.volumes.get(name));
        meant
            .into_iter()
            .chain(free.filter(|volume| suits(volume, claim) && !self.is_promised(volume)).cloned())
    }
}
