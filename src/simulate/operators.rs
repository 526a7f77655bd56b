//! Making the pods of CronJobs, and of other projects' workloads, from one table of paths.

use foldhash::HashMap;
use serde_json::{Value, json};

use super::Inventory;
use super::checks::check_template;
use super::inventory::{POD, check_readable};
use super::item::{Item, Key};
use super::rollout::Strategy;
use super::workloads::{count, label, pin_to_its_node};
use crate::document::FieldError;
use crate::document::json::{at, entries, field, items, set_default, text};
use crate::model::{ApiKind, Kind, Symbol};

/// Pods from one template. An empty path stands for a field that the kind lacks.
#[derive(Clone, Copy)]
struct PodSet {
    /// The paths below start here. With `.*`, each entry of that list or map is a set.
    at: &'static str,
    /// The first that is there counts.
    templates: &'static [&'static str],
    count: &'static str,
    at_least: &'static str,
    at_most: &'static str,
    /// So many of the count are in another set.
    less: usize,
    times: &'static str,
    /// How many of them the gang needs. The default is all.
    needed: &'static str,
}

const SET: PodSet = PodSet {
    at: "spec",
    templates: &["template"],
    count: "replicas",
    at_least: "",
    at_most: "",
    less: 0,
    times: "",
    needed: "",
};

#[derive(Clone, Copy)]
pub(super) struct Operator {
    pub kind: &'static ApiKind,
    sets: &'static [PodSet],
    /// The label in which its pods have its name. Without one, their owner is named after it.
    label: &'static str,
    is_a_gang: bool,
    /// The number of gangs, each with all the sets.
    gangs: &'static str,
    quorum: &'static str,
    queue: &'static str,
    priority_class: &'static str,
    suspend: &'static str,
}

pub(super) const CRON_JOB: &ApiKind = &ApiKind::namespaced("batch", "v1", "CronJob", "cronjobs");

const PLAIN: Operator = Operator {
    kind: CRON_JOB,
    sets: &[SET],
    label: "",
    is_a_gang: false,
    gangs: "",
    quorum: "",
    queue: "",
    priority_class: "",
    suspend: "spec.suspend",
};
const GANG: Operator = Operator { is_a_gang: true, ..PLAIN };
const KUBEFLOW: Operator = Operator {
    sets: &[PodSet { at: "spec.mpiReplicaSpecs.*", ..SET }],
    label: "training.kubeflow.org/job-name",
    quorum: "spec.runPolicy.schedulingPolicy.minAvailable",
    queue: "spec.runPolicy.schedulingPolicy.queue",
    priority_class: "spec.runPolicy.schedulingPolicy.priorityClass",
    suspend: "spec.runPolicy.suspend",
    ..GANG
};

pub(super) static OPERATORS: [Operator; 10] = [
    Operator {
        sets: &[PodSet { at: "spec.jobTemplate.spec", count: "parallelism", at_most: "completions", ..SET }],
        ..PLAIN
    },
    Operator { kind: &ApiKind::namespaced("argoproj.io", "v1alpha1", "Rollout", "rollouts"), ..PLAIN },
    Operator {
        kind: &ApiKind::namespaced("batch.volcano.sh", "v1alpha1", "Job", "jobs"),
        sets: &[PodSet { at: "spec.tasks.*", needed: "minAvailable", ..SET }],
        label: "volcano.sh/job-name",
        quorum: "spec.minAvailable",
        queue: "spec.queue",
        priority_class: "spec.priorityClassName",
        ..GANG
    },
    Operator {
        kind: &ApiKind::namespaced("kubeflow.org", "v1", "PyTorchJob", "pytorchjobs"),
        sets: &[PodSet { at: "spec.pytorchReplicaSpecs.*", ..SET }],
        ..KUBEFLOW
    },
    Operator {
        kind: &ApiKind::namespaced("kubeflow.org", "v1", "TFJob", "tfjobs"),
        sets: &[PodSet { at: "spec.tfReplicaSpecs.*", ..SET }],
        ..KUBEFLOW
    },
    Operator { kind: &ApiKind::namespaced("kubeflow.org", "v1", "MPIJob", "mpijobs"), ..KUBEFLOW },
    Operator { kind: &ApiKind::namespaced("kubeflow.org", "v2beta1", "MPIJob", "mpijobs"), ..KUBEFLOW },
    Operator {
        kind: &ApiKind::namespaced("jobset.x-k8s.io", "v1alpha2", "JobSet", "jobsets"),
        sets: &[PodSet {
            at: "spec.replicatedJobs.*",
            templates: &["template.spec.template"],
            count: "template.spec.parallelism",
            at_most: "template.spec.completions",
            times: "replicas",
            ..SET
        }],
        label: "jobset.sigs.k8s.io/jobset-name",
        ..GANG
    },
    Operator {
        kind: &ApiKind::namespaced("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet", "leaderworkersets"),
        sets: &[
            PodSet {
                at: "spec.leaderWorkerTemplate",
                templates: &["leaderTemplate", "workerTemplate"],
                count: "",
                ..SET
            },
            PodSet {
                at: "spec.leaderWorkerTemplate",
                templates: &["workerTemplate"],
                count: "size",
                less: 1,
                ..SET
            },
        ],
        label: "leaderworkerset.sigs.k8s.io/name",
        gangs: "spec.replicas",
        ..GANG
    },
    Operator {
        kind: &ApiKind::namespaced("ray.io", "v1", "RayCluster", "rayclusters"),
        sets: &[
            PodSet { at: "spec.headGroupSpec", count: "", ..SET },
            PodSet {
                at: "spec.workerGroupSpecs.*",
                at_least: "minReplicas",
                at_most: "maxReplicas",
                times: "numOfHosts",
                ..SET
            },
        ],
        label: "ray.io/cluster",
        ..GANG
    },
];

/// One set of one object.
struct Replicas {
    name: String,
    path: String,
    template: Value,
    count: usize,
    needed: usize,
}

impl PodSet {
    fn read(&self, object: &Value, checks_fields: bool) -> Result<Vec<Replicas>, FieldError> {
        let read_one = |(path, key, set): (String, String, &Value)| {
            self.read_one(set, &path, key, checks_fields).map_err(|error| error.under(&path))
        };
        let Some(path) = self.at.strip_suffix(".*") else {
            return Ok(vec![read_one((self.at.to_owned(), String::new(), field(object, self.at)))?]);
        };
        let listed = items(field(object, path))
            .iter()
            .enumerate()
            .map(|(index, set)| (format!("{path}[{index}]"), index.to_string(), set));
        listed
            .chain(
                entries(field(object, path))
                    .map(|(key, set)| (format!("{path}.{key}"), key.to_lowercase(), set)),
            )
            .map(read_one)
            .collect()
    }

    fn read_one(
        &self,
        set: &Value,
        path: &str,
        key: String,
        checks_fields: bool,
    ) -> Result<Replicas, FieldError> {
        let found = self
            .templates
            .iter()
            .map(|path| (*path, field(set, path)))
            .find(|(_, template)| template.is_object());
        let (inner, template) = found.ok_or_else(|| {
            FieldError::new(self.templates.last().copied().unwrap_or_default(), "is missing")
        })?;
        let checked = check_readable(Some(Kind::Pod), template)
            .and_then(|()| if checks_fields { check_template(template) } else { Ok(()) });
        checked.map_err(|error| error.under(inner))?;
        let least = count(set, self.at_least, 0)?;
        let each = count(set, self.count, if self.at_least.is_empty() { 1 } else { 0 })?
            .max(least)
            .min(count(set, self.at_most, u64::MAX)?);
        let all = each.saturating_sub(self.less).saturating_mul(count(set, self.times, 1)?);
        let name = set["name"].as_str().or(set["groupName"].as_str()).map_or(key, str::to_owned);
        Ok(Replicas {
            name,
            path: format!("{path}.{inner}"),
            template: template.clone(),
            count: all,
            needed: count(set, self.needed, all as u64)?,
        })
    }
}

impl Operator {
    fn replicas(&self, object: &Value, checks_fields: bool) -> Result<Vec<Replicas>, FieldError> {
        let mut all = Vec::new();
        self.sets.iter().try_for_each(|set| set.read(object, checks_fields).map(|read| all.extend(read)))?;
        let path = self.sets.first().map_or("", |set| set.at.trim_end_matches(".*"));
        if all.is_empty() { Err(FieldError::new(path, "is missing")) } else { Ok(all) }
    }

    /// The name of the object of this kind that the pod would be from.
    fn maker_of(&self, pod: &Item) -> Option<Symbol> {
        if self.label.is_empty() {
            let (kind, name) = pod.owner.as_ref()?;
            let is_between = if self.kind == CRON_JOB { "Job" } else { "ReplicaSet" } == kind.as_str();
            return Some(Symbol::new(name.rsplit_once('-').filter(|_| is_between)?.0));
        }
        pod.json
            .contains(self.label)
            .then(|| pod.value()["metadata"]["labels"][self.label].as_str().map(Symbol::new))?
    }
}

fn has_ended(object: &Value) -> bool {
    let is_final = |state: &Value| {
        matches!(text(state), "Succeeded" | "Completed" | "Failed" | "Aborted" | "Terminated")
    };
    is_final(&object["status"]["state"]["phase"])
        || (object["kind"] != "Rollout"
            && items(&object["status"]["conditions"])
                .iter()
                .any(|it| it["status"] == "True" && is_final(&it["type"])))
}

impl Inventory {
    /// In a replay, the pods that an object has made are all that it makes.
    pub(super) fn expand_for_operators(&mut self, is_a_replay: bool) -> anyhow::Result<()> {
        for operator in &OPERATORS {
            let (keys, mut owned) =
                (self.keys(operator.kind, |it| !it.is_terminating), HashMap::<_, Vec<Key>>::default());
            for pod in self.of_kind(POD).filter(|pod| !keys.is_empty() && !pod.is_finished) {
                operator.maker_of(pod).into_iter().for_each(|name| {
                    owned.entry((pod.key.namespace.clone(), name)).or_default().push(pod.key.clone())
                });
            }
            for key in keys {
                let pods = owned.remove(&(key.namespace.clone(), key.name.clone())).unwrap_or_default();
                let Some(item) = self.get(&key).filter(|_| !is_a_replay || pods.is_empty()).cloned() else {
                    continue;
                };
                if key.kind != CRON_JOB {
                    self.expand(operator, &item, pods)?;
                } else if item.is_stored && item.earlier.is_none() {
                    self.warnings.push("a CronJob from a dump starts no new run here".to_owned());
                } else {
                    self.expand(operator, &item, Vec::new())?;
                }
            }
        }
        Ok(())
    }

    /// Unless a dump has all its pods, they are all made anew.
    fn expand(&mut self, operator: &Operator, item: &Item, old: Vec<Key>) -> anyhow::Result<()> {
        let (object, key, blame) = (item.value(), &item.key, |error| item.blame(error));
        let sets = operator.replicas(&object, !item.is_stored).map_err(blame)?;
        let sum = |of: fn(&Replicas) -> usize| sets.iter().map(of).fold(0, usize::saturating_add);
        let gangs = count(&object, operator.gangs, 1).map_err(blame)?;
        let (wanted, quorum) = (
            sum(|it| it.count).saturating_mul(gangs),
            count(&object, operator.quorum, sum(|it| it.needed) as u64).map_err(blame)?,
        );
        let is_as_dumped = item.is_stored && item.earlier.is_none();
        if wanted == 0 || (is_as_dumped && (has_ended(&object) || old.len() >= wanted)) {
            return Ok(());
        }
        self.check_room_for(wanted, item.json.len() / sets.len())
            .map_err(|why| blame(FieldError::new("spec", why)))?;
        self.note_if_suspended(key, field(&object, operator.suspend));
        let strategy = Strategy::of(&object, wanted).map_err(blame)?.filter(|_| !is_as_dumped);
        let (old, mark) = (self.keep_for_rollout(old, strategy.is_some()), self.mark());
        let (owner, mut numbers) = (
            json!({"apiVersion": key.kind.api_version(), "kind": key.kind.kind, "name": key.name, "uid": object["metadata"]["uid"], "controller": true}),
            HashMap::default(),
        );
        for (gang, set) in (0..gangs).flat_map(|gang| sets.iter().map(move |set| (gang, set))) {
            let (mut pod, origin) = (set.template.clone(), item.as_maker(&set.path));
            let name =
                if operator.gangs.is_empty() { key.name.to_string() } else { format!("{}-{gang}", key.name) };
            *at(&mut pod, &["metadata", "ownerReferences"]) = json!([owner]);
            operator.describe(&mut pod, &object, &name, quorum);
            let prefix = if set.name.is_empty() { name } else { format!("{name}-{}", set.name) };
            let next: &mut usize = numbers.entry(prefix.clone()).or_default();
            for _ in 0..set.count {
                let mut names = std::iter::repeat_with(|| {
                    Key::new(POD, &key.namespace, &format!("{prefix}-{}", std::mem::replace(next, *next + 1)))
                });
                names
                    .find(|key| self.get(key).is_none())
                    .into_iter()
                    .try_for_each(|key| self.make(key, pod.clone(), &origin))?;
            }
        }
        self.start_rollout(key, strategy, old, self.pods_since(mark));
        Ok(())
    }
}

impl Operator {
    /// Gives a pod what its operator would. A template that names a group of its own keeps that.
    fn describe(&self, pod: &mut Value, object: &Value, gang: &str, quorum: usize) {
        pin_to_its_node(pod);
        if !self.label.is_empty() {
            label(pod, self.label, text(&object["metadata"]["name"]));
        }
        if self.is_a_gang && quorum > 1 {
            label(
                pod,
                "pod-group.scheduling.sigs.k8s.io/name",
                format!("{}-{gang}", self.kind.kind.to_lowercase()),
            );
            label(pod, "pod-group.scheduling.sigs.k8s.io/min-available", quorum);
        }
        for (path, from) in [
            (&["metadata", "annotations", "scheduling.volcano.sh/queue-name"][..], self.queue),
            (&["spec", "priorityClassName"], self.priority_class),
            (&["spec", "schedulerName"], "spec.schedulerName"),
            (&["metadata", "creationTimestamp"], "metadata.creationTimestamp"),
        ] {
            set_default(pod, path, field(object, from));
        }
    }
}
