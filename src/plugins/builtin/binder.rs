//! DefaultBinder.

use super::plain_plugin;
use crate::framework::{Bind, Cycle, Task};
use crate::model::Node;

plain_plugin!(DefaultBinder: bind);

impl Bind for DefaultBinder {
    fn bind(&self, cycle: &Cycle, (): &(), node: &Node) -> Option<Task> {
        Some(Task::send(cycle.binding(node)))
    }
}
