use serde_json::{Value, json};

use super::{HOSTILE, has_controls};
use crate::support::cluster::project_file;
use crate::support::command::{berth, berth_reading};
use crate::support::control_plane::ControlPlane;
use crate::support::objects::{With, node, pod};

#[tokio::test]
async fn the_exit_code_says_whether_all_fit_and_files_come_from_folders_or_standard_input() {
    let (demo, nodes) = (project_file("examples/demo"), project_file("examples/demo/nodes.yaml"));
    let (code, text, complaints) = berth(&["simulate", &demo]).await;
    assert_eq!(code, Some(3), "{complaints}");
    assert!(
        text.contains("PodGroup default/sweep reached 2 of 3")
            && text.ends_with("18 of 23 pending pods fit.\n"),
        "{text}"
    );

    let input = format!("{}\n{}", pod("p", "1", "1Gi"), json!({"apiVersion": "v1", "kind": "Secret"}));
    let (code, json, complaints) =
        berth_reading(input.as_bytes(), &["simulate", &nodes, "-", "-o", "json"]).await;
    assert_eq!((code, complaints.as_str()), (Some(0), "skipped: 1 Secret (v1)\n"));
    let report: Value = json.parse().unwrap();
    assert_eq!(
        report["pods"],
        json!([{"namespace": "default", "name": "p", "node": report["pods"][0]["node"].as_str(), "message": ""}])
    );
    let (_, yaml, _) = berth_reading(input.as_bytes(), &["simulate", &nodes, "-", "-oyaml"]).await;
    assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), report);

    let (code, _, complaints) = berth(&["simulate", "absent.yaml"]).await;
    assert!(code == Some(1) && complaints.starts_with("error: cannot read absent.yaml: "), "{complaints}");
}

#[tokio::test]
async fn control_characters_do_not_reach_the_terminal() {
    let objects = [
        node(HOSTILE, "1", "1Gi"),
        pod(HOSTILE, "1", "1Mi"),
        json!({"apiVersion": "example.com/v1", "kind": HOSTILE}),
    ];
    let input: String = objects.iter().map(Value::to_string).collect();
    for format in ["text", "json", "yaml"] {
        let (_, out, complaints) =
            berth_reading(input.as_bytes(), &["simulate", "-", "--show-pods", "-o", format]).await;
        assert!(
            out.contains("onerror") && complaints.contains("onerror") && !has_controls(&(complaints + &out)),
            "{out}"
        );
        if format != "text" {
            assert_eq!(serde_saphyr::from_str::<Value>(&out).unwrap()["pods"][0]["name"], HOSTILE);
        }
    }
    let (_, _, complaints) =
        berth_reading(pod(HOSTILE, HOSTILE, "1").to_string().as_bytes(), &["simulate", "-"]).await;
    assert!(complaints.contains("is not a quantity") && !has_controls(&complaints), "{complaints}");
}

#[tokio::test]
async fn it_starts_from_the_live_cluster_and_writes_nothing() {
    let plane = ControlPlane::with_controllers("deployment,replicaset").await;
    let (api, kubeconfig) = (&plane.api, format!("--kubeconfig={}", plane.kubeconfig().display()));
    api.create_all([node("a", "4", "8Gi"), node("b", "1", "8Gi")]).await;
    let web = |replicas: u32| {
        let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod("", "1", "1Gi")["spec"]});
        let spec =
            json!({"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template});
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "namespace": "default"}, "spec": spec})
    };
    api.create_all([pod("db", "2", "1Gi").with(json!({"spec": {"nodeName": "a"}})), web(2)]).await;
    plane.kubectl(&["wait", "deployment/web", "--for=jsonpath={.status.replicas}=2"]).await;
    let before = plane.kubectl(&["get", "pods,nodes", "-ojson"]).await;

    let last_line = async |input: &str, args: &[&str]| {
        let (code, text, complaints) = berth_reading(
            input.as_bytes(),
            &[&["simulate", "--cluster", &kubeconfig][..], args, if input.is_empty() { &[] } else { &["-"] }]
                .concat(),
        )
        .await;
        (code, text.lines().last().unwrap_or(&complaints).to_owned())
    };
    assert_eq!(last_line("", &[]).await, (Some(0), "2 of 2 pending pods fit.".into()));
    assert_eq!(last_line(&web(4).to_string(), &[]).await, (Some(3), "3 of 4 pending pods fit.".into()));
    assert_eq!(last_line("", &["--drain=a"]).await, (Some(3), "1 of 3 pending pods fit.".into()));
    assert_eq!(
        last_line("", &["--drain=a", "--add-nodes=a=1"]).await,
        (Some(0), "3 of 3 pending pods fit.".into())
    );
    assert_eq!(plane.kubectl(&["get", "pods,nodes", "-ojson"]).await, before);
    assert_eq!(
        last_line("", &["-"]).await,
        (Some(1), "error: standard input is empty: it holds no object\n".into())
    );

    api.create_all([pod("stuck", "99", "1Gi")]).await;
    assert_eq!(last_line("", &[]).await, (Some(3), "2 of 3 pending pods fit.".into()));
    assert_eq!(last_line(&web(3).to_string(), &[]).await, (Some(0), "3 of 3 pending pods fit.".into()));
    assert_eq!(
        last_line(&web(9).to_string(), &["--nodes-needed=a"]).await,
        (Some(0), "It takes 2 more nodes like a.".into())
    );
    let (code, line) = last_line("", &["--more-replicas=deployment/web"]).await;
    assert!(
        code == Some(0) && line.starts_with("There is room for 1 more replica of Deployment default/web."),
        "{line}"
    );
    let urgent =
        pod("urgent", "3", "1Gi").with(json!({"spec": {"priorityClassName": "system-cluster-critical"}}));
    assert_eq!(
        last_line(&urgent.to_string(), &[]).await,
        (Some(4), "3 of 3 pending pods fit, but only by evicting 1 pod.".into())
    );
}
