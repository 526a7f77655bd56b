//! The plugin's args.

use serde::Deserialize;

use crate::document::FieldError;
use crate::framework::Setup;

const VOLUME_TYPES: [&str; 4] = ["LVM", "Device", "MountPoint", "Quota"];
const DEFAULT_WEIGHT: i64 = 5;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Args {
    kube_config_path: String,
    scheduler_strategy: String,
    node_anti_affinity_conf: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Strategy {
    Binpack,
    Spread,
}

#[derive(Clone, Copy)]
pub(super) struct Policy {
    pub strategy: Strategy,
    /// What a node with no free device gains from a pod that needs none.
    pub device_weight: i64,
}

impl Args {
    pub(super) fn policy(&self, setup: &mut Setup) -> Result<Policy, FieldError> {
        if !self.kube_config_path.is_empty() {
            setup.warn(FieldError::new(
                "kubeConfigPath",
                "is ignored: the plugin uses berth's own connection",
            ));
        }
        let strategy = match self.scheduler_strategy.as_str() {
            "spread" => Strategy::Spread,
            "" | "binpack" => Strategy::Binpack,
            other => {
                let message = format!("{other:?} is neither binpack nor spread, so binpack is used");
                setup.warn(FieldError::new("schedulerStrategy", message));
                Strategy::Binpack
            }
        };
        let device_weight = device_weight(&self.node_anti_affinity_conf)
            .map_err(|message| FieldError::new("nodeAntiAffinityConf", message))?;
        Ok(Policy { strategy, device_weight })
    }
}

fn device_weight(list: &str) -> Result<i64, String> {
    list.split(',').filter(|_| !list.is_empty()).try_fold(0, |so_far, item| {
        let (kind, weight) = item.split_once('=').map_or((item, None), |(kind, weight)| (kind, Some(weight)));
        if !VOLUME_TYPES.contains(&kind) {
            return Err(format!(
                "the item {item:?} must be one of {}, with or without =weight",
                VOLUME_TYPES.join(", ")
            ));
        }
        let weight = weight.map_or(Some(DEFAULT_WEIGHT), |text| text.parse().ok());
        let weight = weight
            .filter(|weight| (0..=10).contains(weight))
            .ok_or_else(|| format!("the weight in {item:?} must be a whole number from 0 to 10"))?;
        Ok(if kind == "Device" { weight } else { so_far })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_15_the_anti_affinity_list() {
        for (list, weight) in [("", 0), ("Device", 5), ("LVM=3,Device=0", 0), ("Device=2,Quota,Device=9", 9)]
        {
            assert_eq!(device_weight(list), Ok(weight), "{list}");
        }
        for (list, culprit) in [("Device=11", "Device=11"), ("device=1", "device=1"), ("Device=1,", "")] {
            assert!(device_weight(list).unwrap_err().contains(&format!("{culprit:?}")), "{list}");
        }
    }
}
