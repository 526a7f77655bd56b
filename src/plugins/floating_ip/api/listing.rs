//! `GET /v1/ip`. The scheduling thread only picks the records; sorting and paging happen off it.

use std::collections::BTreeMap;
use std::sync::Arc;

use compact_str::CompactString;
use serde::Serialize;

use super::super::ipam::Ipam;
use super::super::key::{DEPLOYMENT, Key, STATEFUL_SET, kind_in_key};
use super::super::layout::Layout;
use super::super::ranges::{Ip, IpSet};
use super::super::resource::Record;
use super::paging::{Column, Page, Paging};
use crate::{Phase, Pod};

/// What Go writes for a time that is not set.
const NEVER_UPDATED: &str = "0001-01-01T00:00:00Z";

/// The key that an item's or a query's fields spell, as far as they go.
pub(super) fn spell_key<E>(mut field: impl FnMut(&str) -> Result<String, E>) -> Result<String, E> {
    let pool = Key::of_pool(&field("poolName")?);
    let (namespace, app, pod) = (field("namespace")?, field("appName")?, field("podName")?);
    if app.is_empty() && (namespace.is_empty() || !pool.pool.is_empty()) {
        return Ok(pool.to_string());
    }
    let app_type = field("appType")?;
    let kind = if app_type.is_empty() { STATEFUL_SET.into() } else { kind_in_key(&app_type) };
    Ok(Key { kind, namespace: namespace.into(), app: app.into(), pod: pod.into(), ..pool }.to_string())
}

pub(super) enum Selection {
    Containing(String),
    /// With no prefix, free IPs are listed too.
    StartingWith(String),
}

impl Selection {
    pub(super) fn of(query: &BTreeMap<String, String>) -> Self {
        let parameter = |name: &str| query.get(name).cloned().unwrap_or_default();
        let Ok(prefix) = spell_key(|name| Ok::<_, std::convert::Infallible>(parameter(name)));
        match parameter("keyword") {
            keyword if keyword.is_empty() => Self::StartingWith(prefix),
            keyword => Self::Containing(keyword),
        }
    }

    fn holds(&self, key: &Key) -> bool {
        match self {
            Self::Containing(keyword) => key.to_string().contains(keyword),
            Self::StartingWith(prefix) => key.to_string().starts_with(prefix),
        }
    }
}

/// Every record, with the phase of the pod that it names.
pub(super) struct Inventory {
    layout: Arc<Layout>,
    records: BTreeMap<Ip, (Arc<Record>, Option<Phase>)>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    ip: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    namespace: CompactString,
    #[serde(skip_serializing_if = "str::is_empty")]
    app_name: CompactString,
    #[serde(skip_serializing_if = "str::is_empty")]
    pod_name: CompactString,
    #[serde(skip_serializing_if = "str::is_empty")]
    pool_name: CompactString,
    policy: u8,
    #[serde(skip_serializing_if = "str::is_empty")]
    app_type: CompactString,
    update_time: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    status: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    releasable: bool,
}

#[derive(Serialize)]
pub(super) struct List {
    #[serde(flatten)]
    page: Page,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    content: Vec<Item>,
}

impl Inventory {
    pub(super) fn of(ipam: &Ipam) -> Self {
        let pod_of =
            |record: &Record| -> Option<&Arc<Pod>> { ipam.pods.named(&record.holder.key.pod_name()?) };
        let records = ipam.book.slots().filter_map(|(ip, slot)| Some((ip, slot.record.as_ref()?)));
        Self {
            layout: Arc::clone(ipam.book.layout()),
            records: records
                .map(|(ip, it)| (ip, (Arc::clone(it), pod_of(it).map(|pod| pod.phase))))
                .collect(),
        }
    }

    pub(super) fn list(&self, selection: &Selection, paging: Paging) -> List {
        let lists_free_ips = matches!(selection, Selection::StartingWith(prefix) if prefix.is_empty());
        let mut blank = IpSet::of(self.layout.ranges().filter(|_| lists_free_ips));
        let mut valued = Vec::new();
        for (ip, (record, _)) in
            self.records.iter().filter(|(_, (record, _))| selection.holds(&record.holder.key))
        {
            let value = match paging.column {
                Column::Namespace => record.holder.key.namespace.to_string(),
                Column::PodName => record.holder.key.pod.to_string(),
                Column::Policy if record.holder.policy as u8 > 0 => (record.holder.policy as u8).to_string(),
                Column::Policy | Column::Ip => String::new(),
            };
            if value.is_empty() {
                blank.insert(*ip);
            } else {
                blank.remove(*ip);
                valued.push((value, *ip));
            }
        }
        let (page, ips) = paging.select(&blank, valued);
        List { page, content: ips.into_iter().map(|ip| self.item(ip)).collect() }
    }

    fn item(&self, ip: Ip) -> Item {
        let free = Item { ip: ip.to_string(), update_time: NEVER_UPDATED.to_owned(), ..Item::default() };
        let Some((record, phase)) = self.records.get(&ip) else { return free };
        let key = record.holder.key.clone();
        let (status, releasable) = match phase {
            _ if record.is_off_limits || !key.rest.is_empty() || key == Key::default() => {
                (String::new(), false)
            }
            Some(phase) => (format!("{phase:?}"), false),
            None => ("Deleted".to_owned(), true),
        };
        Item {
            app_type: match key.kind.as_str() {
                DEPLOYMENT => "deployment".into(),
                STATEFUL_SET => "statefulset".into(),
                _ => key.kind,
            },
            namespace: key.namespace,
            app_name: key.app,
            pod_name: key.pod,
            pool_name: key.pool,
            policy: record.holder.policy as u8,
            update_time: record.updated.map_or(free.update_time, |updated| updated.format(0)),
            status,
            releasable,
            ip: free.ip,
        }
    }
}
