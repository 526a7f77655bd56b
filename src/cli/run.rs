//! `berth run`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::anyhow;
use clap::Args;

use super::logging::{self, LogFormat};
use crate::api::RateLimit;
use crate::config::{self, Config};
use crate::framework::Registry;
use crate::live;

#[derive(Args)]
pub(super) struct RunArgs {
    /// A KubeSchedulerConfiguration, as YAML or JSON [default: one profile, named berth]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The cluster to schedule for, unless the configuration names one
    /// [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Where to serve /metrics, /healthz, /livez and /readyz, as plain HTTP
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:10251")]
    listen: SocketAddr,

    /// berth serves no HTTPS, so any port but 0 gives a warning
    #[arg(long, value_name = "PORT")]
    secure_port: Option<u16>,

    /// berth holds no election, so true gives a warning
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    leader_elect: Option<bool>,

    /// Most writes a second, unless the configuration sets a rate [default: no fixed rate]
    #[arg(long, value_name = "QPS")]
    kube_api_qps: Option<f64>,

    /// Writes that may go at once under --kube-api-qps
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    kube_api_burst: u32,

    /// How to write the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    logging_format: LogFormat,

    /// From 2, log every decision; from 10, every node's scores
    #[arg(short, long = "v", value_name = "LEVEL", default_value_t = 0)]
    verbosity: u8,
}

pub(super) fn run(args: RunArgs, registry: &Registry) -> anyhow::Result<()> {
    logging::start(args.logging_format, args.verbosity);
    let mut config = match &args.config {
        Some(path) => Config::load(path, registry)?,
        None => Config::parse(config::BUILT_IN, registry)
            .map_err(|error| anyhow!("the built-in configuration: {error}"))?,
    };
    for warning in &config.warnings {
        tracing::warn!(setting = warning, "a setting in the configuration has no effect");
    }
    if args.secure_port.is_some_and(|port| port != 0) {
        tracing::warn!("--secure-port has no effect: berth serves plain HTTP on --listen only");
    }
    if args.leader_elect == Some(true) {
        tracing::warn!("--leader-elect has no effect: berth holds no election; run one replica");
    }
    let rate_limit = args.kube_api_qps.and_then(|qps| RateLimit::new(qps, args.kube_api_burst));
    config.kubeconfig = prefer_file(config.kubeconfig, args.kubeconfig, "--kubeconfig");
    config.rate_limit = prefer_file(config.rate_limit, rate_limit, "--kube-api-qps");
    live::run(config, args.listen)
}

/// As in kube-scheduler, the file wins.
fn prefer_file<T: PartialEq>(in_file: Option<T>, in_flag: Option<T>, flag: &str) -> Option<T> {
    if in_file.is_some() && in_flag.is_some() && in_file != in_flag {
        tracing::warn!("{flag} has no effect: clientConnection in the configuration sets it");
    }
    in_file.or(in_flag)
}
