//! The configuration's `extenders`.

use std::sync::Arc;

use serde::Deserialize;

use crate::{FieldError, HttpServer, Pod, Symbol, TlsConfig, duration, is_extended, within};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Args {
    extenders: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Entry {
    url_prefix: String,
    filter_verb: String,
    prioritize_verb: String,
    preempt_verb: String,
    bind_verb: String,
    weight: i64,
    node_cache_capable: bool,
    managed_resources: Vec<ManagedResource>,
    ignorable: bool,
    http_timeout: String,
    #[serde(rename = "enableHTTPS")]
    enable_https: bool,
    tls_config: Option<TlsConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ManagedResource {
    name: Symbol,
    ignored_by_scheduler: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verb {
    Filter,
    Prioritize,
    Preempt,
    Bind,
}

pub(super) struct Extender {
    /// Its place in the file.
    pub number: usize,
    pub server: Arc<HttpServer>,
    /// By `Verb`. An empty one is not called.
    verbs: [String; 4],
    pub weight: i64,
    pub is_node_cache_capable: bool,
    pub is_ignorable: bool,
    managed: Vec<ManagedResource>,
}

impl Args {
    /// In calling order.
    pub(super) fn check(self) -> Result<Vec<Arc<Extender>>, FieldError> {
        let mut all: Vec<Arc<Extender>> = Vec::new();
        for entry in self.extenders {
            let extender =
                entry.check(&all).map_err(|error| error.under(&format!("extenders[{}]", all.len())))?;
            all.push(Arc::new(extender));
        }
        all.sort_by_key(|extender| extender.is_ignorable);
        Ok(all)
    }
}

impl Entry {
    fn check(self, earlier: &[Arc<Extender>]) -> Result<Extender, FieldError> {
        let url = self.url_prefix.trim_end_matches('/').to_owned();
        let is_http = |uri: http::Uri| matches!(uri.scheme_str(), Some("http" | "https"));
        if !url.parse().is_ok_and(is_http) {
            return Err(FieldError::new("urlPrefix", format!("{url:?} is not an http:// or https:// URL")));
        }
        if !self.prioritize_verb.is_empty() {
            within("weight", self.weight, 1..=i32::MAX.into())?;
        }
        if !self.bind_verb.is_empty() && earlier.iter().any(|other| other.verb(Verb::Bind).is_some()) {
            return Err(FieldError::new("bindVerb", "only one extender can implement bind"));
        }
        for (index, ManagedResource { name, .. }) in self.managed_resources.iter().enumerate() {
            let mut others =
                earlier.iter().flat_map(|it| &it.managed).chain(&self.managed_resources[..index]);
            let complaint = match () {
                () if !is_extended(name) => {
                    "is not the name of an extended resource, such as example.com/gpu"
                }
                () if others.any(|other| other.name == *name) => "is managed twice",
                () => continue,
            };
            return Err(FieldError::new(
                format!("managedResources[{index}].name"),
                format!("{:?} {complaint}", name.as_str()),
            ));
        }
        let mut tls = self.tls_config.unwrap_or_default();
        tls.insecure |= self.enable_https && tls.ca_file.is_empty() && tls.ca_data.is_empty();
        Ok(Extender {
            number: earlier.len(),
            server: Arc::new(HttpServer {
                url,
                tls,
                timeout: duration("httpTimeout", &self.http_timeout, 5)?,
            }),
            verbs: [self.filter_verb, self.prioritize_verb, self.preempt_verb, self.bind_verb],
            weight: self.weight,
            is_node_cache_capable: self.node_cache_capable,
            is_ignorable: self.ignorable,
            managed: self.managed_resources,
        })
    }
}

impl Extender {
    pub(super) fn verb(&self, verb: Verb) -> Option<&str> {
        Some(self.verbs[verb as usize].as_str()).filter(|it| !it.is_empty())
    }

    /// An extended resource's limit is its request, so the requests tell.
    pub(super) fn is_interested_in(&self, pod: &Pod) -> bool {
        let is_managed = |resource: &Symbol| self.managed.iter().any(|it| it.name == *resource);
        self.managed.is_empty() || pod.spec.container_requests.iter().any(|it| is_managed(&it.resource))
    }

    pub(super) fn ignored_resources(&self) -> impl Iterator<Item = &str> {
        self.managed.iter().filter(|it| it.ignored_by_scheduler).map(|it| it.name.as_str())
    }

    pub(super) fn needs_whole_nodes(&self) -> bool {
        !self.is_node_cache_capable && self.verb(Verb::Filter).or(self.verb(Verb::Prioritize)).is_some()
    }
}
