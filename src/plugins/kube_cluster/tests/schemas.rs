//! Slurm's and PBS's files and pods.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::rig::Rig;
use super::*;
use crate::testing::on;

fn lines_with(file: &str, start: &str) -> Vec<String> {
    file.lines().filter(|line| line.starts_with(start)).map(str::to_owned).collect()
}

fn env_of(container: &Value) -> Vec<String> {
    let variables = container["env"].as_array().unwrap().iter().map(|variable| {
        let value = variable["value"].as_str().or(variable["valueFrom"]["fieldRef"]["fieldPath"].as_str());
        format!("{}={}", variable["name"].as_str().unwrap(), value.unwrap())
    });
    variables.collect()
}

fn main_of(rig: &Rig, pod: &str) -> Value {
    rig.get("Pod", pod)["spec"]["containers"][0].clone()
}

fn key_of(rig: &Rig) -> Value {
    rig.get("Secret", "demo-munge")["data"]["munge.key"].clone()
}

fn with_ports(controller: u16, worker: u16) -> Value {
    json!({"ports": [{"name": "slurmctl-port", "containerPort": controller}, {"name": "slurmd-port", "containerPort": worker}]})
}

#[test]
fn a_slurm_node_has_its_pods_size() {
    for (requests, size) in [
        (json!({"cpu": 2, "memory": "2Gi"}), "CPUs=2 RealMemory=2000 Gres=gpu:0"),
        (json!({}), "CPUs=8 RealMemory=32000 Gres=gpu:0"),
        (json!({"cpu": "100m", "memory": "512Mi"}), "CPUs=1 RealMemory=500 Gres=gpu:0"),
        (json!({"cpu": "2900m", "memory": "1"}), "CPUs=2 RealMemory=1 Gres=gpu:0"),
        (json!({"a.example/gpu-memory": 64, "nvidia.com/gpu": 4}), "CPUs=8 RealMemory=32000 Gres=gpu:4"),
        (json!({"gpu\nProlog=/bin/evil": 1}), "CPUs=8 RealMemory=32000 Gres=gpu:1"),
    ] {
        let conf = Rig::new(demo().with(of_type("Cpu", requesting(requests)))).file("slurm.conf");
        let nodes = [0, 1]
            .map(|index| format!("NodeName=demo-cpu-{index} NodeAddr=demo-cpu-{index} {size} State=UNKNOWN"));
        assert_eq!(lines_with(&conf, "NodeName"), nodes);
        assert!(!conf.contains("evil"));
    }
}

#[test]
fn slurm_pods_get_the_ports_and_environment_of_slurm_conf() {
    let own_env =
        json!({"env": [{"name": "SLURM_ROLE", "value": "mine"}, {"name": "OWN", "value": "$(LOCAL_NAME)"}]});
    let worker =
        template(json!({"resources": {"requests": {"cpu": "1500m", "memory": "2Gi"}}}).with(own_env));
    let rig = Rig::new(
        demo().with(of_type("Controller", json!({"template": template(with_ports(6817, 6818))}))).with(
            of_type(
                "Cpu",
                json!({"template": worker})
                    .with(pod_spec(json!({"initContainers": [{"name": "own", "image": "i"}]}))),
            ),
        ),
    );
    let conf = rig.file("slurm.conf");
    assert!(conf.starts_with("ClusterName=demo\nSlurmctldHost=demo-controller-0(demo-controller-0)\nSlurmctldPort=6817\nSlurmdPort=6818\n"));
    let (pod, main) = (rig.get("Pod", "demo-cpu-0"), main_of(&rig, "demo-cpu-0"));
    assert_eq!(
        (&main["ports"], &pod["spec"]["dnsPolicy"]),
        (&with_ports(6817, 6818)["ports"], &json!("ClusterFirstWithHostNet"))
    );
    let common = "LOCAL_NAME=metadata.name LOCAL_IP=status.podIP SLURM_CONTROLLER_ADDRESS=demo-controller-0 \
        SLURM_CONF=/etc/slurm/slurm.conf SLURM_ROLE=Cpu SLURM_WORKER_REPLICAS=2 SLURMCTL_PORT=6817 SLURMD_PORT=6818";
    assert_eq!(
        env_of(&main).join(" "),
        format!("{common} LOCAL_CPU=1500m LOCAL_MEM=2Gi LOCAL_GPU=0 OWN=$(LOCAL_NAME)")
    );
    assert_eq!(pod["spec"]["initContainers"].as_array().unwrap().len(), 1);
    assert_eq!(env_of(&pod["spec"]["initContainers"][0]).join(" "), common);
}

#[test]
fn the_files_follow_the_spec_in_a_stable_order_and_keep_the_ports_and_the_key() {
    let mut rig = Rig::running(demo());
    let (ports, key) = (main_of(&rig, "demo-cpu-0")["ports"].clone(), key_of(&rig));
    assert!(
        ports
            .as_array()
            .unwrap()
            .iter()
            .all(|port| (10_000..=20_000).contains(&port["containerPort"].as_i64().unwrap()))
    );
    rig.restart().edit(scaled_to(11).with(of_type("Big", json!({"template": template(with_ports(1, 2))}))));
    let nodes = lines_with(&rig.file("slurm.conf"), "NodeName");
    let names: Vec<_> = nodes.iter().map(|line| line.split(['=', ' ']).nth(1).unwrap()).collect();
    assert_eq!((names.len(), names[0], names[3], names[11]), (12, "demo-big-0", "demo-cpu-2", "demo-cpu-10"));
    assert!(rig.file("slurm.conf").contains(&format!("SlurmdPort={}\n", ports[1]["containerPort"])));
    assert_eq!((&main_of(&rig, "demo-cpu-10")["ports"], key_of(&rig)), (&ports, key));
}

#[test]
fn the_munge_key_is_random_and_only_in_a_secret() {
    let (rig, other) = (Rig::new(demo()), Rig::new(demo()));
    let key = BASE64_STANDARD.decode(key_of(&rig).as_str().unwrap()).unwrap();
    assert_eq!(key.len(), 1024);
    assert!(key.iter().collect::<std::collections::BTreeSet<_>>().len() > 200);
    assert_ne!(key_of(&rig), key_of(&other));
    let files = rig.get("ConfigMap", "demo");
    let keys: Vec<_> = files["data"].as_object().unwrap().keys().collect();
    assert_eq!(
        keys,
        ["controller-entrypoint", "hostNetWorkNodesList", "ready", "slurm.conf", "worker-entrypoint"]
    );
    assert_eq!(files["binaryData"], Value::Null);
}

#[test]
fn with_host_networking_the_files_are_ready_once_the_pods_have_nodes() {
    let mut rig = Rig::new(demo().with(of_both_types(pod_spec(json!({"hostNetwork": true})))));
    assert_eq!([rig.file("ready"), rig.file("hostNetWorkNodesList")], ["false".into(), DEMO_PODS.join(",")]);
    rig.patch("Pod", "demo-controller-0", on("a.example")).patch("Pod", "demo-cpu-0", on("b"));
    assert_eq!([rig.file("ready"), rig.file("hostNetWorkNodesList")], ["false", "demo-cpu-1"]);
    assert_eq!(rig.patch("Pod", "demo-cpu-1", on("c\nProlog=/bin/evil")).file("ready"), "false");
    let conf = rig.patch("Pod", "demo-cpu-1", on("c")).file("slurm.conf");
    assert!(conf.contains("SlurmctldHost=a.example(demo-controller-0)\n"), "{conf}");
    assert!(conf.contains("NodeName=demo-cpu-1 NodeAddr=demo-cpu-1 NodeHostname=c CPUs"), "{conf}");
    assert_eq!([rig.file("ready"), rig.edit(scaled_to(3)).file("ready")], ["true"; 2]);
    let mounts = main_of(&rig, "demo-cpu-0")["volumeMounts"].clone();
    assert_eq!(mounts[0], json!({"name": "demo", "mountPath": "/etc/kubecluster", "readOnly": true}));
}

#[test]
fn with_host_networking_pods_beyond_the_quorum_are_not_waited_for_but_the_head_is() {
    let on_hosts = of_both_types(pod_spec(json!({"hostNetwork": true})));
    let mut rig = Rig::new(demo().with(on_hosts).with(scheduling(json!({"minAvailable": 1}))));
    assert_eq!(rig.patch("Pod", "demo-cpu-0", on("b")).file("ready"), "false");
    assert_eq!(rig.patch("Pod", "demo-controller-0", on("a")).file("ready"), "true");
}

#[test]
fn an_init_image_adds_the_copying_container_for_its_type_of_cluster() {
    let inits = |rig: &Rig, pod| rig.get("Pod", pod)["spec"]["initContainers"].clone();
    assert_eq!(inits(&Rig::new(demo()), "demo-cpu-0"), Value::Null);
    let args = json!({"initImage": {"slurm": "copier"}, "initMaxTries": 7, "initContainer": {"imagePullPolicy": "Always"}});
    assert_eq!(inits(&Rig::with(args.clone(), [pbs()]), "demo-cpu-0"), Value::Null);
    let rig = Rig::with(args, [demo()]);
    let (head, worker) = (&inits(&rig, "demo-controller-0")[0], &inits(&rig, "demo-cpu-0")[0]);
    assert_eq!(
        [&worker["name"], &worker["image"], &worker["imagePullPolicy"]],
        ["init-slurm", "copier", "Always"]
    );
    assert_eq!(
        [&head["args"], &worker["args"]],
        [&json!(["", "7", "/etc/slurm/."]), &json!(["demo-controller-0", "7", "/etc/slurm/."])]
    );
    assert_eq!(
        worker["resources"],
        json!({"requests": {"cpu": "50m", "memory": "10Mi"}, "limits": {"cpu": "100m", "memory": "20Mi"}})
    );
    assert_eq!(worker["volumeMounts"][1], json!({"name": "slurm-config-dir", "mountPath": "/mnt/share"}));
    assert_eq!(
        inits(&Rig::with(json!({"initImage": "any"}), [pbs()]), "demo-cpu-0")[0]["name"],
        "init-pbspro"
    );
}

#[test]
fn pbs_gets_its_files_and_its_server_knows_every_pod() {
    let mut rig = Rig::new(pbs());
    let common = "PBS_SERVER=demo-server-0\nPBS_EXEC=/opt/pbs\nPBS_HOME=/var/spool/pbs\nPBS_START_MOM=1\nPBS_START_COMM=1\n";
    assert_eq!(
        rig.file("pbs-server.conf"),
        format!("{common}PBS_START_SERVER=1\nPBS_START_SCHED=1\nPBS_CORE_LIMIT=unlimited\n")
    );
    assert_eq!(rig.file("pbs-worker.conf"), format!("{common}PBS_START_SERVER=0\nPBS_START_SCHED=0\n"));
    assert_eq!((rig.file("privConfig"), rig.names("Secret")), ("$clienthost demo-server-0\n".into(), vec![]));
    let scripts = ["demo-server-0", "demo-cpu-0"].map(|pod| main_of(&rig, pod)["command"][1].clone());
    assert_eq!(scripts, ["/etc/kubecluster/entrypoint.sh", "/etc/kubecluster/worker-entrypoint.sh"]);
    assert_eq!(env_of(&main_of(&rig, "demo-cpu-0"))[2], "PBS_SERVER_ADDRESS=demo-server-0");
    let script = rig.edit(scaled_to(1)).file("entrypoint.sh");
    assert_eq!(
        script.strip_prefix(&rig.file("worker-entrypoint.sh")),
        Some("\n#node demo-server-0\n#node demo-cpu-0\n")
    );
}
