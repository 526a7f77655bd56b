//! Making sure that a pod and the claims that it was placed by belong together.
//!
//! A pod names its claims without their UIDs, and the two kinds come on separate watches. If both are made
//! again under the same names, one watch can show the new object while the other still shows the old. An
//! object that the API server still has, once berth has seen its partner, did exist beside that partner.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::Claim;
use crate::framework::{Cycle, Outcome, Task};
use crate::io::{Io, Request};
use crate::model::ObjectRef;

const READS_AT_ONCE: usize = 8;

/// The objects that an attempt has yet to confirm.
#[derive(Default)]
pub struct Unconfirmed(Cell<Vec<ObjectRef>>);

impl Unconfirmed {
    /// Notes the claims that the attempt goes by.
    pub(crate) fn note(cycle: &Cycle, claims: &[Arc<Claim>]) {
        let pod = cycle.pod();
        // A claim that the pod owns names it by UID.
        let by_name = claims.iter().filter(|claim| claim.controller.as_deref() != Some(pod.uid.as_str()));
        let mut objects: Vec<ObjectRef> = by_name.clone().map(|claim| claim.id.clone()).collect();
        // The Binding names the pod's UID, but a write to a claim or a volume does not.
        objects.extend(by_name.into_iter().any(|claim| !claim.is_bound).then(|| pod.reference()));
        cycle.share(Rc::new(Self(objects.into())));
    }

    /// The prebind step that must come before any write about the pod's volumes. Only the first caller gets it.
    pub fn confirm(cycle: &Cycle) -> Option<Task> {
        let objects = Some(cycle.shared::<Self>()?.0.take()).filter(|objects| !objects.is_empty())?;
        Some(Task::with_outcome(|io| async move {
            let reads = stream::iter(objects).map(|object| still_exists(io.clone(), object));
            Outcome::from(Ok(())).failing(reads.buffered(READS_AT_ONCE).try_collect::<()>().await.err())
        }))
    }
}

/// By a list of one, for which berth needs no right that it lacks.
async fn still_exists(io: Io, ObjectRef { kind, namespace, name, uid }: ObjectRef) -> Result<(), String> {
    let what = format!("{} {name:?}", kind.kind.to_lowercase());
    let request =
        Request::get(format!("{}?fieldSelector=metadata.name%3D{name}", kind.collection(&namespace)));
    let reply = io.send(request).await.map_err(|error| format!("cannot read {what}: {error}"))?;
    let list: Value =
        serde_json::from_slice(&reply).map_err(|error| format!("cannot read {what}: {error}"))?;
    match list.pointer("/items/0/metadata/uid") {
        Some(stored) if stored == uid.as_str() => Ok(()),
        _ => Err(format!("{what} was deleted or replaced")),
    }
}
