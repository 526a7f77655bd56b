//! The commands and snippets in the docs.

use std::fs;

use serde_json::{Value, json};

use crate::support::cluster::project_file;
use crate::support::command::{berth, berth_reading};
use crate::support::control_plane::ControlPlane;
use crate::support::objects::{With, namespace, node, pod};

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

fn deployment(namespace: &str, name: &str) -> Value {
    let labels = json!({"app": name});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": namespace, "name": name}, "spec": {
        "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}},
    }})
}

#[tokio::test]
async fn every_command_in_the_page_on_switching_runs_in_order() {
    let plane = ControlPlane::start().await;
    plane.api.create_all(["volcano-system", "scheduler-plugins"].map(namespace)).await;
    let others = [
        deployment("volcano-system", "volcano-scheduler"),
        deployment("scheduler-plugins", "scheduler-plugins-scheduler"),
        deployment("scheduler-plugins", "scheduler-plugins-controller"),
    ];
    plane.api.create_all(others).await;
    let scripts = blocks(include_str!("../../docs/switching.md"), "sh");
    assert!(scripts.len() > 5);
    for script in scripts {
        let script = script.replace("--for 10m", "--for 1s");
        let output = plane.program("bash").args(["-euo", "pipefail", "-c", &script]).output().await.unwrap();
        let [printed, complaints] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert!(output.status.success(), "{script}\n{printed}\n{complaints}");
    }
    let left = plane.kubectl(&["get", "deployments,clusterroles,leases", "-A", "--output=name"]).await;
    assert!(!left.contains("berth"), "{left}");
}

/// A snippet is a configuration, whole objects, or the metadata of a pod.
#[tokio::test]
async fn every_yaml_snippet_loads_and_every_link_leads_somewhere() {
    let (folder, mut snippets) = (tempfile::tempdir().unwrap(), 0);
    let pages = fs::read_dir(project_file("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.chain(["README.md", "CHANGELOG.md"].map(|page| project_file(page).into()));
    for path in pages.filter(|path| path.extension().is_some_and(|it| it == "md")) {
        let page = fs::read_to_string(&path).unwrap();
        for snippet in blocks(&page, "yaml") {
            let value: Value =
                serde_saphyr::from_str(snippet).unwrap_or_else(|error| panic!("{path:?}: {error}"));
            let (code, _, complaints) = if value["kind"] == "KubeSchedulerConfiguration" {
                let file = folder.path().join("config.yaml");
                fs::write(&file, snippet).unwrap();
                berth(&["check-config", file.to_str().unwrap()]).await
            } else {
                assert!(
                    value.get("kind").or(value.get("metadata")).is_some(),
                    "{path:?} has a fragment: {snippet}"
                );
                let copy = |number| pod(&format!("p{number}"), "1", "1Gi").with(value.clone());
                let objects =
                    if value["kind"].is_string() { vec![value.clone()] } else { (0..4).map(copy).collect() };
                let racked =
                    node("n", "64", "64Gi").with(json!({"metadata": {"labels": {"example.com/rack": "r"}}}));
                let list = json!({"apiVersion": "v1", "kind": "List", "items": ([&[racked], &objects[..]].concat())});
                berth_reading(list.to_string().as_bytes(), &["simulate", "-"]).await
            };
            assert_eq!((code, complaints.as_str()), (Some(0), ""), "{path:?}: {snippet}");
            snippets += 1;
        }
        for link in page
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|it| !it.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let slug = |title: &str| {
                title
                    .trim()
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
            };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|it| it.starts_with('#') && slug(it.trim_matches('#')) == anchor)
            };
            assert!(target.exists() && (anchor.is_empty() || has_heading()), "{path:?} links to {link}");
        }
    }
    assert!(snippets >= 4);
}
