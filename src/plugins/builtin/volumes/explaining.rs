//! Which claim keeps a pod waiting, and what to do about it.

use super::binding::NO_PROVISIONER;
use crate::cache::NodeSet;
use crate::framework::{Cycle, Obstacle};
use crate::model::{MEMORY, format_roughly};
use crate::storage::{Claim, Storage, named_claims_of};

fn size_of(claim: &Claim) -> String {
    format_roughly(&MEMORY, claim.request.into())
}

/// Whatever the node.
pub(super) fn awaited_claims(storage: &Storage, cycle: &Cycle) -> Vec<Obstacle> {
    let missing = named_claims_of(cycle.pod()).filter(|key| storage.claims.get(key).is_none());
    let missing = missing
        .map(|key| Obstacle::new(String::new()).advising(format!("create the PersistentVolumeClaim {key}")));
    let claims = storage.known_claims(cycle.pod());
    missing
        .chain(claims.iter().filter(|claim| !claim.is_bound).filter_map(|claim| why_unbound(storage, claim)))
        .collect()
}

fn why_unbound(storage: &Storage, claim: &Claim) -> Option<Obstacle> {
    let (key, name, class) = (claim.key(), &claim.terms.class, storage.classes.get(&claim.terms.class));
    let volume = claim.volume_name.as_ref().or(storage.promised_volume(claim).map(|volume| &volume.id.name));
    let a_volume = format!("add a PersistentVolume of {} for the claim {key}", size_of(claim));
    let (detail, advice) = match (volume, class, storage.selected_node(claim)) {
        (Some(volume), ..) => (
            format!("waits to be bound to the volume {volume}"),
            format!("check that the volume {volume} exists and is free"),
        ),
        (None, None, _) if name.is_empty() => ("has no storage class and no volume".to_owned(), a_volume),
        (None, None, _) => (
            format!("names the storage class {name}, which does not exist"),
            format!("create the StorageClass {name}"),
        ),
        (None, Some(class), None) if class.waits_for_consumer => return None,
        (None, Some(class), _) if class.provisioner.as_str() == NO_PROVISIONER => {
            ("has no volume".to_owned(), a_volume)
        }
        (None, Some(class), node) => (
            format!(
                "waits for {} to make its volume{}",
                class.provisioner,
                node.map(|node| format!(" on {node}")).unwrap_or_default()
            ),
            format!("check that {} runs, and read the Events of the claim {key}", class.provisioner),
        ),
    };
    Some(Obstacle::new(format!("the claim {key} {detail}")).advising(advice))
}

/// `node` holds one node.
pub(super) fn out_of_reach(
    storage: &Storage,
    cycle: &Cycle,
    claim: &Claim,
    node: &NodeSet,
) -> Option<Obstacle> {
    let (key, name) = (claim.key(), claim.volume_name.as_ref()?);
    let cause = match storage.volumes.get(name) {
        Some(volume) if !storage.can_mount(volume, node.clone(), cycle.snapshot()).is_empty() => return None,
        Some(_) => "cannot be used here",
        None => "does not exist",
    };
    let detail = format!("the claim {key} is bound to the volume {name}, which {cause}");
    Some(
        Obstacle::new(detail)
            .advising(format!("move the data of the claim {key} to a volume that this node can use")),
    )
}

pub(super) fn without_a_volume(claim: &Claim, lacks_space: bool) -> Obstacle {
    let (key, size, class) = (claim.key(), size_of(claim), &claim.terms.class);
    let (detail, advice) = match lacks_space {
        true => (
            format!("has too little free storage of class {class} for the {size} of the claim {key}"),
            format!("free or add {size} of storage of class {class}"),
        ),
        false => (
            format!("has no free volume of class {class} for the {size} of the claim {key}"),
            format!("add a PersistentVolume of class {class} and {size}"),
        ),
    };
    Obstacle::new(detail).advising(advice)
}
