//! The page, in headless Chromium. `BERTH_CHROMIUM` names the browser if it is not `chromium`.

use std::os::unix::fs::MetadataExt;

use serde_json::json;
use tokio::process::Command;

use super::HOSTILE;
use crate::support::cluster::project_file;
use crate::support::control_plane::ControlPlane;
use crate::support::objects::{With, loose_crd, node, pod};
use crate::support::scheduler::Scheduler;
use crate::support::volumes::{inline, local_storage, mounting};

/// The document once its scripts have run. The browser can reach nothing but loopback.
async fn rendered(url: &str) -> String {
    let profile = tempfile::tempdir().unwrap();
    let is_root = profile.path().metadata().unwrap().uid() == 0;
    let output = Command::new(std::env::var("BERTH_CHROMIUM").unwrap_or_else(|_| "chromium".to_owned()))
        .args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--no-proxy-server",
            "--disable-sync",
        ])
        .args(["--disable-background-networking", "--disable-component-update"])
        .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .args(["--virtual-time-budget=3000", "--dump-dom", url])
        .output()
        .await
        .expect("run chromium");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn it_shows_causes_gangs_nodes_and_pools_links_to_explanations_and_keeps_markup_as_text() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    plane.install_crds().await;
    plane
        .install_crds_from(
            "BERTH_TEST_STORAGE_CRD",
            [loose_crd("csi.aliyun.com/v1alpha1", "NodeLocalStorage", "Cluster")],
        )
        .await;
    api.create_all([node("a", "8", "8Gi")]).await;
    api.create_all_with_status([local_storage("a", &[("ssd", 10)], &[])]).await;
    plane.kubectl(&["apply", "-f", &project_file("examples/demo/sweep.yaml")]).await;
    let member = json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "sweep"}}});
    let (fits, odd) = (mounting([inline("ssd", 4)]), mounting([inline(HOSTILE, 1)]));
    api.create_all([
        pod("lonely", "1", "1Gi").with(member),
        pod("db", "2", "1Gi").with(fits),
        pod("odd", "1", "1Gi").with(odd),
    ])
    .await;
    let mut berth = Scheduler::as_installed(&plane).await;
    api.node_of("db").await;
    api.refusal_of("odd", "no volume group named").await;
    let url = format!("http://{}/", berth.address().await);

    let front = rendered(&url).await;
    for text in [
        "Leader · 1 node · 2 pending pods",
        "2 of 8 requested (25%)",
        "4Gi of 10Gi",
        "default/sweep</a></td><td>incomplete",
        "0 of 3",
    ] {
        assert!(front.contains(text), "{text} is not in {front}");
    }
    let link = front
        .split(">default/odd</a>")
        .next()
        .unwrap()
        .rsplit("href=\"")
        .next()
        .unwrap()
        .trim_end_matches('"');
    let explained = rendered(&format!("{url}{link}")).await;
    assert!(
        explained.contains("It fits on none of the 1 nodes.")
            && explained.contains("<b>a</b>: no vg pool &lt;img"),
        "{explained}"
    );
    for page in [front, explained] {
        assert!(
            page.contains("named &lt;img src=x")
                && !page.contains("<img")
                && page.contains("<title>berth</title>"),
            "{page}"
        );
    }
}
