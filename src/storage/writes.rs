//! Patches whose outcome is learnt from the watch.
//!
//! Each names the version that it is for. So once the watch shows another version, the patch has either
//! landed or never will. One that gets no answer is sent again until then.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use compact_str::CompactString;
use serde::Deserialize;
use serde_json::Value;

use crate::framework::{Effects, Outcome, PluginCache, Task};
use crate::io::{IoError, Request};
use crate::model::Backoff;
use crate::model::{Moment, Uid};

const RESEND: Backoff = Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(30) };
const MOST_IN_THE_BACKGROUND: usize = 8;

/// A plugin cache that sends such patches.
pub trait Writer: PluginCache {
    fn writes(&mut self) -> &mut Writes;

    /// The patch to this object is known to have changed nothing, and is no longer pending.
    fn refused(&mut self, object: &Uid, out: &mut Effects);
}

/// A merge patch for one version of an object.
#[derive(Clone)]
pub struct Patch {
    object: Uid,
    version: CompactString,
    request: Request,
    is_optional: bool,
}

impl Patch {
    pub fn new(path: String, object: &Uid, version: &CompactString, mut fields: Value) -> Self {
        fields["metadata"]["resourceVersion"] = version.as_str().into();
        let request = Request::merge_patch(path, fields.to_string());
        Self { object: object.clone(), version: version.clone(), request, is_optional: false }
    }

    /// Its refusal does not fail the attempt that sends it.
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// An admission webhook can undo a patch, and then no new version would ever come.
    fn had_effect(&self, reply: &[u8]) -> Result<(), IoError> {
        #[derive(Deserialize)]
        struct Reply {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            resource_version: CompactString,
        }
        match serde_json::from_slice::<Reply>(reply) {
            Ok(reply) if reply.metadata.resource_version == self.version => {
                Err(IoError::new("the API server dropped the change"))
            }
            _ => Ok(()),
        }
    }

    fn task<W: Writer>(self, is_background: bool) -> Task {
        Task::with_outcome(move |io| async move {
            let result = io.send(self.request.clone()).await.and_then(|reply| self.had_effect(&reply));
            // After a conflict, the watch is about to bring the version to decide on.
            let error = result.err().filter(|error| !matches!(error.status(), Some(404 | 409)));
            let failure = error.as_ref().filter(|error| !error.is_uncertain() && !self.is_optional);
            let failure = failure.map(|error| format!("cannot patch {}: {error}", self.request.path));
            let outcome = Outcome::update(move |writer: &mut W, out| {
                writer.writes().in_the_background -= usize::from(is_background);
                if error.is_some_and(|error| writer.writes().failed(&self, &error, out.now)) {
                    writer.refused(&self.object, out);
                }
            });
            outcome.failing(failure)
        })
    }
}

struct Pending {
    patch: Patch,
    /// How often it has been sent without an answer, and since.
    doubts: u32,
    due: Option<Moment>,
}

/// At most one patch is pending for an object.
#[derive(Default)]
pub struct Writes {
    pending: BTreeMap<Uid, Pending>,
    due: BTreeSet<(Moment, Uid)>,
    in_the_background: usize,
}

impl Writes {
    pub fn is_pending(&self, object: &Uid) -> bool {
        self.pending.contains_key(object)
    }

    /// The task for a prebind step. It fails the attempt only if the patch is refused.
    pub fn send<W: Writer>(&mut self, patch: Patch) -> Task {
        self.pending.insert(patch.object.clone(), Pending { patch: patch.clone(), doubts: 0, due: None });
        patch.task::<W>(false)
    }

    /// Has `tick` send it.
    pub fn send_later(&mut self, patch: Patch, at: Moment) {
        self.due.insert((at, patch.object.clone()));
        self.pending.insert(patch.object.clone(), Pending { patch, doubts: 0, due: Some(at) });
    }

    /// The watch has shown this version, or with `None` the deletion. Returns whether that settled a patch.
    pub fn seen(&mut self, object: &Uid, version: Option<&CompactString>) -> bool {
        let is_settled = self.pending.get(object).is_some_and(|it| Some(&it.patch.version) != version);
        if is_settled && let Some(Pending { due: Some(due), .. }) = self.pending.remove(object) {
            self.due.remove(&(due, object.clone()));
        }
        is_settled
    }

    /// Returns whether the patch is over. A refused resend says nothing of the first.
    fn failed(&mut self, patch: &Patch, error: &IoError, now: Moment) -> bool {
        let Some(pending) =
            self.pending.get_mut(&patch.object).filter(|it| it.patch.version == patch.version)
        else {
            return false;
        };
        tracing::warn!(object = patch.request.path, error = error.to_string(), "cannot patch");
        if !error.is_uncertain() && pending.doubts == 0 {
            return self.pending.remove(&patch.object).is_some();
        }
        pending.doubts = pending.doubts.saturating_add(1);
        let due = *pending.due.insert(now + RESEND.after(pending.doubts));
        self.due.insert((due, patch.object.clone()));
        false
    }

    pub fn next_timer(&self) -> Option<Moment> {
        self.due.first().map(|(due, _)| *due).filter(|_| self.in_the_background < MOST_IN_THE_BACKGROUND)
    }

    pub fn tick<W: Writer>(&mut self, out: &mut Effects) {
        while self.next_timer().is_some_and(|due| due <= out.now)
            && let Some((_, object)) = self.due.pop_first()
            && let Some(pending) = self.pending.get_mut(&object)
        {
            pending.due = None;
            self.in_the_background += 1;
            out.tasks.push(pending.patch.clone().task::<W>(true));
        }
    }
}
