//! The FloatingIP and Pool resources. Their CRDs in `manifests/crds/` are generated from these types.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields::Fields;
use super::key::Key;
use crate::{ApiKind, Moment, Uid};

const GROUP: &str = "galaxy.k8s.io";
pub(super) static RECORDS: ApiKind = ApiKind::cluster_wide(GROUP, "v1alpha1", "FloatingIP", "floatingips");
pub(super) static POOLS: ApiKind = ApiKind::namespaced(GROUP, "v1alpha1", "Pool", "pools");
/// Where the Pools that count are, and galaxy-ipam's Lease.
pub(super) const NAMESPACE: &str = "kube-system";

/// Whom an IP is for.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(kube::CustomResource, schemars::JsonSchema))]
#[cfg_attr(
    test,
    kube(
        group = "galaxy.k8s.io",
        version = "v1alpha1",
        kind = "FloatingIP",
        root = "FloatingIpResource",
        doc = "An IP that is taken. The object's name is the address.",
        shortname = "fip",
        annotation("api-approved.kubernetes.io", "https://github.com/kubernetes/kubernetes/pull/78458"),
        printcolumn = r#"{"name": "Key", "type": "string", "jsonPath": ".spec.key"}"#,
        printcolumn = r#"{"name": "Policy", "type": "integer", "jsonPath": ".spec.policy"}"#,
        printcolumn = r#"{"name": "Updated", "type": "date", "jsonPath": ".spec.updateTime"}"#,
    )
)]
#[serde(rename_all = "camelCase")]
pub(super) struct FloatingIpSpec {
    /// The pod, Deployment or pool that has the IP.
    key: String,
    /// The pod's node and UID, as JSON with the fields NodeName and Uid.
    attribute: Option<String>,
    /// When the IP is freed: 0 with its pod, 1 when its workload shrinks or goes, 2 never.
    policy: i64,
    /// When the record was last written.
    #[cfg_attr(test, schemars(extend("format" = "date-time")))]
    update_time: Option<String>,
}

/// A named set of IPs that Deployments share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct Pool {
    /// How many of the pool's IPs may be in use before Deployment pods have to wait.
    pub size: i64,
    /// Whether to set free IPs aside until the pool has that many.
    #[serde(default, rename = "preAllocateIP")]
    pub pre_allocates: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Policy {
    #[default]
    WithPod = 0,
    Immutable = 1,
    Never = 2,
}

/// What a record says, apart from when it was written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Holder {
    pub key: Key,
    pub policy: Policy,
    /// Where the provider may have assigned the IP. It is stored before the call is made.
    pub node: Option<CompactString>,
    pub uid: Option<Uid>,
}

impl Holder {
    /// A record with no UID matches any pod of its name.
    pub(super) fn matches(&self, pod: &Uid) -> bool {
        self.uid.as_ref().is_none_or(|uid| uid == pod)
    }

    pub(super) fn without_pod(&self) -> Self {
        Self { node: None, uid: None, ..self.clone() }
    }

    pub(super) fn spec(&self, updated: Moment) -> FloatingIpSpec {
        let attribute = serde_json::json!({
            "NodeName": self.node.as_deref().unwrap_or_default(),
            "Uid": self.uid.as_ref().map_or("", Uid::as_str),
        });
        FloatingIpSpec {
            key: self.key.to_string(),
            attribute: Some(attribute.to_string()),
            policy: self.policy as i64,
            update_time: Some(updated.format(0)),
        }
    }
}

/// Which version of which object a record is. Writes name it, so that they fail if it has changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Stamp {
    pub uid: CompactString,
    pub resource_version: CompactString,
}

impl Stamp {
    /// Later versions of one kind have higher numbers. An object from a file has none.
    pub(super) fn version(&self) -> Option<u64> {
        self.resource_version.parse().ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Record {
    pub holder: Holder,
    pub updated: Option<Moment>,
    /// It is reserved by an administrator, held back by a finalizer, or unreadable.
    pub is_off_limits: bool,
    pub stamp: Stamp,
}

impl Record {
    /// Never fails, since an IP is taken whatever its record says.
    pub(super) fn read(json: &[u8]) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Metadata {
            uid: CompactString,
            resource_version: CompactString,
            labels: Value,
            deletion_timestamp: Value,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Object {
            metadata: Metadata,
            spec: Value,
        }
        let Object { metadata, spec } = serde_json::from_slice(json).unwrap_or_default();
        let stamp = Stamp { uid: metadata.uid, resource_version: metadata.resource_version };
        let Ok(spec) = FloatingIpSpec::deserialize(spec) else {
            return Self { is_off_limits: true, stamp, ..Self::default() };
        };
        let attribute: Value = serde_json::from_str(&spec.attribute.unwrap_or_default()).unwrap_or_default();
        let part = |name| Fields::of(&attribute).ok()?.raw(name)?.as_str().filter(|text| !text.is_empty());
        let policy = match spec.policy {
            0 => Policy::WithPod,
            1 => Policy::Immutable,
            _ => Policy::Never,
        };
        Self {
            holder: Holder {
                key: Key::parse(&spec.key),
                policy,
                node: part("NodeName").map(Into::into),
                uid: part("Uid").map(Uid::new),
            },
            updated: spec.update_time.as_deref().and_then(Moment::parse),
            is_off_limits: metadata.labels.get("reserved").is_some()
                || !metadata.deletion_timestamp.is_null(),
            stamp,
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;
    use kube::core::schema::StructuralSchemaRewriter;
    use schemars::generate::SchemaSettings;
    use serde_json::json;

    use super::*;

    /// A Pool has no `spec`, which kube's derive cannot express.
    fn pool_crd() -> Value {
        let settings = SchemaSettings::openapi3().with(|settings| settings.meta_schema = None);
        let generator = settings.with_transform(StructuralSchemaRewriter).into_generator();
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": POOLS.resource(), "annotations": FloatingIpResource::crd().metadata.annotations},
            "spec": {
                "group": POOLS.group,
                "names": {"kind": POOLS.kind, "plural": POOLS.plural, "singular": "pool"},
                "scope": "Namespaced",
                "versions": [{
                    "name": POOLS.version,
                    "served": true,
                    "storage": true,
                    "schema": {"openAPIV3Schema": generator.into_root_schema_for::<Pool>()},
                    "additionalPrinterColumns": [
                        {"name": "Size", "type": "integer", "jsonPath": ".size"},
                        {"name": "PreAllocate", "type": "boolean", "jsonPath": ".preAllocateIP"},
                    ],
                }],
            },
        })
    }

    #[test]
    fn the_shipped_crds_are_the_ones_that_the_types_give() {
        for (kind, crd) in [(&RECORDS, json!(FloatingIpResource::crd())), (&POOLS, pool_crd())] {
            crate::testing::assert_shipped(&format!("{}.yaml", kind.plural), &crd);
        }
    }

    fn read(object: Value) -> Record {
        Record::read(object.to_string().as_bytes())
    }

    #[test]
    fn a_record_from_galaxy_ipam_is_read_whole_and_written_back_the_same() {
        let spec = json!({
            "key": "pool__pl1_sts_ns1_web_web-0",
            "attribute": r#"{"NodeName":"n1","Uid":"6f1c"}"#,
            "policy": 2,
            "updateTime": "2021-03-04T05:06:07Z",
        });
        let mut old = json!({"metadata": {"labels": {"ipType": "internalIP"}}, "spec": spec});
        old["spec"]["subnet"] = "10.49.27.0/24".into();
        let record = read(old);
        assert!(!record.is_off_limits);
        assert_eq!(json!(record.holder.spec(record.updated.unwrap())), spec);
    }

    #[test]
    fn an_attribute_may_be_partial_or_anything_but_an_unreadable_spec_is_left_alone() {
        for (attribute, node) in [
            (json!(r#"{"nodename":"n1"}"#), Some("n1")),
            (json!(r#"{"NodeName":"","Uid":""}"#), None),
            (json!(""), None),
            (json!("10.0.0.3"), None),
            (json!(null), None),
        ] {
            let record = read(json!({"spec": {"key": "k", "policy": 9, "attribute": attribute}}));
            assert_eq!((record.holder.node.as_deref(), &record.holder.uid), (node, &None));
            assert_eq!((record.holder.policy, record.is_off_limits), (Policy::Never, false));
        }
        assert!(read(json!({"spec": {"key": 7}})).is_off_limits);
    }
}
