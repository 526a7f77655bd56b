//! A scheduler's process, and what the kernel says it has used.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::control_plane::ControlPlane;

/// The unit of times in /proc, whatever the kernel's own tick is.
const CLOCK_TICK: Duration = Duration::from_millis(10);
const LOG_LINES_SHOWN: usize = 20;

/// A line of `/proc/PID/status`.
pub fn memory_kib(process: &str, field: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let amount =
        status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.strip_suffix("kB"));
    Ok(amount.with_context(|| format!("the process has no {field}"))?.trim().parse()?)
}

pub struct Scheduler {
    child: Child,
    log: PathBuf,
}

impl Scheduler {
    pub fn start(
        cluster: &ControlPlane,
        kubeconfig: &Path,
        program: &Path,
        args: &[&str],
        mut config: Value,
    ) -> Result<Self> {
        // No rate limit to speak of.
        config["clientConnection"] = json!({"kubeconfig": kubeconfig, "qps": 100_000, "burst": 100_000});
        let config_path = cluster.dir().join("scheduler.json");
        fs::write(&config_path, config.to_string())?;

        let log = cluster.dir().join("scheduler.log");
        let child = Command::new(program)
            .arg("--config")
            .arg(config_path)
            .arg("--secure-port=0")
            .args(args)
            .env_remove("HTTPS_PROXY")
            .env_remove("https_proxy")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log)?)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("run {}", program.display()))?;
        Ok(Self { child, log })
    }

    /// Resolves if the scheduler ends by itself, which it never should.
    pub async fn exited(&mut self) -> Error {
        match self.child.wait().await {
            Ok(status) => anyhow!("the scheduler ended ({status}); its log ends:\n{}", self.end_of_log()),
            Err(error) => error.into(),
        }
    }

    pub async fn stop(mut self) -> Result<()> {
        ensure!(
            self.child.try_wait()?.is_none(),
            "the scheduler ended; its log ends:\n{}",
            self.end_of_log()
        );
        Ok(self.child.kill().await?)
    }

    /// User and system time, over all threads.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = self.read_proc("stat")?;
        // The command name may hold spaces. After it, utime and stime are the 12th and 13th fields.
        let (_, fields) = stat.rsplit_once(')').context("no command name in /proc/PID/stat")?;
        let ticks = fields.split_whitespace().skip(11).take(2).map(str::parse::<u32>);
        Ok(CLOCK_TICK * ticks.sum::<Result<u32, _>>()?)
    }

    pub fn peak_memory_kib(&self) -> Result<u64> {
        let id = self.child.id().context("the scheduler has ended")?.to_string();
        memory_kib(&id, "VmHWM").with_context(|| format!("the log ends:\n{}", self.end_of_log()))
    }

    fn read_proc(&self, file: &str) -> Result<String> {
        let path = format!("/proc/{}/{file}", self.child.id().context("the scheduler has ended")?);
        fs::read_to_string(&path).with_context(|| format!("read {path}"))
    }

    fn end_of_log(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
    }
}
