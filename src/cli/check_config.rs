//! `berth check-config`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::logging::{self, printable};
use crate::api::Cluster;
use crate::config::Config;
use crate::framework::Registry;
use crate::preflight::{self, Severity};

#[derive(Args)]
pub(super) struct CheckConfigArgs {
    /// A KubeSchedulerConfiguration, as YAML or JSON [default with --cluster: berth's built-in one]
    #[arg(required_unless_present = "cluster")]
    file: Option<PathBuf>,

    /// Also check a cluster for missing rights and CRDs, rivals, its version, and pods and groups that berth would refuse. Writes nothing
    #[arg(long)]
    cluster: bool,

    /// The cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE", requires = "cluster")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME", requires = "cluster")]
    context: Option<String>,
    /// Whose rights to check, such as system:serviceaccount:berth-system:berth [default: the kubeconfig's user]
    #[arg(long = "as", value_name = "USER", requires = "cluster")]
    user: Option<String>,
}

pub(super) fn check_config(args: CheckConfigArgs, registry: &Registry) -> anyhow::Result<ExitCode> {
    let config = Config::load_or(args.file.as_deref(), crate::config::BUILT_IN, registry)?;
    for warning in config.warnings.iter().map(String::as_str).chain(config.lease_warning()) {
        logging::to_terminal(
            "warning",
            &format!("{}: {warning}", args.file.clone().unwrap_or_default().display()),
        );
    }
    let mut out = std::io::stdout().lock();
    write!(out, "{config}")?;
    if !args.cluster {
        return Ok(ExitCode::SUCCESS);
    }
    let findings = super::block_on(async {
        let kubeconfig = args.kubeconfig.as_deref().or(config.kubeconfig.as_deref());
        let connection = Cluster::find_context(kubeconfig, args.context.as_deref()).await?.connect(None)?;
        preflight::check(config, registry, &connection, args.user.as_deref()).await
    })?;
    writeln!(out, "cluster")?;
    findings.iter().try_for_each(|finding| writeln!(out, "  {}", printable(&finding.to_string())))?;
    Ok(u8::from(findings.iter().any(|finding| finding.0 == Severity::Problem)).into())
}
