//! Answering questions between two cycles. An answer leaves the core as it found it.

mod explain;
mod groups;
mod history;
mod near_miss;
mod overview;

pub(crate) use explain::{Effort, Inquiry};
pub(super) use history::History;
