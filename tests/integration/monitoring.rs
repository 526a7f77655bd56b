//! A real Prometheus, with the token, the rules and the dashboard of the Prometheus overlay.

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::cluster::{http_get, project_file};
use crate::support::control_plane::ControlPlane;
use crate::support::https::{Port, curl};
use crate::support::objects::{With, loose_crd, node, pod};
use crate::support::proxy::{Faults, Proxy};
use crate::support::scheduler::Scheduler;
use crate::support::volumes::local_storage;
use crate::support::wait::eventually;

/// Other projects' dashboards need these names, though they break Prometheus's conventions.
const INHERITED_NAMES: [&str; 3] = ["local_volume_group_total", "local_device_total", "galaxy_ip_counter"];

fn expressions(value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) if fields.contains_key("expr") => {
            vec![fields["expr"].as_str().unwrap().to_owned()]
        }
        Value::Object(fields) => fields.values().flat_map(expressions).collect(),
        Value::Array(items) => items.iter().flat_map(expressions).collect(),
        _ => Vec::new(),
    }
}

/// Every metric in these expressions has a selector.
fn metrics_in(expression: &str) -> Vec<&str> {
    let before_braces = expression.match_indices('{').map(|(at, _)| &expression[..at]);
    before_braces
        .filter_map(|text| text.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_').next())
        .collect()
}

#[tokio::test]
async fn prometheus_scrapes_over_https_and_finds_every_metric_that_the_rules_and_the_dashboard_name() {
    let plane = ControlPlane::with_controllers("serviceaccount-token").await;
    let (api, file) = (&plane.api, |name: &str| plane.dir().join(name).display().to_string());
    let operators = ["ServiceMonitor", "PrometheusRule"]
        .map(|kind| loose_crd("monitoring.coreos.com/v1", kind, "Namespaced"));
    api.create_all(operators.into_iter().chain([loose_crd(
        "csi.aliyun.com/v1alpha1",
        "NodeLocalStorage",
        "Cluster",
    )]))
    .await;
    plane.install_crds().await;
    plane.install_overlay("prometheus").await;
    plane.install_berth_with(&["floating-ip", "kube-cluster", "prometheus", "queues"]).await;
    plane
        .kubectl(&[
            "apply",
            "-f",
            &project_file("examples/floating-ip.yaml"),
            "-f",
            &project_file("examples/slurm.yaml"),
            "-f",
            &project_file("examples/queues.yaml"),
        ])
        .await;
    api.create_all([node("n", "64", "64Gi"), local_storage("n", &[("ssd", 1)], &[("/dev/a", "ssd", 1)])])
        .await;
    api.create_all([pod("huge", "99", "1Gi")]).await;

    let config = project_file("config/all-plugins.yaml");
    let proxy = Proxy::start(&plane, Faults::default()).await;
    let kubeconfig = format!("--kubeconfig={}", proxy.kubeconfig.display());
    let (mut berth, target) = Scheduler::serving_https(config.as_ref(), &[&kubeconfig]).await;
    api.refusal_of("huge", "Insufficient cpu").await;
    eventually("the gang to be bound", async || {
        api.try_get("/api/v1/namespaces/default/pods/demo-cpu-1").await.ok()?["spec"].get("nodeName").cloned()
    })
    .await;

    let installed = async |path: &str| {
        api.get(&format!("/apis/monitoring.coreos.com/v1/namespaces/berth-system/{path}/berth")).await
    };
    let (rules, monitor) =
        (installed("prometheusrules").await["spec"].take(), installed("servicemonitors").await);
    let endpoint = &monitor["spec"]["endpoints"][0];
    let secret = &endpoint["authorization"]["credentials"];
    let template = format!("--template={{{{index .data {} | base64decode}}}}", secret["key"]);
    let token = eventually("the token", async || {
        let output = plane
            .try_kubectl(&["get", "secret", secret["name"].as_str()?, "--namespace=berth-system", &template])
            .await;
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    });
    let job = json!({
        "job_name": "berth",
        "scheme": endpoint["scheme"],
        "authorization": {"credentials": token.await},
        "tls_config": {"insecure_skip_verify": endpoint["tlsConfig"]["insecureSkipVerify"]},
        "static_configs": [{"targets": [target]}],
    });
    let global = json!({"global": {"scrape_interval": "1s"}, "rule_files": [file("rules.json")]});
    fs::write(file("rules.json"), rules.to_string()).unwrap();
    fs::write(file("prometheus.json"), global.with(json!({"scrape_configs": [job]})).to_string()).unwrap();
    let port = Port::reserve();
    let _prometheus = Scheduler::spawn(Command::new("prometheus").args([
        format!("--config.file={}", file("prometheus.json")),
        format!("--storage.tsdb.path={}", file("tsdb")),
        format!("--web.listen-address=127.0.0.1:{}", port.number()),
    ]));
    let query = async |expression: &str| {
        let url = format!("http://127.0.0.1:{}/api/v1/query", port.number());
        curl(&url, &["--data-urlencode", &format!("query={expression}")])
            .await
            .1
            .parse::<Value>()
            .unwrap_or_default()
    };

    let dashboard: Value =
        include_str!("../../manifests/components/prometheus/dashboard.json").parse().unwrap();
    let all = [expressions(&rules), expressions(&dashboard)].concat();
    assert!(all.len() > 20);
    for expression in all.iter().map(|it| it.replace("$__rate_interval", "1m").replace("$job", "berth")) {
        let names = metrics_in(&expression);
        assert!(!names.is_empty(), "{expression}");
        for name in names {
            eventually(&format!("a series of {name}"), async || {
                query(name).await["data"]["result"].get(0).cloned()
            })
            .await;
        }
        assert_eq!(query(&expression).await["status"], "success", "{expression}");
    }
    assert_eq!(query("up").await["data"]["result"][0]["value"][1], "1");

    let checked = Command::new("promtool").args(["check", "rules", &file("rules.json")]).output().unwrap();
    assert!(checked.status.success(), "{checked:?}");
    fs::write(file("metrics"), http_get(&berth.address().await, "/metrics").await.1).unwrap();
    let linted = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(File::open(file("metrics")).unwrap())
        .output();
    let complaints = String::from_utf8(linted.unwrap().stderr).unwrap();
    let culprits: Vec<_> = complaints.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(
        culprits.len() == INHERITED_NAMES.len() && culprits.iter().all(|name| INHERITED_NAMES.contains(name)),
        "{complaints}"
    );
}
