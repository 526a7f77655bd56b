//! The plugin's args, which are the fields of galaxy-ipam's `schedule_plugin`, and the ConfigMap that they name.

use std::net::SocketAddr;
use std::time::Duration;

use serde::Deserialize;

use super::fields::Fields;
use super::layout::Layout;
use crate::{ApiKind, FieldError, ObjectRef, unknown};

const FIELDS: [&str; 7] = [
    "floatingips",
    "configMapNamespace",
    "configMapName",
    "floatingipKey",
    "resyncInterval",
    "cloudProviderGrpcAddr",
    "apiAddress",
];
const RETIRED: [&str; 2] = ["storageDriver", "secondFloatingipKey"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Settings {
    /// If there is one, the ConfigMap is not read.
    pub inline: Option<Layout>,
    pub config_map_namespace: String,
    pub config_map_name: String,
    pub config_map_key: String,
    pub resync_interval: Duration,
    /// The cloud provider's `host:port`.
    pub provider: Option<String>,
    pub api_address: Option<SocketAddr>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            inline: None,
            config_map_namespace: "kube-system".to_owned(),
            config_map_name: "floatingip-config".to_owned(),
            config_map_key: "floatingips".to_owned(),
            resync_interval: Duration::from_mins(1),
            provider: None,
            api_address: None,
        }
    }
}

impl Settings {
    pub(super) fn read(args: Fields) -> Result<Self, FieldError> {
        if args.raw("schedule_plugin").is_some() {
            return Err(FieldError::new("schedule_plugin", "its fields go directly under args"));
        }
        let defaults = Self::default();
        let text = |field: &str| args.get(field).map(|text: String| (!text.is_empty()).then_some(text));
        let name = |field: &str| text(field)?.map(|name| object_name(field, name)).transpose();
        let inline = args.raw("floatingips").map(Layout::read).transpose();
        Ok(Self {
            inline: inline.map_err(|error| error.under("floatingips"))?.filter(|it| !it.entries.is_empty()),
            config_map_namespace: name("configMapNamespace")?.unwrap_or(defaults.config_map_namespace),
            config_map_name: name("configMapName")?.unwrap_or(defaults.config_map_name),
            config_map_key: text("floatingipKey")?.unwrap_or(defaults.config_map_key),
            resync_interval: Duration::from_mins(args.get::<u32>("resyncInterval")?.max(1).into()),
            provider: text("cloudProviderGrpcAddr")?.map(host_and_port).transpose()?,
            api_address: match args.get::<Option<String>>("apiAddress")?.as_deref() {
                None | Some("") => None,
                Some(address) => Some(address.parse().map_err(|_| {
                    FieldError::new("apiAddress", format!("{address:?} is not an IP address and a port"))
                })?),
            },
        })
    }

    /// galaxy-ipam passes over unknown fields, so they are warnings here and not errors.
    pub(super) fn ignored(args: Fields) -> impl Iterator<Item = FieldError> {
        let is_among =
            |names: &[&str], field: &str| names.iter().any(|name| name.eq_ignore_ascii_case(field));
        args.0.keys().filter(move |field| !is_among(&FIELDS, field)).map(move |field| {
            let why = if is_among(&RETIRED, field) {
                "galaxy-ipam has retired it".to_owned()
            } else {
                unknown("field", field, &FIELDS)
            };
            FieldError::new(field, format!("is ignored: {why}"))
        })
    }
}

/// Whether the text could name a Kubernetes object. Such a name is safe in a URL.
pub(super) fn is_object_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(is_plain) && !label.starts_with('-') && !label.ends_with('-')
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

fn object_name(field: &str, name: String) -> Result<String, FieldError> {
    if is_object_name(&name) {
        Ok(name)
    } else {
        Err(FieldError::new(field, format!("{name:?} is not a valid name")))
    }
}

fn host_and_port(address: String) -> Result<String, FieldError> {
    match address.parse::<http::uri::Authority>() {
        Ok(parsed) if parsed.port_u16().is_some() && !address.contains('@') => {
            // In Go, an address with no host is on this machine.
            Ok(if parsed.host().is_empty() { format!("127.0.0.1{address}") } else { address })
        }
        _ => Err(FieldError::new("cloudProviderGrpcAddr", format!("{address:?} is not host:port"))),
    }
}

pub(super) static CONFIG_MAPS: ApiKind = ApiKind::namespaced("", "v1", "ConfigMap", "configmaps");

impl Settings {
    pub(super) fn is_config_map(&self, id: &ObjectRef) -> bool {
        id.namespace.as_str() == self.config_map_namespace && id.name.as_str() == self.config_map_name
    }

    pub(super) fn layout_in(&self, config_map: &str) -> Result<Layout, String> {
        #[derive(Default, Deserialize)]
        struct ConfigMap {
            data: serde_json::Value,
        }
        let ConfigMap { data } = serde_json::from_str(config_map).unwrap_or_default();
        let key = &self.config_map_key;
        let json = data[key].as_str().ok_or_else(|| format!("it has no key {key}"))?;
        Layout::parse(json).map_err(|error| error.under(key).to_string())
    }
}
