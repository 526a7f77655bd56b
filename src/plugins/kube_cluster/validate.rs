//! Defaults and validation: from what is stored to a [`Cluster`].

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use super::cluster::{CleanUp, Cluster, ReplicaType, Restart, Scheduling};
use super::resource::{ReplicaSpec, SchedulingPolicy, Spec, Stored};
use super::schema::{SCHEMAS, Schema};
use super::template::{Amounts, Requirements, Template};
use crate::{FieldError, Quantity, from_value, within};

const DEFAULT_MAIN_CONTAINER: &str = "kubenode";
const LONGEST_LABEL: usize = 63;
/// The files list every pod, and must fit in a ConfigMap of 1 MiB.
const MOST_PODS: u32 = 3000;
const TYPES: &str = "spec.clusterReplicaSpec";

const RESTARTS: [(&str, Restart); 4] = [
    ("Always", Restart::Always),
    ("OnFailure", Restart::OnFailure),
    ("Never", Restart::Never),
    ("ExitCode", Restart::ExitCode),
];
const CLEAN_UPS: [(&str, CleanUp); 3] =
    [("All", CleanUp::All), ("Running", CleanUp::Running), ("None", CleanUp::None)];

pub(super) fn validate(stored: &Stored) -> Result<Cluster, FieldError> {
    dns_label("metadata.name", &stored.id.name)?;
    let spec = Spec::deserialize(&stored.spec).map_err(|error| FieldError::new("spec", error.to_string()))?;
    let schemas = Vec::from_iter(SCHEMAS.iter().map(|schema| schema.layout().cluster_type).zip(0..));
    let schema_index = one_of("spec.clusterType", &spec.cluster_type, &schemas)?;
    let schema = SCHEMAS[schema_index];
    let main_container = given(spec.main_container).unwrap_or_else(|| DEFAULT_MAIN_CONTAINER.to_owned());

    let mut types: BTreeMap<String, ReplicaType> = BTreeMap::new();
    for (name, replica_spec) in spec.cluster_replica_spec {
        let label = name.to_ascii_lowercase();
        dns_label(TYPES, &label)?;
        if let Some(twin) = types.get(&label) {
            let message = format!("the types {:?} and {name:?} differ only in case", twin.name);
            return Err(FieldError::new(TYPES, message));
        }
        let of_type = replica_type(&name, replica_spec, schema, &main_container)
            .map_err(|error| error.under(&format!("{TYPES}.{name}")))?;
        types.insert(label, of_type);
    }
    let layout = schema.layout();
    let mut head = types.remove(&layout.head_type.to_ascii_lowercase()).ok_or_else(|| {
        FieldError::new(
            TYPES,
            format!("a {} cluster needs the type {}", layout.cluster_type, layout.head_type),
        )
    })?;
    head.name = layout.head_type.to_owned();

    let policy = spec.run_policy.unwrap_or_default();
    let seconds = |field: &str, value: Option<i64>| Ok(count(field, value)?.map(Duration::from_secs));
    let cluster = Cluster {
        id: stored.id.clone(),
        layout,
        schema_index,
        main_container,
        head,
        workers: types.into_values().collect(),
        is_suspended: policy.suspend,
        clean_up: given(policy.clean_up).map_or(Ok(CleanUp::All), |name| {
            one_of("spec.runPolicy.CleanKubeNodePolicy", &name, &CLEAN_UPS)
        })?,
        backoff_limit: count("spec.runPolicy.backoffLimit", policy.backoff_limit)?,
        deadline: seconds("spec.runPolicy.activeDeadlineSeconds", policy.active_deadline_seconds)?,
        time_to_live: seconds(
            "spec.runPolicy.ttlSecondsAfterFinished",
            policy.ttl_seconds_after_finished.map(i64::from),
        )?,
        scheduling: scheduling(policy.scheduling_policy.unwrap_or_default())
            .map_err(|error| error.under("spec.runPolicy.schedulingPolicy"))?,
    };
    check_sizes(&cluster)?;
    Ok(cluster)
}

fn replica_type(
    name: &str,
    spec: ReplicaSpec,
    schema: &dyn Schema,
    main_container: &str,
) -> Result<ReplicaType, FieldError> {
    let is_head = name.eq_ignore_ascii_case(schema.layout().head_type);
    let replicas = count("replicas", spec.replicas)?.unwrap_or(1);
    if is_head && replicas == 0 {
        return Err(FieldError::new("replicas", "the head type needs a replica; see spec.runPolicy.suspend"));
    }
    let restart = given(spec.restart_policy)
        .map_or(Ok(Restart::Always), |name| one_of("restartPolicy", &name, &RESTARTS))?;
    let template = from_value(&spec.template).map_err(|error| error.under("template"))?;
    check_template(&template, schema, main_container).map_err(|error| error.under("template.spec"))?;
    let of_type = ReplicaType {
        name: name.to_owned(),
        label: name.to_ascii_lowercase(),
        is_head,
        replicas,
        restart,
        template,
    };
    schema.validate(&of_type)?;
    Ok(of_type)
}

fn check_template(template: &Template, schema: &dyn Schema, main_container: &str) -> Result<(), FieldError> {
    let spec = &template.spec;
    let main = spec.container(main_container).ok_or_else(|| {
        FieldError::new("containers", format!("none is named {main_container:?}; see spec.mainContainer"))
    })?;
    if let Some(path) = schema.layout().mount_paths().find(|path| main.mounts_at(path)) {
        let message = format!("{main_container:?} mounts a volume at {path}, which berth needs for its own");
        return Err(FieldError::new("containers", message));
    }
    for (field, containers) in [("containers", &spec.containers), ("initContainers", &spec.init_containers)] {
        for (position, container) in containers.iter().enumerate() {
            let at = |child: &str| format!("{field}[{position}].{child}");
            if container.image.trim().is_empty() {
                return Err(FieldError::new(at("image"), "is missing"));
            }
            check_requirements(&at("resources"), container.resources.as_ref())?;
            for (position, port) in container.ports.iter().enumerate() {
                within(&at(&format!("ports[{position}].containerPort")), port.container_port, 1..=65535)?;
            }
        }
    }
    check_requirements("resources", spec.resources.as_ref())
}

fn check_requirements(path: &str, requirements: Option<&Requirements>) -> Result<(), FieldError> {
    let Some(Requirements { requests, limits, .. }) = requirements else { return Ok(()) };
    check_amounts(&format!("{path}.requests"), requests)?;
    check_amounts(&format!("{path}.limits"), limits)
}

fn check_amounts(path: &str, amounts: &Amounts) -> Result<(), FieldError> {
    amounts.iter().try_for_each(|(name, amount)| {
        let complaint =
            |error: serde_json::Error| FieldError::new(format!("{path}[{name:?}]"), error.to_string());
        Quantity::deserialize(amount).map(drop).map_err(complaint)
    })
}

fn scheduling(policy: SchedulingPolicy) -> Result<Scheduling, FieldError> {
    policy.min_resources.iter().try_for_each(|amounts| check_amounts("minResources", amounts))?;
    Ok(Scheduling {
        min_available: count("minAvailable", policy.min_available)?,
        min_resources: policy.min_resources,
        queue: given(policy.queue),
        priority_class: given(policy.priority_class),
        timeout_seconds: count("scheduleTimeoutSeconds", policy.schedule_timeout_seconds)?,
    })
}

fn check_sizes(cluster: &Cluster) -> Result<(), FieldError> {
    let size = cluster.size();
    if size > MOST_PODS {
        return Err(FieldError::new(TYPES, format!("the replicas add up to more than {MOST_PODS}")));
    }
    if let Some(least) = cluster.scheduling.min_available.filter(|least| *least > size) {
        let message = format!("{least} is more than the {size} replicas of all types");
        return Err(FieldError::new("spec.runPolicy.schedulingPolicy.minAvailable", message));
    }
    let mut last_names =
        cluster.types().map(|of_type| cluster.member_name(of_type, of_type.replicas.saturating_sub(1)));
    match last_names.find(|name| name.len() > LONGEST_LABEL) {
        Some(name) => Err(FieldError::new(
            TYPES,
            format!("the pod and service name {name:?} is longer than {LONGEST_LABEL} characters"),
        )),
        None => Ok(()),
    }
}

fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

fn count<Signed: Into<i64>, Unsigned: TryFrom<i64>>(
    path: &str,
    value: Option<Signed>,
) -> Result<Option<Unsigned>, FieldError> {
    let unsigned =
        |value: i64| value.try_into().map_err(|_| FieldError::new(path, format!("{value} is negative")));
    value.map(Into::into).map(unsigned).transpose()
}

fn one_of<T: Copy>(path: &str, name: &str, choices: &[(&str, T)]) -> Result<T, FieldError> {
    choices.iter().find(|(known, _)| *known == name).map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(known, _)| *known).collect();
        FieldError::new(path, format!("{name:?} is not one of {}", names.join(", ")))
    })
}

fn dns_label(path: &str, name: &str) -> Result<(), FieldError> {
    let is_label = name.len() <= LONGEST_LABEL
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && !name.ends_with('-')
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    let rule = "up to 63 letters, digits and hyphens, with a letter first and no hyphen last";
    is_label
        .then_some(())
        .ok_or_else(|| FieldError::new(path, format!("{name:?} is not a DNS-1035 label: {rule}")))
}
