//! The `leaderElection` settings, from the file and from flags.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::Election;
use crate::document::{FieldError, duration};

/// As in Go, an empty string or a zero duration stands for the default.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct LeaderElection {
    pub leader_elect: Option<bool>,
    pub lease_duration: String,
    pub renew_deadline: String,
    pub retry_period: String,
    pub resource_lock: String,
    pub resource_name: String,
    pub resource_namespace: String,
}

impl LeaderElection {
    /// `None` if there is to be no election.
    pub(crate) fn resolve(&self) -> Result<Option<Election>, FieldError> {
        let election = Election {
            namespace: name("resourceNamespace", &self.resource_namespace, "kube-system")?,
            name: name("resourceName", &self.resource_name, "berth")?,
            lease_duration: duration("leaseDuration", &self.lease_duration, 15)?,
            renew_deadline: duration("renewDeadline", &self.renew_deadline, 10)?,
            retry_period: duration("retryPeriod", &self.retry_period, 2)?,
        };
        if self.leader_elect == Some(false) {
            return Ok(None);
        }
        let Election { lease_duration, renew_deadline, retry_period, .. } = election;
        if !["", "leases"].contains(&self.resource_lock.as_str()) {
            Err(FieldError::new(
                "resourceLock",
                format!("expected \"leases\", found {:?}", self.resource_lock),
            ))
        } else if lease_duration <= renew_deadline {
            let message = format!("{lease_duration:?} must be longer than renewDeadline, {renew_deadline:?}");
            Err(FieldError::new("leaseDuration", message))
        } else if renew_deadline <= retry_period {
            let message = format!("{renew_deadline:?} must be longer than retryPeriod, {retry_period:?}");
            Err(FieldError::new("renewDeadline", message))
        } else {
            Ok(Some(election))
        }
    }
}

/// The settings in force, in the file's form.
pub(super) fn to_json(election: Option<&Election>) -> Value {
    let Some(election) = election else { return json!({"leaderElect": false}) };
    json!({
        "leaderElect": true,
        "leaseDuration": format!("{:?}", election.lease_duration),
        "renewDeadline": format!("{:?}", election.renew_deadline),
        "retryPeriod": format!("{:?}", election.retry_period),
        "resourceLock": "leases",
        "resourceName": election.name,
        "resourceNamespace": election.namespace,
    })
}

fn name(field: &str, text: &str, default: &str) -> Result<String, FieldError> {
    let is_label = |label: &str| {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        !label.is_empty() && label.chars().all(is_allowed) && label.trim_matches('-') == label
    };
    match text {
        "" => Ok(default.to_owned()),
        _ if text.len() <= 253 && text.split('.').all(is_label) => Ok(text.to_owned()),
        _ => Err(FieldError::new(field, format!("{text:?} is not a valid name for a Kubernetes object"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(settings: Value) -> Result<Value, String> {
        let resolved = serde_json::from_value::<LeaderElection>(settings).unwrap().resolve();
        resolved.map(|election| to_json(election.as_ref())).map_err(|error| error.to_string())
    }

    #[test]
    fn the_default_times_are_kube_schedulers() {
        let defaults = json!({
            "leaderElect": true, "leaseDuration": "15s", "renewDeadline": "10s", "retryPeriod": "2s",
            "resourceLock": "leases", "resourceName": "berth", "resourceNamespace": "kube-system",
        });
        assert_eq!(resolve(json!({})), Ok(defaults.clone()));
        assert_eq!(resolve(json!({"leaseDuration": "0s", "resourceName": ""})), Ok(defaults));
    }

    #[test]
    fn durations_are_written_as_in_go() {
        let settings = json!({"leaseDuration": "2m17s", "renewDeadline": "1.5s", "retryPeriod": "250ms"});
        let resolved = resolve(settings).unwrap();
        let durations = ["leaseDuration", "renewDeadline", "retryPeriod"].map(|field| &resolved[field]);
        assert_eq!(durations, ["137s", "1.5s", "250ms"]);
    }

    #[test]
    fn settings_that_could_give_two_leaders_or_none_are_refused() {
        for (field, value, complaint) in [
            ("leaseDuration", "10s", "leaseDuration: 10s must be longer than renewDeadline, 10s"),
            ("retryPeriod", "10s", "renewDeadline: 10s must be longer than retryPeriod, 10s"),
            ("retryPeriod", "-1s", "retryPeriod: \"-1s\" is not a duration"),
            ("leaseDuration", "15", "leaseDuration: \"15\" is not a duration"),
            ("leaseDuration", "2000000h", "leaseDuration: \"2000000h\" is not a duration"),
            ("resourceLock", "endpoints", "resourceLock: expected \"leases\""),
            ("resourceName", "../pods", "resourceName: \"../pods\" is not a valid name"),
        ] {
            let error = resolve(json!({field: value})).unwrap_err();
            assert!(error.starts_with(complaint), "{error}");
        }
    }
}
