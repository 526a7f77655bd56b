//! Having an extender bind a pod.

use std::sync::Arc;

use serde_json::json;

use super::settings::Extender;
use super::wire::whole_pod;
use crate::{Cycle, Io, IoError, Node, ObjectRef, Request, Task};

pub(super) fn through(extender: &Arc<Extender>, cycle: &Cycle, node: &Node) -> Task {
    let (extender, pod, annotations) =
        (Arc::clone(extender), cycle.pod().reference(), cycle.binding_annotations());
    let (own_binding, node) = (extender.is_ignorable.then(|| cycle.binding(node)), node.name.clone());
    let work = |io: Io| async move {
        // The extender's Binding would lack them. A pod's annotations can be written through its status.
        if !annotations.is_empty() {
            let patch = json!({"metadata": {"uid": pod.uid, "annotations": annotations}});
            let written = io.send(Request::merge_patch(pod.path() + "/status", patch.to_string())).await;
            written.map_err(|error| IoError::new(format!("cannot annotate the pod: {error}")))?;
        }
        let Err(mut error) = extender.bind(&io, &pod, &node).await else { return Ok(()) };
        if let Some(binding) = own_binding {
            tracing::warn!(
                extender = extender.server.url,
                pod = pod.path(),
                error = error.to_string(),
                "an extender failed"
            );
            let Err(own) = io.send(binding).await else { return Ok(()) };
            error = if error.is_uncertain() { error } else { own };
        }
        unless_bound(&io, &pod, &node, error).await
    };
    Task::new(work).elsewhere()
}

/// An extender may fail after it has made the Binding. Giving the room away then would overfill the node.
async fn unless_bound(io: &Io, pod: &ObjectRef, node: &str, error: IoError) -> Result<(), IoError> {
    match whole_pod(io, pod).await {
        Ok(Some(pod)) if pod["spec"]["nodeName"] == node => Ok(()),
        Ok(_) => Err(error),
        Err(_) => Err(IoError::unanswered(error.to_string())),
    }
}
