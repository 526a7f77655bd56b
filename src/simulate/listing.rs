//! Filling an inventory from a live cluster, with whatever rights the user has. It only reads.

use std::rc::Rc;

use anyhow::bail;
use serde_json::Value;

use super::Inventory;
use super::inventory::{FOR_NEW_PODS, NODE, POD};
use super::item::{Key, Origin, Source};
use crate::api::Connection;
use crate::config::Config;
use crate::document::json::text;
use crate::io::IoError;
use crate::model::{ApiKind, Kind, Moment, Scope};

fn live() -> Origin {
    Origin {
        source: Rc::new(Source { name: "the cluster".to_owned(), text: None }),
        place: None,
        maker: None,
    }
}

impl Inventory {
    /// Everything that a simulation reads. It cannot do without all pods and nodes.
    pub(crate) async fn list_all(&mut self, cluster: &Connection, config: &Config) -> anyhow::Result<()> {
        self.list(cluster, config, &FOR_NEW_PODS, None).await?;
        match [POD, NODE].into_iter().find_map(|kind| self.unavailable.get(kind)) {
            Some(why) => bail!("{why}"),
            None => Ok(()),
        }
    }

    /// What bears on this pod. A kind that is forbidden as a whole is listed in the pod's namespace.
    pub(crate) async fn list_around(
        &mut self,
        pod: Value,
        cluster: &Connection,
        config: &Config,
    ) -> anyhow::Result<()> {
        self.list(cluster, config, &[], Some(text(&pod["metadata"]["namespace"]))).await?;
        self.put_listed(POD, pod, &live());
        Ok(())
    }

    async fn list(
        &mut self,
        cluster: &Connection,
        config: &Config,
        also: &[&'static ApiKind],
        own_namespace: Option<&str>,
    ) -> anyhow::Result<()> {
        let mut scopes = config.caches.watches();
        let also: Vec<_> =
            also.iter().copied().filter(|kind| scopes.iter().all(|(watched, _)| watched != kind)).collect();
        scopes.extend(Kind::ALL.map(Kind::api).iter().chain(&also).map(|kind| (*kind, Scope::default())));
        for (kind, scope) in scopes {
            let Err(error) = self.list_kind(cluster, kind, &scope).await else { continue };
            let (resource, status) = (kind.resource(), error.status());
            let fallback = own_namespace
                .filter(|_| status == Some(403) && kind.is_namespaced && scope.namespace.is_none());
            if let Some(namespace) = fallback
                && self
                    .list_kind(cluster, kind, &Scope { namespace: Some(namespace.to_owned()), ..scope })
                    .await
                    .is_ok()
            {
                self.warnings.push(format!("could read {resource} only in the namespace {namespace}"));
                continue;
            }
            let why = match status {
                None => bail!("{error}"),
                Some(404) => kind.not_installed(),
                Some(403) => format!("could not read {resource}: forbidden"),
                Some(_) => format!("could not read {resource}: {error}"),
            };
            self.warnings.extend((status != Some(404)).then(|| why.clone()));
            self.unavailable.insert(kind, why);
        }
        self.latest = self.latest.max(Moment::now());
        Ok(())
    }

    async fn list_kind(
        &mut self,
        cluster: &Connection,
        kind: &'static ApiKind,
        scope: &Scope,
    ) -> Result<(), IoError> {
        let origin = live();
        cluster
            .list(kind, scope, |json| {
                self.put_listed(kind, serde_json::from_str(json).unwrap_or_default(), &origin)
            })
            .await
    }

    fn put_listed(&mut self, kind: &'static ApiKind, object: Value, origin: &Origin) {
        let key = Key::new(kind, text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
        self.put(key, object, origin.clone());
    }
}
