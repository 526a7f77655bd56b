mod faults;
mod gangs;
mod life_cycle;
mod objects;
mod plugin;
mod rig;
mod schemas;
mod validation;

use serde_json::{Value, json};

use crate::testing::With;

const NOTHING: [&str; 0] = [];
const DEMO_PODS: [&str; 3] = ["demo-controller-0", "demo-cpu-0", "demo-cpu-1"];

fn template(container: Value) -> Value {
    json!({"spec": {"containers": [json!({"name": "kubenode", "image": "node"}).with(container)]}})
}

fn requesting(requests: Value) -> Value {
    json!({"template": template(json!({"resources": {"requests": requests}}))})
}

fn pod_spec(spec: Value) -> Value {
    json!({"template": {"spec": spec}})
}

fn replicas(count: i32) -> Value {
    json!({"replicas": count, "template": template(json!({}))})
}

fn cluster(cluster_type: &str, types: Value) -> Value {
    json!({
        "apiVersion": "kubecluster.org/v1alpha1",
        "kind": "KubeCluster",
        "metadata": {"name": "demo", "namespace": "default"},
        "spec": {"clusterType": cluster_type, "clusterReplicaSpec": types},
    })
}

fn demo() -> Value {
    cluster("slurm", json!({"Controller": replicas(1), "Cpu": replicas(2)}))
}

fn pbs() -> Value {
    cluster("pbspro", json!({"Server": {"template": template(json!({}))}, "Cpu": replicas(2)}))
}

fn of_type(name: &str, fields: Value) -> Value {
    json!({"spec": {"clusterReplicaSpec": {name: fields}}})
}

fn of_both_types(fields: Value) -> Value {
    of_type("Controller", fields.clone()).with(of_type("Cpu", fields))
}

fn restarting(policy: &str) -> Value {
    of_both_types(json!({"restartPolicy": policy}))
}

fn scaled_to(count: i32) -> Value {
    of_type("Cpu", json!({"replicas": count}))
}

fn run_policy(fields: Value) -> Value {
    json!({"spec": {"runPolicy": fields}})
}

fn scheduling(fields: Value) -> Value {
    run_policy(json!({"schedulingPolicy": fields}))
}

fn suspended(suspend: bool) -> Value {
    run_policy(json!({"suspend": suspend}))
}
