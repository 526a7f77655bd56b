//! The pod and the service of one slot.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::child::{Kind, REPLACEMENTS};
use super::cluster::{Cluster, Layout, ReplicaType};
use super::labels;
use super::roster::Slot;
use super::schema::{FILES_PATH, SECRET_PATH, SHARE_PATH};
use super::settings::Settings;
use super::template::{Container, PodSpec, Port, Requirements, Strings};
use super::{gang, objects};

const COPY_SCRIPT: &str = include_str!("schema/copy.sh");

pub(super) struct Members<'a> {
    pub cluster: &'a Cluster,
    pub settings: &'a Settings,
    /// The schema's.
    pub ports: &'a [Port],
}

/// The names of the volumes that berth adds to a pod.
struct Volumes {
    files: String,
    share: String,
    secret: Option<String>,
}

impl Members<'_> {
    fn layout(&self) -> &'static Layout {
        self.cluster.layout
    }

    fn labels(&self, slot: &Slot) -> Strings {
        let mut all = objects::labels(self.cluster);
        all.extend([
            (labels::CLUSTER_TYPE.to_owned(), self.layout().cluster_type.to_owned()),
            (labels::REPLICA_TYPE.to_owned(), slot.of_type.label.clone()),
            (labels::REPLICA_INDEX.to_owned(), slot.index.to_string()),
        ]);
        all
    }

    /// The template's, and those of the schema's that it lacks.
    fn main_ports(&self, of_type: &ReplicaType) -> Vec<Port> {
        let own = self.cluster.main_of(of_type).map_or(&[][..], |main| &main.ports);
        let is_lacking =
            |port: &&Port| !own.iter().any(|own| own.name == port.name || own.clashes_with(port));
        own.iter().chain(self.ports.iter().filter(is_lacking)).cloned().collect()
    }

    pub(super) fn service(&self, slot: &Slot) -> Value {
        let (ports, mut seen) = (self.main_ports(slot.of_type), BTreeSet::new());
        let ports = ports.iter().filter(|port| seen.insert((port.container_port, port.protocol()))).map(|port| {
            let (protocol, number) = (port.protocol(), port.container_port);
            let by_number = format!("{}-{number}", protocol.to_ascii_lowercase());
            json!({"name": if port.name.is_empty() { &by_number } else { &port.name }, "port": number, "protocol": protocol})
        });
        let mut service = objects::shell(self.cluster, Kind::Service, &slot.name, self.labels(slot));
        // The daemons look each other up before they are ready.
        service["spec"] = json!({
            "clusterIP": "None",
            "publishNotReadyAddresses": true,
            "selector": self.labels(slot),
            "ports": ports.collect::<Vec<_>>(),
        });
        service
    }

    /// `replacements` is their count so far, if the pod is one.
    pub(super) fn pod(&self, slot: &Slot, replacements: Option<u32>) -> Value {
        let (of_type, mut metadata) = (slot.of_type, slot.of_type.template.metadata.clone());
        metadata.labels.extend(self.labels(slot));
        metadata.labels.remove(labels::ROLE);
        metadata
            .labels
            .extend(of_type.is_head.then(|| (labels::ROLE.to_owned(), labels::HEAD_ROLE.to_owned())));
        metadata.annotations.extend(replacements.map(|count| (REPLACEMENTS.to_owned(), count.to_string())));
        let mut spec = self.pod_spec(of_type);
        if let Some((back_end, scheduler)) = self.settings.gangs() {
            gang::enrol(&mut metadata, self.cluster, of_type, back_end);
            if spec.text("schedulerName").is_none() {
                spec.set("schedulerName", scheduler);
            }
        }
        let mut pod = objects::shell(self.cluster, Kind::Pod, &slot.name, metadata.labels);
        pod["metadata"]["annotations"] = json!(metadata.annotations);
        pod["metadata"]["finalizers"] = json!(metadata.finalizers);
        pod["spec"] = json!(spec);
        pod
    }

    fn pod_spec(&self, of_type: &ReplicaType) -> PodSpec {
        let (cluster, layout, mut spec) = (self.cluster, self.layout(), of_type.template.spec.clone());
        spec.set("restartPolicy", of_type.restart.on_the_pod());
        spec.set("dnsPolicy", "ClusterFirstWithHostNet");
        let volumes = self.add_volumes(&mut spec);
        let changes = cluster.schema().pod_changes(cluster, of_type, self.ports);
        let from_field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let literal = |(name, value): &(&str, String)| json!({"name": name, "value": value});
        let mut env = vec![from_field("LOCAL_NAME", "metadata.name"), from_field("LOCAL_IP", "status.podIP")];
        env.extend(changes.env.iter().map(literal));
        let single_file =
            |key, path| json!({"name": volumes.files, "mountPath": path, "subPath": key, "readOnly": true});
        let files = json!({"name": volumes.files, "mountPath": FILES_PATH, "readOnly": true});

        spec.init_containers.extend(self.copier(of_type));
        for container in &mut spec.init_containers {
            add_env(container, env.clone());
            add_mounts(container, [files.clone(), json!({"name": volumes.share, "mountPath": SHARE_PATH})]);
        }
        for container in spec.init_containers.iter_mut().take(of_type.template.spec.init_containers.len()) {
            add_mounts(container, [single_file(changes.configuration, layout.configuration_path)]);
        }

        let pod_context = spec.rest.get("securityContext").cloned().unwrap_or_default();
        for main in spec.containers.iter_mut().filter(|container| container.name == cluster.main_container) {
            main.command = vec!["/bin/bash".to_owned(), format!("{FILES_PATH}/{}", changes.script)];
            main.args.clear();
            main.ports = self.main_ports(of_type);
            add_env(main, env.iter().cloned().chain(changes.main_env.iter().map(literal)).collect());
            add_mounts(main, [files.clone(), json!({"name": volumes.share, "mountPath": layout.share_path})]);
            add_mounts(
                main,
                volumes
                    .secret
                    .iter()
                    .map(|name| json!({"name": name, "mountPath": SECRET_PATH, "readOnly": true})),
            );
            let setting =
                |field: &str| main.security_context.get(field).unwrap_or(&pod_context[field]).clone();
            if setting("runAsUser").is_null() && setting("runAsNonRoot") != true {
                main.security_context.insert("runAsUser".to_owned(), 0.into());
            }
        }
        spec
    }

    fn add_volumes(&self, spec: &mut PodSpec) -> Volumes {
        let mut add = |wish: &str, source: &str, content: Value| {
            let is_free = |name: &String| !spec.volumes.iter().any(|volume| volume["name"] == *name);
            let mut names =
                std::iter::once(wish.to_owned()).chain((1..).map(|number| format!("{wish}-{number}")));
            let name = names.find(is_free).unwrap_or_default();
            spec.volumes.push(json!({"name": name, source: content}));
            name
        };
        let name = self.cluster.name();
        Volumes {
            files: add(name, "configMap", json!({"name": name, "defaultMode": 0o777})),
            share: add(self.layout().share_volume, "emptyDir", json!({})),
            secret: self
                .cluster
                .secret_name()
                .map(|name| add(&name, "secret", json!({"secretName": name, "defaultMode": 0o400}))),
        }
    }

    /// The init container that brings the software, if the args ask for one.
    fn copier(&self, of_type: &ReplicaType) -> Option<Container> {
        let layout = self.layout();
        let mut copier = self.settings.init_container(layout.cluster_type)?;
        if copier.name.is_empty() {
            copier.name = format!("init-{}", layout.cluster_type);
        }
        if copier.command.is_empty() {
            let awaited = if of_type.is_head { String::new() } else { self.cluster.head_name() };
            copier.command = ["sh", "-c", COPY_SCRIPT, &copier.name].map(str::to_owned).into();
            copier.args = [awaited, self.settings.init_tries().to_string()].into();
            copier.args.extend(layout.software.iter().map(|&path| path.to_owned()));
        }
        let usual = json!({"requests": {"cpu": "50m", "memory": "10Mi"}, "limits": {"cpu": "100m", "memory": "20Mi"}});
        copier.resources = copier.resources.or_else(|| Requirements::deserialize(usual).ok());
        Some(copier)
    }
}

/// berth's variables go first, so that the template's can refer to them.
fn add_env(container: &mut Container, mut env: Vec<Value>) {
    container.env.retain(|own| !env.iter().any(|added| added["name"] == own["name"]));
    env.append(&mut container.env);
    container.env = env;
}

fn add_mounts(container: &mut Container, mounts: impl IntoIterator<Item = Value>) {
    for mount in mounts {
        if !container.mounts_at(mount["mountPath"].as_str().unwrap_or_default()) {
            container.volume_mounts.push(mount);
        }
    }
}
