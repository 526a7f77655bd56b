//! `berth run`.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::Args;

use super::election::ElectionArgs;
use super::inert::InertFlags;
use super::logging::{self, LogFormat};
use super::serving::ServingArgs;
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

    #[command(flatten)]
    inert: InertFlags,

    #[command(flatten)]
    serving: ServingArgs,

    #[command(flatten)]
    election: ElectionArgs,
}

pub(super) fn run(args: RunArgs, registry: &Registry) -> anyhow::Result<()> {
    logging::start(args.logging_format, args.verbosity);
    let mut config = Config::load_or(args.config.as_deref(), config::BUILT_IN, registry)?;
    for warning in &config.warnings {
        tracing::warn!(setting = warning, "a setting in the configuration has no effect");
    }
    for flag in args.inert.0 {
        tracing::warn!("--{flag} has no effect in berth");
    }
    let election = args.election.over(config.election_settings.clone()).resolve();
    config.election = election.map_err(|error| anyhow!("with the --leader-elect flags, {error}"))?;
    if let Some(warning) = config.lease_warning() {
        tracing::warn!("{warning}");
    }
    let rate_limit = args.kube_api_qps.and_then(|qps| RateLimit::new(qps, args.kube_api_burst));
    config.kubeconfig = prefer_file(config.kubeconfig, args.kubeconfig, "--kubeconfig");
    config.rate_limit = prefer_file(config.rate_limit, rate_limit, "--kube-api-qps");
    live::run(config, args.serving.resolve())
}

/// As in kube-scheduler, the file wins.
fn prefer_file<T: PartialEq>(in_file: Option<T>, in_flag: Option<T>, flag: &str) -> Option<T> {
    if in_file.is_some() && in_flag.is_some() && in_file != in_flag {
        tracing::warn!("{flag} has no effect: clientConnection in the configuration sets it");
    }
    in_file.or(in_flag)
}
