//! One object of an inventory, and where it came from.

use std::fmt;
use std::rc::Rc;

use anyhow::anyhow;
use serde_json::Value;

use crate::document::json::{controller_of, text};
use crate::document::{FieldError, Place};
use crate::model::{ApiKind, Moment, Symbol};

pub(super) const TEMPLATE_HASH: &str = "pod-template-hash";

pub(super) struct Source {
    pub name: String,
    /// Kept only if it is small, to find the line of a field.
    pub text: Option<String>,
}

#[derive(Clone)]
pub(super) struct Origin {
    pub source: Rc<Source>,
    /// `None` for the live cluster.
    pub place: Option<Place>,
    /// The object that this one was made from, and the path of its template.
    pub maker: Option<(Symbol, Rc<str>)>,
}

impl Origin {
    pub(super) fn blame(&self, subject: &dyn fmt::Display, error: FieldError) -> anyhow::Error {
        let (subject, error) = match &self.maker {
            Some((maker, template)) => (maker.to_string(), error.under(template)),
            None => (subject.to_string(), error),
        };
        let exact = |place: Place| place.line_of(&error, self.source.text.as_ref()?);
        let line = self.place.map(|place| format!(" line {}:", exact(place).unwrap_or(place.line)));
        anyhow!("{}:{} {subject}: {error}", self.source.name, line.unwrap_or_default())
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub kind: &'static ApiKind,
    /// Empty for a cluster-wide kind.
    pub namespace: Symbol,
    pub name: Symbol,
}

impl Key {
    pub(super) fn new(kind: &'static ApiKind, namespace: &str, name: &str) -> Self {
        Self {
            kind,
            namespace: Symbol::new(if kind.is_namespaced { namespace } else { "" }),
            name: Symbol::new(name),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind.kind, self.namespace, self.name)
    }
}

/// The object stays text, with the few facts that are asked of every pod beside it.
#[derive(Clone)]
pub(super) struct Item {
    pub key: Key,
    pub json: Rc<str>,
    pub origin: Origin,
    /// The object that a later one of the same name was laid over.
    pub earlier: Option<Rc<str>>,
    /// Whether it has been through an API server, and so has its defaults.
    pub is_stored: bool,
    pub is_terminating: bool,
    pub is_finished: bool,
    pub node: Option<Symbol>,
    pub created: Option<Moment>,
    /// The kind and name of its controller. For a pod of a Deployment, that is the Deployment.
    pub owner: Option<(Symbol, Symbol)>,
}

impl Item {
    pub(super) fn new(key: Key, object: &Value, origin: Origin) -> Self {
        let metadata = &object["metadata"];
        let owner = controller_of(object).map(|owner| {
            let (kind, name, hash) =
                (text(&owner["kind"]), text(&owner["name"]), &metadata["labels"][TEMPLATE_HASH]);
            let deployment = hash.as_str().and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-'));
            let (kind, name) =
                deployment.filter(|_| kind == "ReplicaSet").map_or((kind, name), |name| ("Deployment", name));
            (Symbol::new(kind), Symbol::new(name))
        });
        Self {
            key,
            json: object.to_string().into(),
            origin,
            earlier: None,
            is_stored: !text(&metadata["resourceVersion"]).is_empty(),
            is_terminating: !metadata["deletionTimestamp"].is_null(),
            created: Moment::parse(text(&metadata["creationTimestamp"])),
            is_finished: matches!(text(&object["status"]["phase"]), "Succeeded" | "Failed"),
            node: Some(text(&object["spec"]["nodeName"])).filter(|name| !name.is_empty()).map(Symbol::new),
            owner,
        }
    }

    pub(super) fn value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    pub(super) fn is_owned_by(&self, kind: &str) -> bool {
        self.owner.as_ref().is_some_and(|(owner, _)| owner.as_str() == kind)
    }

    /// What people would call the pod's workload, if it has one.
    pub(super) fn workload(&self) -> Option<Symbol> {
        let of_owner = || {
            self.owner
                .as_ref()
                .map(|(kind, name)| Symbol::new(&format!("{kind} {}/{name}", self.key.namespace)))
        };
        self.origin.maker.as_ref().map(|(maker, _)| maker.clone()).or_else(of_owner)
    }

    pub(super) fn is_from_the_cluster(&self) -> bool {
        self.origin.place.is_none()
    }

    pub(super) fn blame(&self, error: FieldError) -> anyhow::Error {
        self.origin.blame(&self.key, error)
    }

    /// The origin of what is made from the template at `path`.
    pub(super) fn as_maker(&self, path: &str) -> Origin {
        Origin { maker: Some((Symbol::new(&self.key.to_string()), path.into())), ..self.origin.clone() }
    }
}
