//! VolumeZone: a volume's zone and region labels keep its pods there.

use std::cell::RefCell;
use std::rc::Rc;

use super::refuse;
use crate::cache::NodeSet;
use crate::document::FieldError;
use crate::framework::{Candidates, Cycle, Filter, Plugin, PreFilter, Reason, Rejection, Setup, Stages};
use crate::model::{Change, Changes, Requirement, Symbol, Test};
use crate::storage::{CLAIMS, Storage, VOLUMES, named_claims_of};

/// Each label of a volume, and the one that stands in for it on a node that lacks it.
const KEYS: [(&str, &str); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
];

pub(crate) struct VolumeZone(Rc<RefCell<Storage>>);

pub(crate) struct Area {
    key: Symbol,
    fallback: Symbol,
    values: Vec<Symbol>,
}

impl Plugin for VolumeZone {
    const NAME: &'static str = "VolumeZone";
    type Args = ();
    type State = Vec<Area>;

    fn new((): (), setup: &mut Setup) -> Result<Self, FieldError> {
        Ok(Self(setup.cache()?))
    }

    fn stages(stages: Stages<Self>) -> Stages<Self> {
        stages.pre_filter().filter().blind_to_other_pods()
    }

    fn may_help(&self, cycle: &Cycle, change: &Change) -> bool {
        self.0.borrow().concerns(cycle.pod(), change)
    }
}

impl PreFilter for VolumeZone {
    fn pre_filter(&self, cycle: &Cycle, _: &mut Candidates) -> Result<Vec<Area>, Rejection> {
        let (storage, mut areas) = (self.0.borrow(), Vec::new());
        for key in named_claims_of(cycle.pod()) {
            storage.listings.require(&[&CLAIMS, &VOLUMES])?;
            let Some(name) = storage.claims.get(&key).and_then(|claim| claim.volume_name.as_ref()) else {
                continue;
            };
            let volume = storage
                .volumes
                .get(name)
                .ok_or_else(|| refuse(format!("persistentvolume {name:?} not found")))?;
            areas.extend(KEYS.iter().filter_map(|(key, fallback)| {
                // A list with an empty item is ignored whole.
                let items = volume.labels.get_str(key)?.split("__");
                let values =
                    items.map(|item| (!item.is_empty()).then(|| Symbol::new(item))).collect::<Option<_>>()?;
                Some(Area { key: Symbol::new(key), fallback: Symbol::new(fallback), values })
            }));
        }
        Ok(areas)
    }
}

impl Filter for VolumeZone {
    fn filter(&self, cycle: &Cycle, areas: &Vec<Area>, nodes: &mut Candidates) {
        let snapshot = cycle.snapshot();
        for Area { key, fallback, values } in areas {
            let inside = |among: NodeSet, key: &Symbol| {
                let requirement = Requirement { key: key.clone(), test: Test::In(values.clone()) };
                snapshot.selected(among, &[requirement].into_iter().collect())
            };
            // A node with none of these labels is taken to be in a cluster of one zone.
            let mut zoned = NodeSet::default();
            KEYS.iter().for_each(|(key, _)| zoned.add_all(snapshot.topology(&Symbol::new(key)).labelled()));
            let by_fallback = inside(zoned.clone().without(snapshot.topology(key).labelled()), fallback);
            let outside = zoned.clone().without(&inside(zoned, key)).without(&by_fallback);
            let retry_on = Changes::STORAGE | Changes::NODE_LABELS;
            nodes.reject(&outside, Reason::new("node(s) had no available volume zone", retry_on));
        }
    }
}
