//! A pass's requests. Each write to an existing object names its UID, so none can reach a stranger's.

use std::sync::Arc;

use serde_json::{Value, json};

use super::super::child::{Child, Key, Kind};
use super::super::labels;
use super::super::life_cycle::ClusterEvent;
use super::super::plan::FAILED_VALIDATION;
use super::super::resource::KUBE_CLUSTERS;
use super::super::supply::{Write, name_taken};
use super::pass::{Halt, Pass};
use crate::{ApiKind, IoError, Request};

/// The CRD lets any field through in a template, so a misspelt one would vanish in silence.
const STRICTLY: &str = "?fieldValidation=Strict";

/// The object has changed or gone since the watch showed it.
fn is_overtaken(error: &IoError) -> bool {
    matches!(error.status(), Some(404 | 409))
}

fn failed(reason: &'static str, action: &str, kind: &ApiKind, name: &str, error: &IoError) -> Halt {
    let hint = if error.to_string().contains(" cannot ") && error.status() == Some(403) {
        "; berth's rights are in manifests/components/kube-cluster"
    } else {
        ""
    };
    Halt::Failed(ClusterEvent::warning(
        reason,
        format!("cannot {action} {} {name}: {error}{hint}", kind.kind),
    ))
}

fn deletion(path: String, uid: &str) -> Request {
    Request::delete(
        path,
        json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background"}).to_string(),
    )
}

fn update(path: String, uid: &str, version: &str, mut patch: Value) -> Request {
    patch["metadata"]["uid"] = uid.into();
    patch["metadata"]["resourceVersion"] = version.into();
    Request::merge_patch(path, patch.to_string())
}

fn parse(reply: &[u8]) -> Value {
    serde_json::from_slice(reply).unwrap_or_default()
}

fn version_of(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap_or_default()
}

impl Pass<'_> {
    fn collection(&self, kind: Kind) -> String {
        kind.api().collection(&self.stored.id.namespace)
    }

    fn path(&self, (kind, name): &Key) -> String {
        format!("{}/{name}", self.collection(*kind))
    }

    async fn send(&self, kind: &ApiKind, verb: &str, request: Request) -> Result<Vec<u8>, IoError> {
        let reply = self.reconciler.handle.io.send(request).await;
        let result = match &reply {
            Ok(_) => "ok",
            Err(error) if error.status() == Some(409) => "conflict",
            Err(_) => "error",
        };
        self.reconciler.counters.writes.with_label_values(&[kind.kind, verb, result]).inc();
        reply
    }

    async fn get(&self, kind: &ApiKind, name: &str) -> Result<Option<Value>, Halt> {
        let path = format!("{}/{name}", kind.collection(&self.stored.id.namespace));
        match self.reconciler.handle.io.send(Request::get(path)).await {
            Ok(reply) => Ok(Some(parse(&reply))),
            Err(error) if error.status() == Some(404) => Ok(None),
            Err(error) => Err(failed("FailedGet", "read", kind, name, &error)),
        }
    }

    fn expect_change(&self, key: &Key, before: Option<&Arc<Child>>) {
        self.reconciler.known().expect_change(&self.stored.id, key, before, self.now);
    }

    fn expect_nothing(&self, key: &Key) {
        self.remember(|memory| memory.expect_nothing(key));
    }

    fn outdated(&self, version: &str) -> Halt {
        self.remember(|memory| memory.outdated.push(version.to_owned()));
        Halt::Behind
    }

    pub(super) async fn confirm_version(&self) -> Result<(), Halt> {
        match self.get(&KUBE_CLUSTERS, &self.stored.id.name).await? {
            Some(latest) if version_of(&latest) == self.stored.version() => Ok(()),
            _ => Err(self.outdated(self.stored.version())),
        }
    }

    /// Returns the new version.
    pub(super) async fn patch_cluster(
        &self,
        subresource: &str,
        version: String,
        patch: Value,
    ) -> Result<String, Halt> {
        let id = &self.stored.id;
        let request = update(format!("{}{subresource}", id.path()), id.uid.as_str(), &version, patch);
        match self.send(id.kind, "patch", request).await {
            Ok(reply) => {
                let latest = version_of(&parse(&reply)).to_owned();
                if latest != version {
                    self.outdated(&version);
                }
                Ok(latest)
            }
            Err(error) if is_overtaken(&error) => Err(self.outdated(&version)),
            Err(error) => Err(failed("FailedUpdate", "update", id.kind, &id.name, &error)),
        }
    }

    pub(super) async fn delete_cluster(&self) -> Result<(), Halt> {
        let id = &self.stored.id;
        match self.send(id.kind, "delete", deletion(id.path(), id.uid.as_str())).await {
            Err(error) if !is_overtaken(&error) => {
                Err(failed("FailedDelete", "delete", id.kind, &id.name, &error))
            }
            _ => Err(self.outdated(self.stored.version())),
        }
    }

    /// Asks whether the API server would take the pod. Only a fault in the pod itself counts: a quota or a
    /// webhook may answer otherwise later.
    pub(super) async fn try_out(&self, pod: &Value) -> Result<(), Halt> {
        let path = format!("{}{STRICTLY}&dryRun=All", self.collection(Kind::Pod));
        let Err(error) = self.reconciler.handle.io.send(Request::create(path, pod.to_string())).await else {
            return Ok(());
        };
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        match error.status() {
            Some(400 | 422) if !error.to_string().contains("denied") => Err(Halt::Invalid(
                ClusterEvent::warning(FAILED_VALIDATION, format!("the template of {name}: {error}")),
            )),
            Some(400..500) => Ok(()),
            _ => Err(failed("FailedCreate", "check", Kind::Pod.api(), name, &error)),
        }
    }

    pub(super) async fn delete(&self, child: &Arc<Child>) -> Result<(), Halt> {
        let request = deletion(self.path(&child.key()), &child.uid);
        self.change(child, "delete", "FailedDelete", request).await
    }

    pub(super) async fn write(&self, write: &Write) -> Result<(), Halt> {
        match write {
            Write::Create(kind, object) => self.create(*kind, object).await,
            Write::Update(child, patch) => {
                let request = update(self.path(&child.key()), &child.uid, &child.version, patch.clone());
                self.change(child, "patch", "FailedUpdate", request).await
            }
        }
    }

    async fn change(
        &self,
        child: &Arc<Child>,
        verb: &str,
        reason: &'static str,
        request: Request,
    ) -> Result<(), Halt> {
        self.expect_change(&child.key(), Some(child));
        match self.send(child.kind.api(), verb, request).await {
            Ok(_) => Ok(()),
            Err(error) if is_overtaken(&error) => Err(Halt::Behind),
            Err(error) => {
                self.expect_nothing(&child.key());
                Err(failed(reason, verb, child.kind.api(), &child.name, &error))
            }
        }
    }

    async fn create(&self, kind: Kind, object: &Value) -> Result<(), Halt> {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let key = (kind, name.to_owned());
        let strictly = if kind == Kind::Pod { STRICTLY } else { "" };
        let request = Request::create(format!("{}{strictly}", self.collection(kind)), object.to_string());
        self.expect_change(&key, None);
        let Err(error) = self.send(kind.api(), "create", request).await else { return Ok(()) };
        self.expect_nothing(&key);
        // A quota's own conflict is a 409 too, and then there is no such object.
        let is_ours = if error.status() == Some(409) { self.claim(&key).await? } else { None };
        Err(match is_ours {
            Some(true) => Halt::Behind,
            Some(false) => Halt::NameTaken(name_taken(kind, name)),
            None => failed("FailedCreate", "create", kind.api(), name, &error),
        })
    }

    /// Whether the cluster owns the object of that name, if there is one. If so, the watch is made to show it.
    pub(super) async fn claim(&self, key: &Key) -> Result<Option<bool>, Halt> {
        let (kind, name) = key;
        let Some(object) = self.get(kind.api(), name).await? else { return Ok(None) };
        let own = Child::read(*kind, &object).filter(|child| child.owner_uid == self.stored.id.uid.as_str());
        let Some(child) = own else { return Ok(Some(false)) };
        if !child.is_labelled {
            let patch = json!({"metadata": {"labels": {labels::CONTROLLER: labels::CONTROLLER_NAME}}});
            let request = update(self.path(key), &child.uid, version_of(&object), patch);
            let reply = self.send(kind.api(), "patch", request).await;
            reply.map_err(|error| failed("FailedUpdate", "label", kind.api(), name, &error))?;
        }
        self.expect_change(key, None);
        Ok(Some(true))
    }
}
