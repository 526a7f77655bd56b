//! `berth run` and its flags.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::anyhow;
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueEnum};

use super::logging;
use super::logging::LogFormat;
use crate::api::RateLimit;
use crate::config::{Config, LeaderElection};
use crate::framework::Registry;
use crate::live::{SecureServing, Serving};
use crate::server::TlsOptions;
use crate::{config, live};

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

#[derive(Args)]
#[command(next_help_heading = "Serving")]
pub(super) struct ServingArgs {
    /// Where to serve plain HTTP with no authentication, such as 127.0.0.1:10251
    #[arg(long, value_name = "ADDRESS", default_value = "off", value_parser = listen_address)]
    listen: ListenAddress,

    /// Where to serve HTTPS; 0 is off
    #[arg(long, value_name = "PORT", default_value_t = 10259)]
    secure_port: u16,

    /// The address for --secure-port
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    bind_address: IpAddr,

    /// The serving certificate and its chain, as PEM [default: a self-signed one]
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,

    /// The key for --tls-cert-file
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,

    /// The oldest TLS version to accept
    #[arg(long, value_name = "VERSION", default_value = "VersionTLS12")]
    tls_min_version: TlsVersion,

    /// The authorities for client certificates, as PEM [default: the API server's]
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,

    /// Where to send TokenReviews [default: the cluster that berth schedules for]
    #[arg(long, value_name = "FILE")]
    authentication_kubeconfig: Option<PathBuf>,

    /// Where to send SubjectAccessReviews [default: the cluster that berth schedules for]
    #[arg(long, value_name = "FILE")]
    authorization_kubeconfig: Option<PathBuf>,
}

#[derive(Clone)]
struct ListenAddress(Option<SocketAddr>);

fn listen_address(text: &str) -> Result<ListenAddress, std::net::AddrParseError> {
    (text != "off").then(|| text.parse()).transpose().map(ListenAddress)
}

#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
enum TlsVersion {
    #[value(name = "VersionTLS10", alias = "VersionTLS11", hide = true)]
    Obsolete,
    #[value(name = "VersionTLS12")]
    Tls12,
    #[value(name = "VersionTLS13")]
    Tls13,
}

impl ServingArgs {
    pub(super) fn resolve(self) -> Serving {
        if self.tls_min_version == TlsVersion::Obsolete {
            tracing::warn!("--tls-min-version has no effect: berth speaks nothing older than TLS 1.2");
        }
        let secure = SecureServing {
            address: SocketAddr::new(self.bind_address, self.secure_port),
            tls: TlsOptions {
                serving: self.tls_cert_file.zip(self.tls_private_key_file),
                client_ca: self.client_ca_file,
                only_tls13: self.tls_min_version == TlsVersion::Tls13,
            },
            authentication_kubeconfig: self.authentication_kubeconfig,
            authorization_kubeconfig: self.authorization_kubeconfig,
        };
        Serving { plain: self.listen.0, secure: (self.secure_port != 0).then_some(secure) }
    }
}

const WITH_A_VALUE: [&str; 26] = [
    "allow-metric-labels",
    "allow-metric-labels-manifest",
    "authentication-token-webhook-cache-ttl",
    "authorization-always-allow-paths",
    "authorization-webhook-cache-authorized-ttl",
    "authorization-webhook-cache-unauthorized-ttl",
    "cert-dir",
    "disabled-metrics",
    "emulated-version",
    "feature-gates",
    "http2-max-streams-per-connection",
    "kube-api-content-type",
    "log-flush-frequency",
    "log-json-info-buffer-size",
    "log-text-info-buffer-size",
    "pod-max-in-unschedulable-pods-duration",
    "requestheader-allowed-names",
    "requestheader-client-ca-file",
    "requestheader-extra-headers-prefix",
    "requestheader-group-headers",
    "requestheader-uid-headers",
    "requestheader-username-headers",
    "show-hidden-metrics-for-version",
    "tls-cipher-suites",
    "tls-sni-cert-key",
    "vmodule",
];

const SWITCHES: [&str; 9] = [
    "authentication-skip-lookup",
    "authentication-tolerate-lookup-failure",
    "contention-profiling",
    "disable-http2-serving",
    "log-json-split-stream",
    "log-text-split-stream",
    "permit-address-sharing",
    "permit-port-sharing",
    "profiling",
];

/// The ones that were given.
pub(super) struct InertFlags(pub Vec<&'static str>);

impl Args for InertFlags {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &'static str| Arg::new(name).long(name).hide(true).action(ArgAction::Append);
        let switch = |name| flag(name).num_args(0..=1).require_equals(true).default_missing_value("true");
        command.args(WITH_A_VALUE.map(flag)).args(SWITCHES.map(switch))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for InertFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(WITH_A_VALUE.into_iter().chain(SWITCHES).filter(|name| matches.contains_id(name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
