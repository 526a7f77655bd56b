//! The `--leader-elect` flags. As in kube-scheduler, they win over the configuration.

use clap::Args;
use clap::builder::BoolishValueParser;

use crate::config::LeaderElection;

#[derive(Args)]
#[command(next_help_heading = "Leader election (these win over the configuration)")]
pub(super) struct ElectionArgs {
    /// Schedule only while holding a Lease [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    leader_elect: Option<bool>,

    /// How long a standby waits after the last renewal that it saw [default: 15s]
    #[arg(long, value_name = "DURATION")]
    leader_elect_lease_duration: Option<String>,

    /// How long the leader may write after its last renewal [default: 10s]
    #[arg(long, value_name = "DURATION")]
    leader_elect_renew_deadline: Option<String>,

    /// The time between renewals [default: 2s]
    #[arg(long, value_name = "DURATION")]
    leader_elect_retry_period: Option<String>,

    /// The Lease's name [default: kube-scheduler if a profile is default-scheduler, else berth]
    #[arg(long, value_name = "NAME")]
    leader_elect_resource_name: Option<String>,

    /// The Lease's namespace [default: kube-system]
    #[arg(long, value_name = "NAMESPACE")]
    leader_elect_resource_namespace: Option<String>,

    #[arg(long, hide = true)]
    leader_elect_resource_lock: Option<String>,
}

impl ElectionArgs {
    pub(super) fn over(self, file: LeaderElection) -> LeaderElection {
        LeaderElection {
            leader_elect: self.leader_elect.or(file.leader_elect),
            lease_duration: self.leader_elect_lease_duration.unwrap_or(file.lease_duration),
            renew_deadline: self.leader_elect_renew_deadline.unwrap_or(file.renew_deadline),
            retry_period: self.leader_elect_retry_period.unwrap_or(file.retry_period),
            resource_lock: self.leader_elect_resource_lock.unwrap_or(file.resource_lock),
            resource_name: self
                .leader_elect_resource_name
                .filter(|name| !name.is_empty())
                .unwrap_or(file.resource_name),
            resource_namespace: self.leader_elect_resource_namespace.unwrap_or(file.resource_namespace),
        }
    }
}
