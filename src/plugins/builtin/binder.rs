//! DefaultBinder.

use serde_json::json;

use super::plain_plugin;
use crate::framework::{Bind, Cycle, Task};
use crate::io::Request;
use crate::model::Node;

plain_plugin!(DefaultBinder: bind);

impl Bind for DefaultBinder {
    fn bind(&self, cycle: &Cycle, (): &(), node: &Node) -> Option<Task> {
        let pod = cycle.pod();
        // With the UID, a resend can never bind a later pod of the same name.
        let mut binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name(), "uid": pod.uid().as_str()},
            "target": {"kind": "Node", "name": node.name()},
        });
        let annotations = cycle.binding_annotations();
        if !annotations.is_empty() {
            binding["metadata"]["annotations"] = json!(annotations);
        }
        Some(Task::send(Request::create(format!("{}/binding", pod.path()), binding.to_string())))
    }
}
