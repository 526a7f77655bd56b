//! The plugin's args. There is one controller, so they hold for the whole process.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::resource::BackEnd;
use super::schema::SCHEMAS;
use super::template::Container;
use crate::{FieldError, unknown, within};

const DEFAULT_INIT_TRIES: u32 = 100;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Args {
    gang_scheduler_name: Option<String>,
    disruption_budget: Option<bool>,
    init_image: Option<InitImage>,
    init_max_tries: Option<u32>,
    init_container: Option<Container>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(untagged, expecting = "expected an image, or a map from cluster type to image")]
enum InitImage {
    ForAll(String),
    ByType(BTreeMap<String, String>),
}

#[derive(Clone, Default)]
pub(super) struct Settings {
    /// The first that enables the plugin.
    profile: Option<String>,
    args: Args,
}

fn agree<T: PartialEq>(field: &str, earlier: &mut Option<T>, here: Option<T>) -> Result<(), FieldError> {
    match (&earlier, here) {
        (Some(earlier), Some(here)) if *earlier != here => {
            return Err(FieldError::new(
                field,
                "holds for the whole process, and an earlier profile differs",
            ));
        }
        (None, here) => *earlier = here,
        _ => {}
    }
    Ok(())
}

impl Settings {
    pub(super) fn add(&mut self, profile: &str, args: Args) -> Result<(), FieldError> {
        let is_allowed =
            |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || matches!(byte, b'-' | b'.');
        if let Some(name) = args.gang_scheduler_name.as_ref().filter(|name| !name.bytes().all(is_allowed)) {
            return Err(FieldError::new("gangSchedulerName", format!("{name:?} is not a scheduler's name")));
        }
        if let Some(tries) = args.init_max_tries {
            within("initMaxTries", tries, 1..=1_000_000)?;
        }
        if let Some(InitImage::ByType(images)) = &args.init_image {
            let types = SCHEMAS.map(|schema| schema.layout().cluster_type);
            if let Some(name) = images.keys().find(|name| !types.contains(&name.as_str())) {
                return Err(FieldError::new("initImage", unknown("cluster type", name, &types)));
            }
        }
        if args.init_container.as_ref().is_some_and(|container| !container.image.is_empty()) {
            return Err(FieldError::new("initContainer.image", "is set by initImage"));
        }
        self.profile.get_or_insert_with(|| profile.to_owned());
        let ours = &mut self.args;
        agree("gangSchedulerName", &mut ours.gang_scheduler_name, args.gang_scheduler_name)?;
        agree("disruptionBudget", &mut ours.disruption_budget, args.disruption_budget)?;
        agree("initImage", &mut ours.init_image, args.init_image)?;
        agree("initMaxTries", &mut ours.init_max_tries, args.init_max_tries)?;
        agree("initContainer", &mut ours.init_container, args.init_container)
    }

    /// The kind of PodGroup and the pods' scheduler, unless gangs are off.
    pub(super) fn gangs(&self) -> Option<(BackEnd, &str)> {
        match self.args.gang_scheduler_name.as_deref() {
            Some("") => None,
            Some(name @ "volcano") => Some((BackEnd::Volcano, name)),
            Some(name) => Some((BackEnd::SchedulerPlugins, name)),
            None => Some((BackEnd::SchedulerPlugins, self.profile.as_deref()?)),
        }
    }

    pub(super) fn keeps_budgets(&self) -> bool {
        self.args.disruption_budget.unwrap_or(true)
    }

    /// What the copying init container starts from, if this type of cluster gets one.
    pub(super) fn init_container(&self, cluster_type: &str) -> Option<Container> {
        let image = match self.args.init_image.as_ref()? {
            InitImage::ForAll(image) => image,
            InitImage::ByType(images) => images.get(cluster_type)?,
        };
        let template = self.args.init_container.clone().unwrap_or_default();
        (!image.is_empty()).then(|| Container { image: image.clone(), ..template })
    }

    pub(super) fn init_tries(&self) -> u32 {
        self.args.init_max_tries.unwrap_or(DEFAULT_INIT_TRIES)
    }
}
