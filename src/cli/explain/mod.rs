//! `berth explain`.

mod scheduler;
mod target;

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::Access;
use super::output::{Format, print};
use super::text;
use crate::answers::{Explanation, Verdict};
use crate::api::{Cluster, Connection};
use crate::config::{ALL_PLUGINS, Config};
use crate::framework::Registry;
use crate::model::Symbol;
use crate::planner::{Effort, Inquiry};
use crate::simulate::Inventory;
pub(super) use scheduler::installed_config;
use scheduler::{config_for, if_nobody_runs_it, serves};
use target::{Target, check_name};

#[derive(Args)]
pub(super) struct ExplainArgs {
    /// A pod, or such as job/NAME, deployment/NAME or podgroup/NAME for the first of its pods that is pending
    #[arg(value_name = "[NAMESPACE/]POD|KIND/NAME")]
    pod: String,

    /// Say what stands in the way on this node first, however far off it is
    #[arg(long, value_name = "NAME")]
    node: Option<String>,

    /// The scheduler's configuration [default: the installed one, or else all of berth's plugins]
    #[arg(long, value_name = "FILE", conflicts_with = "server")]
    config: Option<PathBuf>,

    /// How to print the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,

    #[command(flatten)]
    access: Access,

    /// Ask a running berth, such as http://127.0.0.1:10251. The leader adds holds and past decisions
    #[arg(long, value_name = "URL")]
    server: Option<String>,

    /// A bearer token for an HTTPS --server. The kubeconfig's credentials are never sent there
    #[arg(long, value_name = "FILE", requires = "server")]
    token_file: Option<PathBuf>,

    /// The authority behind the certificate of --server, as PEM
    #[arg(long, value_name = "FILE", requires = "server")]
    certificate_authority: Option<PathBuf>,

    /// Accept any certificate from --server, such as the one that berth makes for itself
    #[arg(long, requires = "server", conflicts_with = "certificate_authority")]
    insecure_skip_tls_verify: bool,
}

pub(super) fn explain(args: &ExplainArgs, registry: &Registry) -> anyhow::Result<()> {
    let answer = super::block_on(async {
        let cluster = args.access.cluster().await;
        let mut target = Target::parse(&args.pod, args.access.namespace_in(cluster.as_ref().ok()))?;
        args.node.as_deref().into_iter().try_for_each(check_name)?;
        let (connection, mut notes) = (
            cluster.as_ref().map_err(|error| anyhow!("{error:#}")).and_then(|it| it.connect(None)),
            Vec::new(),
        );
        let connection = || connection.as_ref().map_err(|error| anyhow!("{error:#}"));
        let mut name = target.name.to_owned();
        if !target.is_a_pod() {
            // A namespace such as `jobs` reads as a kind too, and its pods come first.
            match connection() {
                Ok(cluster) if !target.is_a_pod_in(&args.pod, cluster).await => {
                    match target
                        .choose_pod(cluster, &Config::load_or(args.config.as_deref(), ALL_PLUGINS, registry)?)
                        .await?
                    {
                        (Some(first), about) => {
                            (name, notes) =
                                (first, vec![format!("{about} This answer is about the oldest pending one.")])
                        }
                        (None, summary) => {
                            return Ok(Explanation {
                                namespace: Symbol::new(target.namespace),
                                name,
                                verdict: Verdict::NonePending,
                                summary,
                                ..Explanation::default()
                            });
                        }
                    }
                }
                _ => target.namespace = args.pod.split('/').next().unwrap_or_default(),
            }
        }
        let node = args.node.as_deref().map(Symbol::new);
        let inquiry = Inquiry { namespace: Symbol::new(target.namespace), name, node, effort: Effort::FULL };
        let mut answer = match &args.server {
            Some(url) => ask(url, args, &inquiry).await?,
            None => work_out(connection()?, args, registry, &inquiry).await?,
        };
        answer.notes.splice(..0, notes);
        Ok(answer)
    })?;
    print(args.output.render(&answer, text::explanation)?)
}

async fn ask(
    url: &str,
    args: &ExplainArgs,
    Inquiry { namespace, name, node, .. }: &Inquiry,
) -> anyhow::Result<Explanation> {
    ensure!(
        url.starts_with("http://") || url.starts_with("https://"),
        "--server must start with http:// or https://"
    );
    let server = json!({"server": url, "certificate-authority": args.certificate_authority, "insecure-skip-tls-verify": args.insecure_skip_tls_verify});
    let connection = Cluster::other_than_an_api_server(&server, &json!({"tokenFile": args.token_file}))
        .await?
        .connect(None)?;
    let query = node.as_ref().map(|node| format!("?node={node}")).unwrap_or_default();
    let reply = connection.get_from("berth", &format!("/explain/{namespace}/{name}{query}")).await;
    reply.map_err(|error| anyhow!("{}", error.to_string().trim_end()))
}

async fn work_out(
    connection: &Connection,
    args: &ExplainArgs,
    registry: &Registry,
    inquiry: &Inquiry,
) -> anyhow::Result<Explanation> {
    let Inquiry { namespace, name, .. } = inquiry;
    let pod = connection.get::<Value>(&format!("/api/v1/namespaces/{namespace}/pods/{name}")).await;
    let pod = pod.with_context(|| format!("cannot read the pod {namespace}/{name}"))?;
    let (phase, node) =
        (pod["status"]["phase"].as_str().unwrap_or_default(), pod["spec"]["nodeName"].as_str());
    if matches!(phase, "Succeeded" | "Failed") {
        let (namespace, name, summary) =
            (namespace.clone(), name.clone(), format!("It has finished, as {phase}."));
        return Ok(Explanation {
            namespace,
            name,
            verdict: Verdict::Finished,
            summary,
            node: node.map(Symbol::new),
            ..Explanation::default()
        });
    }
    let (scheduler, mut notes) = (pod["spec"]["schedulerName"].as_str().unwrap_or_default(), Vec::new());
    let config = config_for(scheduler, args.config.as_deref(), connection, registry, &mut notes).await?;
    let nobody = if node.is_none() { if_nobody_runs_it(&pod, &config, connection).await } else { None };
    let judge = config.profiles.first().filter(|_| node.is_none() && !serves(&config, scheduler));
    notes.extend(judge.map(|first| format!("It names the scheduler {scheduler:?}, and stays pending unless that runs. This answer is for the profile {:?}.", first.name)));
    let mut inventory = Inventory::new(&config, namespace);
    inventory.list_around(pod, connection, &config).await?;
    let mut answer = inventory.explain(config, inquiry)?.context("the pod cannot be read")?;
    answer.notes.extend(notes);
    match nobody {
        // Then that is the whole cause.
        Some(sentence) if answer.verdict == Verdict::Fits => {
            answer.summary = format!("{sentence} {}", answer.summary)
        }
        other => answer.notes.splice(..0, other).for_each(drop),
    }
    Ok(answer)
}
