//! The commands that need no cluster.

use std::fs;

use crate::support::cluster::project_file;
use crate::support::command::berth;

#[tokio::test]
async fn check_config_prints_the_profiles() {
    let (code, printed, errors) = berth(&["check-config", &project_file("config/gpu-packing.yaml")]).await;
    assert_eq!((code, errors.as_str()), (Some(0), ""));
    assert!(
        printed.starts_with("profile berth\n") && printed.contains("NodeResourcesFit (weight 10)"),
        "{printed}"
    );
}

#[tokio::test]
async fn a_wrong_file_stops_both_commands_with_one_line() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("typo.yaml");
    fs::write(&path, "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n\"profi\\eles\\n\": []").unwrap();
    let path = path.to_str().unwrap();
    let no_cluster = dir.path().join("absent");
    for args in
        [&["check-config", path][..], &["--kubeconfig", no_cluster.to_str().unwrap(), "--config", path]]
    {
        let (code, printed, errors) = berth(args).await;
        assert_eq!((code, printed.as_str(), errors.lines().count()), (Some(1), "", 1), "{errors}");
        assert!(
            errors.contains("typo.yaml: line 3: ") && errors.contains(r#"valid name is "profiles""#),
            "{errors}"
        );
        assert!(!errors.contains('\u{1b}'));
    }
}

#[tokio::test]
async fn a_bad_kubeconfig_is_named_with_its_fault_and_never_quoted() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("kubeconfig");
    let cluster = r#"clusters: [{name: c, cluster: {server: "https://127.0.0.1:0", certificate-authority: absent.crt}}]"#;
    for (content, fault) in [
        (None, "No such file"),
        (Some("token: hunter2\nusers: [}".to_owned()), "line 2"),
        (Some("kind: Config".to_owned()), "current context"),
        (
            Some(format!("{cluster}\ncontexts: [{{name: c, context: {{cluster: c}}}}]\ncurrent-context: c")),
            "absent.crt",
        ),
    ] {
        content.inspect(|content| fs::write(&path, content).unwrap());
        let (code, _, errors) =
            berth(&["run", "--logging-format=json", "--kubeconfig", path.to_str().unwrap()]).await;
        let entry: serde_json::Value = serde_json::from_str(&errors).unwrap();
        let message = entry["message"].as_str().unwrap();
        assert_eq!(code, Some(1));
        assert!(message.starts_with(&format!("cannot use kubeconfig {}", path.display())), "{message}");
        assert!(message.contains(fault) && !message.contains("hunter2"), "{message}");
    }
}
