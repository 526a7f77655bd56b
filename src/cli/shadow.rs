//! `berth shadow`.

use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use k8s_openapi::jiff::SignedDuration;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::Serialize;

use super::logging::{self, LogFormat};
use super::output::{Format, print};
use super::text::{aligned, counted, rough_time, section};
use crate::api::Cluster;
use crate::config::{BUILT_IN, Config};
use crate::framework::Registry;
use crate::live::{self, ShadowOptions};
use crate::shadow::{Finding, Findings, Report};

const MOST_PRINTED: usize = 20;

#[derive(Args)]
pub(super) struct ShadowArgs {
    /// The configuration to try. A pod that names none of its profiles is judged by the first [default: the built-in one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How long to watch once the cluster is listed, such as 90s, 10m or 24h [default: until Ctrl-C]
    #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
    duration: Option<Duration>,
    /// Where to serve the counts as metrics, over plain HTTP, such as 127.0.0.1:10251
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// How to print the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// How to write the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    logging_format: LogFormat,
    /// The cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<SignedDuration>().ok().and_then(|it| Duration::try_from(it).ok());
    parsed.ok_or("expected a duration with a unit, such as 90s, 10m or 24h")
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    #[serde(flatten)]
    report: Report,
    refused_count: u64,
    placeable_count: u64,
    unsupported_count: u64,
    seconds: f64,
    cpu_seconds: f64,
    peak_memory_bytes: i64,
}

pub(super) fn shadow(args: &ShadowArgs, registry: &Registry) -> anyhow::Result<()> {
    logging::start(args.logging_format, 0);
    let config = Config::load_or(args.config.as_deref(), BUILT_IN, registry)?;
    for warning in &config.warnings {
        tracing::warn!(setting = warning, "a setting in the configuration has no effect");
    }
    if config.enabled().any(|plugin| plugin.consult.is_some()) {
        tracing::warn!(
            "no extender is called, so one may refuse a pod that fits here, or choose another node"
        );
    }
    let has_terminal = std::io::stderr().is_terminal();
    let show = |report: &Report, watched: Duration| {
        if has_terminal {
            // The cursor goes back, so that a line of the log writes over the count.
            let _ = write!(std::io::stderr(), "\x1b[K{}\r", so_far(report, watched.as_secs_f64()));
        }
    };
    let (report, watched) = super::block_on(async {
        let kubeconfig = args.kubeconfig.as_deref().or(config.kubeconfig.as_deref());
        let connection = Cluster::find_context(kubeconfig, args.context.as_deref()).await?.connect(None)?;
        live::shadow(config, connection, ShadowOptions { duration: args.duration, listen: args.listen }, show)
            .await
    })?;
    if has_terminal {
        let _ = write!(std::io::stderr(), "\r\x1b[K");
    }
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    let answer = Answer {
        refused_count: report.refused.count,
        placeable_count: report.placeable.count,
        unsupported_count: report.unsupported.count,
        report,
        seconds: watched.as_secs_f64(),
        cpu_seconds: (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6,
        peak_memory_bytes: usage.max_rss() * if cfg!(target_os = "macos") { 1 } else { 1024 },
    };
    print(args.output.render(&answer, lines)?)
}

fn so_far(Report { observed, refused, placeable, unsupported, .. }: &Report, seconds: f64) -> String {
    format!(
        "{} in {}: {} refused, {} left pending that fit, {} unsupported",
        counted(*observed as usize, "bind"),
        rough_time(seconds),
        refused.count,
        placeable.count,
        unsupported.count
    )
}

fn table(Findings { count, listed }: &Findings) -> Vec<String> {
    let row = |Finding { namespace, name, node, message }: &Finding| {
        vec![
            format!("{namespace}/{name}"),
            node.as_ref().map_or("-", |it| it.as_str()).to_owned(),
            message.clone(),
        ]
    };
    let mut lines = aligned(listed.iter().take(MOST_PRINTED).map(row));
    let more = count.saturating_sub(MOST_PRINTED as u64);
    lines.extend((more > 0).then(|| format!("and {more} more")));
    lines
}

fn lines(Answer { report, seconds, cpu_seconds, peak_memory_bytes, .. }: &Answer) -> Vec<String> {
    let mut lines = vec![format!("{}.", so_far(report, *seconds))];
    section(&mut lines, "Binds that berth would have refused:", table(&report.refused));
    section(
        &mut lines,
        "Pods left pending, where berth would put them, and what their scheduler says:",
        table(&report.placeable),
    );
    section(&mut lines, "Pods that need what berth lacks or has off:", table(&report.unsupported));
    let (choices, mean_gap) =
        (&report.choices, report.choices.total_gap as f64 / report.choices.below_best as f64);
    let rows = [
        (choices.best, "to one of berth's best nodes".to_owned()),
        (
            choices.below_best,
            format!("to a lower one, by {mean_gap:.1} points on average and {} at most", choices.largest_gap),
        ),
        (choices.only_choice, "to the only node in question".to_owned()),
        (report.not_judged, "not judged, as the cluster changed around them".to_owned()),
    ];
    let rows =
        rows.into_iter().filter(|(count, _)| *count > 0).map(|(count, text)| vec![count.to_string(), text]);
    section(&mut lines, "Where the binds went:", aligned(rows));
    let mebibytes = peak_memory_bytes >> 20;
    lines.extend([String::new(), format!("berth used {cpu_seconds:.2} s of CPU and at most {mebibytes} MiB, with the first list and without writes.")]);
    lines
}
