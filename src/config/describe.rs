//! A configuration, put back into words.

use std::fmt;

use serde_json::{Map, Value, json};

use super::{API_VERSION, Config, KIND, election, serves_the_default};
use crate::framework::{Instance, Profile, Stage};

impl Config {
    /// What `/configz` shows: the file's form, with flags and defaults applied and each stage spelled out.
    pub(crate) fn in_force(&self) -> Value {
        let profiles = self.profiles.iter().enumerate().map(|(index, profile)| {
            let args = self.source.pointer(&format!("/profiles/{index}/pluginConfig"));
            json!({"schedulerName": profile.name.as_str(), "plugins": stages(profile), "pluginConfig": args})
        });
        json!({
            "apiVersion": API_VERSION,
            "kind": KIND,
            "leaderElection": election::to_json(self.election.as_ref()),
            "clientConnection": {
                "kubeconfig": self.kubeconfig.as_ref().map(|path| path.to_string_lossy()),
                "qps": self.rate_limit.map(|limit| limit.per_second),
                "burst": self.rate_limit.map(|limit| limit.burst as u64),
            },
            "podInitialBackoffSeconds": self.backoff.initial.as_secs(),
            "podMaxBackoffSeconds": self.backoff.max.as_secs(),
            "profiles": profiles.collect::<Vec<_>>(),
            "extenders": self.source["extenders"].as_array().map(|all| all.iter().map(without_key).collect::<Value>()),
        })
    }

    /// A Lease that would keep kube-scheduler from its work while berth does other work.
    pub(crate) fn lease_warning(&self) -> Option<&'static str> {
        let is_shared = self.election.as_ref()?.lease() == "kube-system/kube-scheduler";
        (is_shared && !serves_the_default(&self.profiles)).then_some(
            "berth competes for kube-scheduler's Lease but has no default-scheduler profile; \
             to run beside kube-scheduler, take out leaderElection.resourceName",
        )
    }
}

fn without_key(extender: &Value) -> Value {
    let mut extender = extender.clone();
    extender.pointer_mut("/tlsConfig/keyData").into_iter().for_each(|key| *key = "REDACTED".into());
    extender
}

fn stages(profile: &Profile) -> Map<String, Value> {
    let enabled = |stage: Stage| {
        let describe = |(index, plugin): (usize, &Instance)| match stage {
            Stage::Score => json!({"name": plugin.name, "weight": profile.weights[index]}),
            _ => json!({"name": plugin.name}),
        };
        json!({"enabled": profile.at(stage).map(describe).collect::<Vec<_>>()})
    };
    Stage::ALL.into_iter().map(|(stage, label)| (label.to_owned(), enabled(stage))).collect()
}

/// The profiles, as `berth check-config` prints them.
impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for profile in &self.profiles {
            writeln!(f, "profile {}", profile.name.escape_debug())?;
            for (stage, label) in Stage::ALL {
                let describe = |(index, plugin): (usize, &Instance)| match stage {
                    Stage::Score => format!("{} (weight {})", plugin.name, profile.weights[index]),
                    _ => plugin.name.to_owned(),
                };
                let plugins: Vec<String> = profile.at(stage).map(describe).collect();
                if !plugins.is_empty() {
                    writeln!(f, "  {label:<11}{}", plugins.join(", "))?;
                }
            }
        }
        Ok(())
    }
}
