//! A scheduler running as a child process.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::cluster::connecting_with;
use super::control_plane::ControlPlane;
use super::objects::With;
use super::wait::eventually;

const TAIL_LINES: usize = 30;

/// Killed on drop. If the test is failing, the end of its log is printed.
pub struct Scheduler {
    program: String,
    child: Child,
    log: NamedTempFile,
}

impl Scheduler {
    /// Runs any command, with its output going to the log.
    pub fn spawn(command: &mut Command) -> Self {
        let program = command.get_program().to_string_lossy().into_owned();
        let log = NamedTempFile::new().expect("create a log file");
        let output = || log.as_file().try_clone().expect("share the log file");
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("run {program}: {error}")), program, log }
    }

    /// Starts berth with JSON logs and the given configuration file, and waits for nothing.
    pub fn spawn_berth(config: &Path, args: &[&str]) -> Self {
        Self::spawn(
            Command::new(env!("CARGO_BIN_EXE_berth"))
                .args([
                    "run",
                    "--secure-port=0",
                    "--listen",
                    "127.0.0.1:0",
                    "--logging-format=json",
                    "--config",
                ])
                .arg(config)
                .args(args),
        )
    }

    /// Starts berth with `settings` (see [`write_config`]) and waits until its caches have synced.
    /// Unless they name a kubeconfig, it runs under the ServiceAccount of `manifests/`.
    pub async fn berth(plane: &ControlPlane, settings: Value, args: &[&str]) -> Self {
        let config = write_config(plane, connecting_with(&plane.berth_kubeconfig().await).with(settings));
        let mut berth = Self::spawn_berth(config.path(), args);
        berth.wait_for_message("caches synced").await;
        berth
    }

    /// Starts berth as `manifests/` does: with the built-in configuration, under its ServiceAccount.
    pub async fn as_installed(plane: &ControlPlane) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
        command.args(["--secure-port=0", "--listen", "127.0.0.1:0", "--logging-format=json", "--kubeconfig"]);
        let mut berth = Self::spawn(command.arg(plane.install_berth().await));
        berth.wait_for_message("caches synced").await;
        berth
    }

    /// Starts berth with `settings`, under the ServiceAccount that `manifests/` and these components make.
    pub async fn installed_with(plane: &ControlPlane, components: &[&str], settings: Value) -> Self {
        let kubeconfig = plane.install_berth_with(components).await;
        Self::berth(plane, json!({"clientConnection": {"kubeconfig": kubeconfig}}).with(settings), &[]).await
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).expect("read the log")).into_owned()
    }

    /// A reader of the log from its first line.
    pub fn follow_log(&self) -> LogReader {
        LogReader { file: BufReader::new(self.log.reopen().expect("open the log")), line: Vec::new() }
    }

    /// Waits for the first JSON log line with this message.
    pub async fn wait_for_message(&mut self, message: &str) -> Value {
        let mut log = self.follow_log();
        eventually(&format!("{} to log {message:?}", self.program), async || {
            let exit = self.exit_status();
            let found = log
                .by_ref()
                .filter_map(|line| serde_json::from_str::<Value>(&line).ok())
                .find(|entry| entry["message"] == message);
            assert!(found.is_some() || exit.is_none(), "{} ended with {exit:?}", self.program);
            found
        })
        .await
    }

    /// Where berth serves health and metrics.
    pub async fn address(&mut self) -> String {
        let entry = self.wait_for_message("serving health and metrics").await;
        entry["address"].as_str().expect("the line has an address").to_owned()
    }

    /// Sends a signal, such as `TERM`.
    pub fn signal(&self, name: &str) {
        let status = Command::new("kill").args(["-s", name, &self.pid().to_string()]).status();
        assert!(status.expect("run kill").success());
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        eventually(&format!("{} to exit", self.program), async || self.exit_status()).await
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("poll the scheduler")
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = fs::read(self.log.path()).unwrap_or_default();
            let log = String::from_utf8_lossy(&log);
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
            eprintln!("--- the end of the log of {} ---\n{tail}", self.program);
        }
    }
}

/// Settings for an election on the Lease that `manifests/` grants.
pub fn electing(lease_seconds: u64) -> Value {
    json!({"leaderElection": {
        "leaderElect": true,
        "resourceName": "berth",
        "leaseDuration": format!("{lease_seconds}s"),
        "renewDeadline": format!("{}ms", lease_seconds * 2000 / 3),
        "retryPeriod": "400ms",
    }})
}

/// Writes a configuration for `plane` with one default profile named `berth`, then `settings` on top.
pub fn write_config(plane: &ControlPlane, settings: Value) -> NamedTempFile {
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": plane.kubeconfig(), "qps": 10_000, "burst": 10_000},
        "leaderElection": {"leaderElect": false},
        "profiles": [{"schedulerName": "berth"}],
    });
    let file = NamedTempFile::new_in(plane.dir()).expect("create a configuration file");
    fs::write(file.path(), format!("{:#}", config.with(settings))).expect("write the configuration");
    file
}

/// Yields the whole lines written so far, and can be resumed once more have been written.
pub struct LogReader {
    file: BufReader<File>,
    line: Vec<u8>,
}

impl Iterator for LogReader {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        self.file.read_until(b'\n', &mut self.line).expect("read the log");
        self.line
            .ends_with(b"\n")
            .then(|| String::from_utf8_lossy(&std::mem::take(&mut self.line)).into_owned())
    }
}
