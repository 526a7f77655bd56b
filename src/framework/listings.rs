//! Whether what a ledger knows of its kinds can be relied on.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Reason, Rejection};
use crate::model::{ApiKind, Changes};

/// A backstop: the end of a list wakes the pod sooner.
const PATIENCE: Duration = Duration::from_secs(5);

/// A kind that is missing here is being listed.
#[derive(Default)]
pub(crate) struct Listings(BTreeMap<&'static ApiKind, Result<(), String>>);

impl Listings {
    /// A kind that is not installed is tried again and again, and stays unavailable meanwhile.
    pub(crate) fn started(&mut self, kind: &'static ApiKind) {
        if self.is_listed(kind) {
            self.0.remove(kind);
        }
    }

    /// Returns whether that is news.
    pub(crate) fn ended(&mut self, kind: &'static ApiKind, listed: Result<(), &str>) -> bool {
        let listed = listed.map_err(str::to_owned);
        self.0.insert(kind, listed.clone()) != Some(listed)
    }

    pub(crate) fn is_listed(&self, kind: &ApiKind) -> bool {
        matches!(self.0.get(kind), Some(Ok(())))
    }

    /// What to tell a pod that needs these kinds, unless all are listed.
    pub(crate) fn require(&self, kinds: &[&'static ApiKind]) -> Result<(), Rejection> {
        let reason = |text: String| Reason::new(text, Changes::KIND_LISTED);
        kinds.iter().try_for_each(|kind| match self.0.get(kind) {
            Some(Ok(())) => Ok(()),
            Some(Err(why)) => {
                Err(Rejection::Unschedulable(reason(format!("cannot read {}: {why}", kind.resource()))))
            }
            None => Err(Rejection::NotYet(reason(format!("{} are being listed", kind.resource())), PATIENCE)),
        })
    }
}
