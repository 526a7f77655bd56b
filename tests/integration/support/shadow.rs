//! `berth shadow` as a child process.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::scheduler::Scheduler;

pub struct Shadow(pub Scheduler);

impl Shadow {
    /// Returns once it has listed the cluster.
    pub async fn start(kubeconfig: &Path, args: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
        command
            .args(["shadow", "--logging-format=json", "--output=json", "--kubeconfig"])
            .arg(kubeconfig)
            .args(args);
        let mut process = Scheduler::spawn(&mut command);
        process.wait_for_message("caches synced").await;
        Self(process)
    }

    /// Presses Ctrl-C, and returns the report.
    pub async fn stop(mut self) -> Value {
        self.0.signal("INT");
        assert!(self.0.wait_for_exit().await.success());
        let log = self.0.log();
        assert!(!log.contains("missing RBAC rights"), "{log}");
        log[log.find("\n{\n").expect("a report follows the log")..].parse().expect("the report is JSON")
    }
}
