//! What a plugin implements: [`Plugin`], and one trait for each stage that it takes part in.
//!
//! Every method runs on the scheduling thread and must not block.

use serde::de::DeserializeOwned;

use super::{Approval, Candidates, Cycle, Diagnosis, PluginCaches, Rejection, Scores, Setup, Stages, Task};
use crate::document::FieldError;
use crate::model::{Change, Node, Pod, Rank};

/// A scheduling plugin. Each profile that enables it gets an instance of its own.
pub trait Plugin: Sized + 'static {
    /// The name that a configuration file uses.
    const NAME: &'static str;

    /// Its `pluginConfig` args, or `()`. Missing args are read as `{}`; unknown fields are errors.
    type Args: DeserializeOwned;

    /// What it keeps from one stage to the next during one attempt to place a pod.
    type State: Default + 'static;

    /// Checks the args and builds the plugin.
    fn new(args: Self::Args, setup: &mut Setup) -> Result<Self, FieldError>;

    /// Names the stages that it takes part in, as in `stages.filter().score()`.
    fn stages(stages: Stages<Self>) -> Stages<Self>;

    /// Whether `change` could lift this plugin's refusal of the cycle's pod.
    ///
    /// It is asked only about the kinds of change that the refusal's [`Reason`](super::Reason) named.
    /// A wrong `true` costs one attempt; a wrong `false` leaves the pod waiting five minutes.
    fn may_help(&self, _cycle: &Cycle, _change: &Change) -> bool {
        true
    }

    /// Whether the pod asks for what only this plugin gives. It then waits while the plugin is off.
    fn is_needed_by(_pod: &Pod, _caches: &PluginCaches) -> bool {
        false
    }
}

/// Keeps a pod out of the queue. It is asked again whenever the pod changes or a plugin cache activates it.
pub trait PreEnqueue: Plugin {
    /// Whether the pod may be tried.
    fn admits(&self, cycle: &Cycle) -> bool;

    /// What a pod that it does not admit waits for. Only `explain`, `simulate` and the page show it.
    fn awaited(&self, _cycle: &Cycle) -> Option<String> {
        None
    }
}

/// Orders the queue. All profiles must use the same one.
pub trait QueueSort: Plugin {
    /// The pod's place in line, fixed until the pod changes or is queued again.
    fn rank(&self, cycle: &Cycle) -> Rank;
}

/// Looks at the pod once, before any filter.
pub trait PreFilter: Plugin {
    /// Returns the state for the later stages, or refuses the pod everywhere. It may drop nodes too.
    fn pre_filter(&self, cycle: &Cycle, nodes: &mut Candidates) -> Result<Self::State, Rejection>;
}

/// Drops the nodes where the pod cannot run.
pub trait Filter: Plugin {
    /// Called once, with the nodes that passed every earlier filter.
    fn filter(&self, cycle: &Cycle, state: &Self::State, nodes: &mut Candidates);
}

/// Chooses among the nodes that passed every filter. It runs where the plugin is enabled as a filter.
pub trait Narrow: Plugin {
    /// Must leave at least one node.
    fn narrow(&self, cycle: &Cycle, state: &mut Self::State, nodes: &mut Candidates);
}

/// Runs when no node is left.
pub trait PostFilter: Plugin {
    /// Returns a sentence to add to the pod's message, if it has one.
    fn post_filter(&self, cycle: &Cycle, state: &Self::State, diagnosis: &Diagnosis) -> Option<String>;

    /// Whether `post_filter` is about to lift the refusal, so that nobody should be evicted yet.
    fn lifts_refusal(&self, _cycle: &Cycle, _state: &Self::State) -> bool {
        false
    }

    /// A sentence for the very end of the message. Unlike the others, this is asked for a gang's member too.
    fn detail(&self, _cycle: &Cycle, _state: &Self::State) -> Option<String> {
        None
    }
}

/// Ranks the nodes, when more than one is left.
pub trait Score: Plugin {
    /// Called once for all of them. Every score starts at 0.
    fn score(&self, cycle: &Cycle, state: &mut Self::State, scores: &mut Scores);

    /// Brings the scores between 0 and [`MAX_SCORE`](super::MAX_SCORE). Any other fails the attempt.
    fn normalize(&self, _cycle: &Cycle, _state: &Self::State, _scores: &mut Scores) {}
}

/// Books whatever else the pod needs on the chosen node.
pub trait Reserve: Plugin {
    /// Whether the pod needs something that `reserve` books. If room is being made for such a pod, its
    /// prefilter and `reserve` also run, and are undone, around the cycles of those that it outranks.
    fn books_for(&self, _cycle: &Cycle) -> bool {
        false
    }

    /// Called once the pod counts as placed on `node`.
    fn reserve(&self, cycle: &Cycle, state: &mut Self::State, node: &Node) -> Result<(), Rejection>;

    /// Called once, in reverse order, if the pod will not be bound there after all. It is called even
    /// if this plugin's `reserve` failed or never ran.
    fn unreserve(&self, cycle: &Cycle, state: &mut Self::State, node: &Node);
}

/// Lets a reserved pod go on, makes it wait, or turns it back.
pub trait Permit: Plugin {
    /// A pod that waits keeps its room until [`Cycle::allow`], [`Cycle::reject`] or the deadline.
    fn permit(&self, cycle: &Cycle, state: &mut Self::State, node: &Node) -> Result<Approval, Rejection>;
}

/// Does the I/O that must come before the binding.
pub trait PreBind: Plugin {
    /// `None` if there is nothing left to do. A task that fails undoes the attempt. One that runs takes one of
    /// the binds' slots, so wait with [`Task::wait`], and take several steps with [`Task::again`].
    fn pre_bind(&self, cycle: &Cycle, state: &mut Self::State, node: &Node) -> Option<Task>;
}

/// Binds the pod. The first plugin that returns a task does it.
pub trait Bind: Plugin {
    /// Called again to resend if the task's outcome is uncertain, so the task must be safe to repeat.
    fn bind(&self, cycle: &Cycle, state: &Self::State, node: &Node) -> Option<Task>;
}

/// Hears that the pod is bound.
pub trait PostBind: Plugin {
    /// Called once, in place of `unreserve`.
    fn post_bind(&self, cycle: &Cycle, state: &Self::State, node: &Node);
}
