//! kube-scheduler's four volume plugins.

mod binding;
mod explaining;
mod limits;
mod restrictions;
#[cfg(test)]
mod tests;
mod zone;

pub(crate) use binding::VolumeBinding;
pub(crate) use limits::NodeVolumeLimits;
pub(crate) use restrictions::VolumeRestrictions;
pub(crate) use zone::VolumeZone;

use crate::framework::{Reason, Rejection};
use crate::model::Changes;
use crate::storage::ClaimKey;

fn refuse(message: String) -> Rejection {
    Rejection::Unschedulable(Reason::new(message, Changes::STORAGE))
}

fn not_found(claim: &ClaimKey) -> Rejection {
    refuse(format!("persistentvolumeclaim {:?} not found", claim.name))
}
