//! The affinity terms that placed pods carry, and on which nodes.

use std::borrow::Cow;

use foldhash::HashMap;

use super::NodeCounts;
use super::selector_index::SelectorIndex;
use crate::model::{AffinityTerm, Labels, NodeId, Pod, Shared, Symbol};

/// Terms that are alike but for the values of one label that they exempt, as `job NotIn (its own)` makes them.
/// Each of those matches nearly every pod, so they are counted together and the exempt ones subtracted.
type Family = (Shared<AffinityTerm>, Option<Symbol>);

#[derive(Debug, Default)]
pub(super) struct Carriers {
    pub all: NodeCounts,
    by_exempt_value: HashMap<Symbol, NodeCounts>,
}

#[derive(Debug, Default)]
pub(super) struct Terms {
    pub families: HashMap<Family, Carriers>,
    pub index: SelectorIndex<Family>,
}

impl Terms {
    /// Counts a carrier in, or with a `sign` of -1 out.
    pub(super) fn count(&mut self, term: &Shared<AffinityTerm>, node: NodeId, sign: i64) {
        let (family, exempt) = match term.pods.exemption() {
            Some((wider, key, values)) => {
                let wider =
                    AffinityTerm { role: term.role, pods: wider, topology_key: term.topology_key.clone() };
                ((wider.share(), Some(key.clone())), values)
            }
            None => ((term.clone(), None), &[][..]),
        };
        let query = &family.0.pods;
        let carriers = self.families.entry(family.clone()).or_insert_with(|| {
            self.index.insert(query.namespaces(), &query.selector, family.clone());
            Carriers::default()
        });
        carriers.all.add(node, sign);
        for value in exempt {
            let exempting = carriers.by_exempt_value.entry(value.clone()).or_default();
            exempting.add(node, sign);
            if exempting.is_empty() {
                carriers.by_exempt_value.remove(value);
            }
        }
        if carriers.all.is_empty() {
            self.families.remove(&family);
            self.index.remove(query.namespaces(), &query.selector, |other| *other == family);
        }
    }

    pub(super) fn about<'a>(
        &'a self,
        pod: &'a Pod,
        namespace_labels: &'a Labels,
    ) -> impl Iterator<Item = (&'a AffinityTerm, Cow<'a, NodeCounts>)> {
        let matching =
            self.index.candidates(pod).filter(|(term, _)| term.pods.matches(pod, namespace_labels));
        matching.filter_map(|family @ (term, key)| {
            let Carriers { all, by_exempt_value } = self.families.get(family)?;
            let exempting = key.as_ref().and_then(|key| by_exempt_value.get(pod.labels.get(key)?));
            let carriers = exempting.map_or(Cow::Borrowed(all), |exempting| Cow::Owned(all.less(exempting)));
            (!carriers.is_empty()).then_some((&**term, carriers))
        })
    }
}
