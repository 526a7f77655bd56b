//! `berth explain`.

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::Access;
use super::output::{Format, print};
use super::text;
use crate::answers::{Explanation, Verdict};
use crate::api::Cluster;
use crate::config::{ALL_PLUGINS, Config};
use crate::framework::Registry;
use crate::model::Symbol;
use crate::planner::{Effort, Inquiry};
use crate::simulate::Inventory;

#[derive(Args)]
pub(super) struct ExplainArgs {
    /// The pod
    #[arg(value_name = "[NAMESPACE/]POD")]
    pod: String,

    /// Say what stands in the way on this node first, however far off it is
    #[arg(long, value_name = "NAME")]
    node: Option<String>,

    /// The scheduler's configuration [default: one profile with all of berth's plugins]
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
        let (namespace, name) = match args.pod.split_once('/') {
            Some(("pod" | "pods" | "po", name)) => (None, name),
            Some((namespace, name)) => (Some(namespace), name),
            None => (None, args.pod.as_str()),
        };
        let namespace = namespace.unwrap_or_else(|| args.access.namespace_in(cluster.as_ref().ok()));
        [namespace, name].into_iter().chain(args.node.as_deref()).try_for_each(check_name)?;
        let node = args.node.as_deref().map(Symbol::new);
        let inquiry =
            Inquiry { namespace: Symbol::new(namespace), name: name.to_owned(), node, effort: Effort::FULL };
        match &args.server {
            Some(url) => ask(url, args, &inquiry).await,
            None => {
                work_out(&cluster?, Config::load_or(args.config.as_deref(), ALL_PLUGINS, registry)?, &inquiry)
                    .await
            }
        }
    })?;
    print(args.output.render(&answer, text::explanation)?)
}

/// Names go into a path.
fn check_name(name: &str) -> anyhow::Result<()> {
    let is_valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    ensure!(is_valid, "{name:?} is not the name of a pod, a namespace or a node");
    Ok(())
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

async fn work_out(cluster: &Cluster, config: Config, inquiry: &Inquiry) -> anyhow::Result<Explanation> {
    let (Inquiry { namespace, name, .. }, connection) = (inquiry, cluster.connect(None)?);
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
    let scheduler = pod["spec"]["schedulerName"].as_str().unwrap_or_default();
    let is_anothers =
        node.is_none() && config.profiles.iter().all(|profile| profile.name.as_str() != scheduler);
    let note = config.profiles.first().filter(|_| is_anothers).map(|first| {
        format!("It names the scheduler {scheduler:?}, and stays pending unless that runs. This answer is for the profile {:?}.", first.name)
    });
    let mut inventory = Inventory::new(&config, namespace);
    inventory.list_around(pod, &connection, &config).await?;
    let mut answer = inventory.explain(config, inquiry)?.context("the pod cannot be read")?;
    answer.notes.extend(note);
    Ok(answer)
}
