//! `berth queues`.

use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;
use serde::Serialize;

use super::explain::installed_config;
use super::output::{Format, print};
use super::sources::load_config;
use super::text::{aligned, section};
use super::{Access, logging};
use crate::answers::{QueueResource, QueueSummary};
use crate::config::{Config, FOR_VOLCANO};
use crate::framework::Registry;
use crate::model::format_roughly;
use crate::simulate::Inventory;

#[derive(Args)]
pub(super) struct QueuesArgs {
    /// The scheduler's configuration [default: the installed one, or else Queues is on for the names volcano and berth]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How to print the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    access: Access,
}

#[derive(Serialize)]
struct Answer {
    queues: Vec<QueueSummary>,
}

pub(super) fn queues(args: &QueuesArgs, registry: &Registry) -> anyhow::Result<()> {
    let (config, mut inventory) = super::block_on(async {
        let (cluster, has_queues) =
            (args.access.cluster().await?, |config: &Config| config.caches.queueing().is_some());
        let connection = cluster.connect(None)?;
        let config = match &args.config {
            Some(path) => load_config(Some(path), registry)?,
            None => installed_config(&connection, registry, has_queues, &mut Vec::new())
                .await
                .map_or_else(|| Config::load_or(None, FOR_VOLCANO, registry), Ok)?,
        };
        ensure!(has_queues(&config), "the configuration does not enable the plugin Queues");
        let mut inventory = Inventory::new(&config, args.access.namespace_in(Some(&cluster)));
        inventory.list_all(&connection, &config).await.map(|()| (config, inventory))
    })?;
    inventory
        .warnings
        .drain(..)
        .for_each(|warning| logging::to_terminal("warning", &format!("berth {warning}")));
    print(args.output.render(&Answer { queues: inventory.into_core(config)?.overview().queues }, lines)?)
}

fn lines(Answer { queues }: &Answer) -> Vec<String> {
    if queues.is_empty() {
        return vec!["There is no Queue and no ElasticQuota.".to_owned()];
    }
    let figures = |QueueResource { resource, used, share, limit, waiting }: &QueueResource| {
        let amount = |amount: i64| format_roughly(resource, amount.into());
        let share = if resource.contains('/') { share.to_string() } else { amount(*share as i64) };
        [
            resource.to_string(),
            amount(*used),
            share,
            limit.map_or_else(|| "-".to_owned(), amount),
            amount(*waiting),
        ]
    };
    let mut rows = vec![
        ["QUEUE", "WEIGHT", "WAITING PODS", "RESOURCE", "USED", "SHARE", "LIMIT", "WAITING"]
            .map(String::from)
            .to_vec(),
    ];
    for queue in queues.iter().filter(|queue| queue.weight > 0) {
        let mut own = [
            format!("{}{}", "  ".repeat(queue.depth), queue.name),
            queue.weight.to_string(),
            queue.waiting_pods.to_string(),
        ];
        let resources =
            queue.resources.iter().map(figures).chain(queue.resources.is_empty().then(Default::default));
        rows.extend(resources.map(|figures| std::mem::take(&mut own).into_iter().chain(figures).collect()));
    }
    let mut lines = aligned(rows);
    section(&mut lines, "Problems:", queues.iter().filter_map(|queue| queue.problem.clone()));
    lines
}
