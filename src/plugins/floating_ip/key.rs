//! Whom an IP is for, as a record's `spec.key` says it.
//!
//! ```text
//! [pool__<pool>_]<kind>_<namespace>_<app>_<pod>    a pod
//! dp_<namespace>_<app>_   or   pool__<pool>_       kept for a future Deployment pod
//! ```

use std::fmt;

use compact_str::CompactString;

const POOL_PREFIX: &str = "pool__";
pub(super) const DEPLOYMENT: &str = "dp";
pub(super) const STATEFUL_SET: &str = "sts";
/// The kind and the app of a pod with no owner.
pub(super) const NO_OWNER: &str = "NULL";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct PodName {
    pub namespace: CompactString,
    pub name: CompactString,
}

/// Any text parses, and displays as it was. Parts that a key lacks are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub pool: CompactString,
    pub kind: CompactString,
    pub namespace: CompactString,
    pub app: CompactString,
    pub pod: CompactString,
    /// What follows the pool, if that has no meaning.
    pub rest: CompactString,
}

/// A key's first part, for an owner's kind or the API's `appType`.
pub(super) fn kind_in_key(kind: &str) -> CompactString {
    match kind.to_lowercase().as_str() {
        "statefulset" | "statefulsets" => STATEFUL_SET.into(),
        "replicaset" | "deployment" => DEPLOYMENT.into(),
        "null" => NO_OWNER.into(),
        other => other.into(),
    }
}

pub(super) fn check_pool_name(pool: &str) -> Result<(), String> {
    if pool.contains('_') { Err(format!("pool name {pool:?} must not contain '_'")) } else { Ok(()) }
}

impl Key {
    pub(super) fn parse(text: &str) -> Self {
        let in_pool = text.strip_prefix(POOL_PREFIX).and_then(|rest| rest.split_once('_'));
        let (pool, rest) = in_pool.filter(|(pool, _)| !pool.is_empty()).unwrap_or(("", text));
        match *rest.splitn(5, '_').collect::<Vec<_>>() {
            [kind, namespace, app, pod] if ![kind, namespace, app].contains(&"") => Self {
                kind: kind.into(),
                namespace: namespace.into(),
                app: app.into(),
                pod: pod.into(),
                ..Self::of_pool(pool)
            },
            _ => Self { rest: rest.into(), ..Self::of_pool(pool) },
        }
    }

    pub(super) fn of_pool(pool: &str) -> Self {
        Self { pool: pool.into(), ..Self::default() }
    }

    pub(super) fn of_deployment(namespace: &str, name: &str) -> Self {
        Self { kind: DEPLOYMENT.into(), namespace: namespace.into(), app: name.into(), ..Self::default() }
    }

    /// `owner` is the kind and name of the pod's first owner.
    pub(super) fn of_pod(
        pod: &PodName,
        owner: Option<(&str, &str)>,
        has_several_owners: bool,
        pool: &str,
    ) -> Result<Self, String> {
        check_pool_name(pool)?;
        let (kind, app) = match owner {
            None => (NO_OWNER, NO_OWNER),
            Some(("ReplicaSet", _)) if has_several_owners => return Err("unsupported app type".to_owned()),
            Some(("ReplicaSet", name)) => (DEPLOYMENT, name.rsplit_once('-').map_or(name, |(app, _)| app)),
            Some(other) => other,
        };
        if [kind, app].iter().any(|part| part.is_empty() || part.contains('_')) {
            return Err(format!("unsupported app type: owner {kind:?} {app:?} cannot be part of a key"));
        }
        Ok(Self {
            kind: kind_in_key(kind),
            namespace: pod.namespace.clone(),
            app: app.into(),
            pod: pod.name.clone(),
            ..Self::of_pool(pool)
        })
    }

    pub(super) fn pod_name(&self) -> Option<PodName> {
        (!self.pod.is_empty()).then(|| PodName { namespace: self.namespace.clone(), name: self.pod.clone() })
    }

    pub(super) fn is_of_deployment(&self) -> bool {
        self.kind == DEPLOYMENT
    }

    /// The same key without its pod.
    pub(super) fn workload(&self) -> Self {
        Self { pod: CompactString::default(), ..self.clone() }
    }

    /// The key under which this one's pool, or else its Deployment, keeps spare IPs.
    pub(super) fn spares(&self) -> Option<Self> {
        match self.pool.as_str() {
            "" => self.is_of_deployment().then(|| self.workload()),
            pool => Some(Self::of_pool(pool)),
        }
    }

    pub(super) fn is_spare(&self) -> bool {
        self.pod.is_empty() && self.spares().as_ref() == Some(self)
    }

    /// The number that ends the pod's name.
    pub(super) fn ordinal(&self) -> Option<i64> {
        self.pod.rsplit('-').next()?.parse().ok()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { pool, kind, namespace, app, pod, rest } = self;
        if !pool.is_empty() {
            write!(f, "{POOL_PREFIX}{pool}_")?;
        }
        if kind.is_empty() { f.write_str(rest) } else { write!(f, "{kind}_{namespace}_{app}_{pod}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(pod: &str, owner: Option<(&str, &str)>, several: bool, pool: &str) -> Result<String, String> {
        let key = Key::of_pod(&PodName { namespace: "ns1".into(), name: pod.into() }, owner, several, pool)?;
        assert_eq!(Key::parse(&key.to_string()), key);
        Ok(key.to_string())
    }

    #[test]
    fn cases_1_and_2_a_key_names_the_pool_and_the_first_owner() {
        for (pod, owner, pool, expected) in [
            ("dp-xxx-yyy", Some(("ReplicaSet", "dp-xxx")), "pl1", "pool__pl1_dp_ns1_dp_dp-xxx-yyy"),
            ("tapp-1", Some(("TApp", "tapp")), "", "tapp_ns1_tapp_tapp-1"),
            ("pod1", None, "", "NULL_ns1_NULL_pod1"),
            ("web-0", Some(("StatefulSet", "web")), "", "sts_ns1_web_web-0"),
            ("rs-abc", Some(("ReplicaSet", "rs")), "", "dp_ns1_rs_rs-abc"),
        ] {
            assert_eq!(key(pod, owner, false, pool).unwrap(), expected);
        }
    }

    #[test]
    fn a_pod_whose_key_would_not_parse_back_is_refused() {
        assert_eq!(key("a", Some(("ReplicaSet", "dp-x")), true, "").unwrap_err(), "unsupported app type");
        assert_eq!(
            key("a", None, false, "my_pool").unwrap_err(),
            "pool name \"my_pool\" must not contain '_'"
        );
        for owner in [("Job", "my_job"), ("My_Kind", "job"), ("ReplicaSet", "-x")] {
            assert!(key("a", Some(owner), false, "").unwrap_err().ends_with("cannot be part of a key"));
        }
    }

    #[test]
    fn any_text_survives_parsing_and_only_two_forms_are_spare() {
        let spare = ["dp_ns1_dp_", "pool__pl1_"];
        let others =
            ["", "___", "x", "a_b_c_d_e", "pool__", "pool__p", "pool___a_b_c_d", "pool__p_x", "sts_n_a_"];
        for text in spare.into_iter().chain(others).chain(["pool__p_dp_n_a_"]) {
            let key = Key::parse(text);
            assert_eq!(key.to_string(), text);
            assert_eq!((key.is_spare(), key.pod_name()), (spare.contains(&text), None), "{text}");
        }
    }
}
