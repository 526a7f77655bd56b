//! The ways in which a plugin says no, or not yet.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use crate::model::{Changes, Symbol};

/// Why a pod does not fit, and what could change that.
///
/// Nodes with equal reasons are counted together in the pod's message, so it should name no node.
/// One with no text is left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    text: Cow<'static, str>,
    subject: Option<Symbol>,
    pub(crate) retry_on: Changes,
    pub(crate) is_curable: bool,
}

impl Reason {
    /// The pod is tried again after a change of a kind in `retry_on`, and when the pod itself changes.
    /// A new node counts too, unless the pod was refused everywhere at once.
    pub fn new(text: impl Into<Cow<'static, str>>, retry_on: Changes) -> Self {
        Self { text: text.into(), subject: None, retry_on, is_curable: false }
    }

    /// Says that evicting pods from the node could lift the refusal, so preemption should try.
    #[must_use]
    pub fn curable(self) -> Self {
        Self { is_curable: true, ..self }
    }

    /// Ends the text with a name, without building a string until someone reads it.
    #[must_use]
    pub fn about(self, subject: &Symbol) -> Self {
        Self { subject: Some(subject.clone()), ..self }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)?;
        self.subject.iter().try_for_each(|subject| write!(f, " {subject}"))
    }
}

/// Why an attempt ends.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Rejection {
    /// The pod does not fit now. It is marked `Unschedulable` and waits for a change.
    Unschedulable(Reason),
    /// The plugin failed. The pod is marked `SchedulerError` and tried again after its back-off.
    Error(String),
    /// Something that the plugin reads is probably on its way. The pod is told nothing, and is tried
    /// again after such a change or after this long.
    NotYet(Reason, Duration),
}

/// A permit plugin's consent.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Approval {
    /// The pod may go on.
    Allow,
    /// The pod waits for at most this long, capped at 15 minutes, and is then turned back.
    Wait(Duration),
}
