//! Where `simulate` and `replay` get their objects.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, ensure};
use clap::Args;

use super::progress::Stage;
use super::{Access, logging};
use crate::config::{ALL_PLUGINS, Config};
use crate::framework::Registry;
use crate::simulate::{Inventory, each_file, name_of};

#[derive(Args)]
pub(super) struct Sources {
    /// YAML or JSON files, folders of them, or - for standard input
    #[arg(value_name = "FILE", required_unless_present = "cluster")]
    files: Vec<PathBuf>,
    /// Start from the live cluster, and apply the files to that. Nothing is written
    #[arg(long)]
    cluster: bool,
    /// Cordon this node, or those with a label such as topology.kubernetes.io/zone=a, and place their pods elsewhere. May be repeated
    #[arg(long, value_name = "NODE|SELECTOR")]
    drain: Vec<String>,
    /// Add N empty copies of this node. May be repeated
    #[arg(long, value_name = "NODE=N", value_parser = node_and_count)]
    add_nodes: Vec<(String, usize)>,
    /// Leave out the objects of this kind. May be repeated
    #[arg(long, value_name = "KIND")]
    ignore_kind: Vec<String>,
    /// Breaks ties between nodes. The same input and seed give the same result
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    access: Access,
}

fn node_and_count(text: &str) -> Result<(String, usize), String> {
    let parsed = text.rsplit_once('=').and_then(|(node, count)| Some((node.to_owned(), count.parse().ok()?)));
    parsed.ok_or_else(|| "expected a node's name and a count, such as worker-1=3".to_owned())
}

pub(super) fn load_config(path: Option<&Path>, registry: &Registry) -> anyhow::Result<Config> {
    let config = Config::load_or(path, ALL_PLUGINS, registry)?;
    config
        .warnings
        .iter()
        .for_each(|warning| logging::to_terminal("warning", &format!("the configuration: {warning}")));
    Ok(config)
}

pub(super) fn print_warnings(warnings: &BTreeSet<String>, skipped: &BTreeMap<String, usize>) {
    warnings.iter().for_each(|warning| logging::to_terminal("warning", warning));
    if !skipped.is_empty() {
        let kinds: Vec<String> = skipped.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        logging::to_terminal("skipped", &kinds.join(", "));
    }
}

impl Sources {
    /// One inventory for each configuration, since each reads kinds of its own. Standard input is read once.
    /// With no file, no drain and no other question, the cluster's pending pods are the question.
    pub(super) fn read(
        &self,
        configs: &[Config],
        asks_more: bool,
        at: &dyn Fn(Stage),
    ) -> anyhow::Result<Vec<Inventory>> {
        ensure!(self.cluster || !self.access.names_a_cluster(), "--kubeconfig and --context need --cluster");
        let mut all =
            configs.iter().map(|config| self.start_from(config, at)).collect::<anyhow::Result<Vec<_>>>()?;
        for inventory in &mut all {
            let is_a_change = asks_more || !self.files.is_empty() || !self.drain.is_empty();
            inventory.before = (self.cluster && is_a_change).then(|| Rc::new(inventory.clone()));
            inventory.ignored_kinds = self.ignore_kind.clone();
        }
        for path in &self.files {
            let mut objects = 0;
            each_file(path, &|name| at(Stage::Reading(name.to_owned())), &mut |name, bytes| {
                all.iter_mut()
                    .try_for_each(|inventory| inventory.read(name, bytes).map(|count| objects += count))
            })?;
            // As when the command before a pipe has failed.
            ensure!(objects > 0, "{} is empty: it holds no object", name_of(path));
        }
        at(Stage::Preparing);
        for inventory in &mut all {
            self.add_nodes
                .iter()
                .try_for_each(|(like, count)| inventory.add_nodes(like, *count))
                .context("--add-nodes")?;
            self.drain.iter().try_for_each(|node| inventory.drain(node)).context("--drain")?;
        }
        Ok(all)
    }

    fn start_from(&self, config: &Config, at: &dyn Fn(Stage)) -> anyhow::Result<Inventory> {
        if !self.cluster {
            return Ok(Inventory::new(config, self.access.namespace_in(None)));
        }
        at(Stage::Reading("the cluster".to_owned()));
        super::block_on(async {
            let cluster = self.access.cluster().await?;
            let mut inventory = Inventory::new(config, self.access.namespace_in(Some(&cluster)));
            inventory.list_all(&cluster.connect(None)?, config).await.map(|()| inventory)
        })
    }
}
