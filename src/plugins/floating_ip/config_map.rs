//! Following the ConfigMap. The last good configuration stays.

use super::ipam::{Ipam, Source};
use super::layout::Layout;
use super::settings::Settings;
use crate::CustomObject;

impl Ipam {
    pub(super) fn load(&mut self, layout: Layout) {
        let had_loaded =
            std::mem::replace(&mut self.source, Source { has_loaded: true, complaint: None }).has_loaded;
        if !had_loaded || **self.book.layout() != layout {
            tracing::info!(entries = layout.entries.len(), "loaded the floating IP configuration");
            self.book.set_layout(layout);
            self.gate.has_changed = true;
            self.resync_soon();
        }
    }

    pub(super) fn config_map_applied(&mut self, object: &CustomObject) {
        match self.settings.layout_in(&object.json) {
            Ok(layout) => self.load(layout),
            Err(complaint) if self.source.complaint.as_ref() == Some(&complaint) => {}
            Err(complaint) => {
                let effect = if self.source.has_loaded {
                    "the last good configuration stays"
                } else {
                    "no IP is given out"
                };
                self.warn(
                    object.id.clone(),
                    "InvalidFloatingIPConfig",
                    format!("{complaint:.800}; {effect}"),
                );
                self.source.complaint = Some(complaint);
            }
        }
    }

    pub(super) fn config_map_deleted(&mut self) {
        tracing::warn!("the floating IP ConfigMap is gone; the last good configuration stays");
        self.source.complaint = None;
    }

    /// Why there is no configuration, given that the ConfigMap has been looked for.
    pub(super) fn lack_of_layout(&self) -> String {
        let Settings { config_map_namespace: namespace, config_map_name: name, .. } = &self.settings;
        match &self.source.complaint {
            Some(complaint) => format!("the ConfigMap {namespace}/{name} is invalid: {complaint:.800}"),
            None => format!("the ConfigMap {namespace}/{name} does not exist"),
        }
    }
}
