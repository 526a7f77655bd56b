//! The page, in a browser.

use std::process::Stdio;

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::HOSTILE;
use crate::support::browser::Browser;
use crate::support::cluster::{connecting_with, live_lease, project_file};
use crate::support::command::berth;
use crate::support::control_plane::ControlPlane;
use crate::support::kubelet;
use crate::support::objects::{PODS, With, ZONE, loose_crd, namespace, node, pod};
use crate::support::proxy::{Faults, Proxy};
use crate::support::scheduler::Scheduler;
use crate::support::volumes::{inline, local_storage, mounting};

fn in_zone(name: &str, cpu: &str, zone: &str) -> Value {
    node(name, cpu, "64Gi").with(json!({"metadata": {"labels": {ZONE: zone}}}))
}

async fn open(berth: &mut Scheduler) -> Browser {
    let mut page = Browser::open(&format!("http://{}/", berth.address().await)).await;
    page.sees("#status", "Leader").await;
    page
}

#[tokio::test]
async fn it_shows_causes_gangs_and_pools_keeps_markup_as_text_and_suits_a_phone() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    plane.install_crds().await;
    plane
        .install_crds_from(
            "BERTH_TEST_STORAGE_CRD",
            [loose_crd("csi.aliyun.com/v1alpha1", "NodeLocalStorage", "Cluster")],
        )
        .await;
    api.create_all([in_zone("a", "8", "east"), in_zone("empty", "100m", "west")]).await;
    api.create_all_with_status([local_storage("a", &[("ssd", 10)], &[])]).await;
    plane.kubectl(&["apply", "-f", &project_file("examples/demo/sweep.yaml")]).await;
    let member = |name| {
        pod(name, "3", "1Gi")
            .with(json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "sweep"}}}))
    };
    api.create_all([
        pod("db", "2", "1Gi").with(mounting([inline("ssd", 4)])),
        pod("odd", "1", "1Gi").with(mounting([inline(HOSTILE, 1)])),
    ])
    .await;
    let mut berth = Scheduler::as_installed(&plane).await;
    api.node_of("db").await;
    api.create_all(["s0", "s1", "s2"].map(member)).await;
    api.refusal_of("s2", "reached 2 of 3").await;

    let mut page = open(&mut berth).await;
    page.sees("#status", "2 nodes · 4 pending pods for berth").await;
    page.sees("#pending", "only the pods that name the scheduler berth").await;
    page.sees("#pools", "4Gi of 10Gi").await;
    page.sees("#gangs", "0 bound; needs 3 at once\n\nAt its last attempt there was room for only 2.").await;
    page.choose("#pending a", "default/odd").await;
    page.sees("#explanation", "a: no vg pool <img").await;
    assert_eq!(page.eval("[document.title, $$('img').length]").await, json!(["berth", 0]));

    let lightness_of_the_empty_node =
        "const [r, g, b] = $('#map').getContext('2d').getImageData(100, 36, 1, 1).data; (r + g + b) / 3";
    assert!(page.eval(lightness_of_the_empty_node).await.as_f64() > Some(200.0));
    page.go_dark().await;
    page.wait_until(&format!("{lightness_of_the_empty_node} < 70 && b > 0")).await;

    page.resize(360, 700).await;
    page.wait_until("$$('button, input, select, a').filter(it => it.checkVisibility()).every(it => it.offsetHeight >= 44)").await;
    page.wait_until("document.documentElement.scrollWidth <= 360").await;
    let broken_words = "const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
        while (texts.nextNode()) for (const word of texts.currentNode.data.matchAll(/[A-Za-z]{2,20}/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, word.index), range.setEnd(texts.currentNode, word.index + word[0].length);
            if (range.getClientRects().length > 1) broken.push(word[0]);
        }
        broken";
    page.screenshot("phone").await;
    assert_eq!(page.eval(broken_words).await, json!([]));
}

#[tokio::test]
async fn a_refresh_updates_the_explanation_and_the_nodes_and_keeps_focus_and_selection() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    api.create_all([in_zone("a", "4", "east"), in_zone("b", "8", "west")]).await;
    api.create_all([
        pod("filler", "6", "1Gi"),
        pod("big", "10", "1Gi"),
        pod("huge", "99", "1Gi").with(json!({"spec": {"nodeSelector": {"no": "such"}}})),
    ])
    .await;
    let mut berth = Scheduler::as_installed(&plane).await;
    api.refusal_of("huge", "0/2 nodes").await;
    let mut page = open(&mut berth).await;
    page.choose("#pending a", "default/big").await;
    page.sees("#explanation", "It fits on none").await;
    let huge = "$$('#pending a').find(it => it.innerText == 'default/huge')";
    page.eval(&format!("{huge}.focus(); getSelection().selectAllChildren({huge})")).await;

    let gpus = json!({"status": {"allocatable": {"nvidia.com/gpu": "8"}}});
    api.create_all([in_zone("c", "10", "west").with(gpus)]).await;
    page.sees("#explanation", "It is bound to c").await;
    page.sees("#totals", "16 of 22 requested").await;
    page.sees("#pending", "s ago, when there were 2 nodes; there are 3 now.").await;
    assert_eq!(
        page.eval("[document.activeElement.innerText, `${getSelection()}`]").await,
        json!(["default/huge", "default/huge"])
    );
    assert_eq!(page.eval("$$('#resource option').at(-1).value").await, "nvidia.com/gpu");
    page.press("Escape").await;
    page.wait_until("$('#explanation').hidden").await;

    let order =
        "$$('#nodes tr').slice(1).map(row => row.cells[0].innerText + ' ' + row.cells[1].innerText).join()";
    assert_eq!(page.eval(order).await, "c west,b west,a east");
    page.choose("#nodes th button", "Free").await;
    page.wait_until(&format!("{order} == 'a east,b west,c west'")).await;
    page.eval("$('#map').focus()").await;
    page.press("ArrowRight").await;
    page.sees("#pointed", "b: 6 of 8 cpu, in west").await;
    page.press("Enter").await;
    page.sees("#explanation", "default/filler\t6\t1Gi").await;
    api.delete(&format!("{PODS}/filler")).await;
    page.sees("#pointed", "b: 0 of 8 cpu").await;
}

#[tokio::test]
async fn every_pod_of_a_cause_is_listed_and_any_part_of_a_name_finds_it() {
    let plane = ControlPlane::start().await;
    let api = &plane.api;
    plane.install_crds().await;
    api.create_all([namespace("shop"), node("worker-7", "1", "8Gi")]).await;
    let in_shop =
        |number| pod(&format!("cart-{number}"), "2", "1Gi").with(json!({"metadata": {"namespace": "shop"}}));
    let member = pod("p", "1", "1Gi")
        .with(json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "training"}}}));
    api.create_all((0..60).map(in_shop).chain([member, pod("running", "1", "1Gi")])).await;
    let mut berth = Scheduler::as_installed(&plane).await;
    let mut page = open(&mut berth).await;
    page.choose("#pending a", "and 54 more").await;
    page.wait_until("$$('#explanation td a').length == 60").await;
    for (text, found) in [
        ("shop/", "60 pods"),
        ("RT-5", "11 pods"),
        ("rain", "default/training"),
        ("ker-", "worker-7"),
        ("zzz", "Nothing matches"),
    ] {
        page.search(text).await;
        page.sees("#explanation", found).await;
    }
    page.search("unni").await;
    page.press("Enter").await;
    page.sees("#explanation", "It is bound to worker-7").await;
}

#[tokio::test]
async fn a_berth_that_is_frozen_or_cut_off_is_shown_as_out_of_date_whatever_is_clicked() {
    let plane = ControlPlane::start().await;
    plane.api.create_all([node("a", "1", "8Gi"), pod("big", "2", "1Gi")]).await;
    let proxy = Proxy::start(&plane, Faults::default()).await;
    let mut berth = Scheduler::berth(&plane, connecting_with(&proxy.kubeconfig), &[]).await;
    let mut page = open(&mut berth).await;
    page.sees("#pending", "default/big").await;
    berth.signal("STOP");
    page.sees("#stale", "berth does not answer").await;
    page.choose("#pending a", "default/big").await;
    page.sees("#explanation", "Asking").await;
    page.resize(900, 300).await;
    let is_in_view = "scrollTo(0, 9999); scrollY > 0 && $('#stale').offsetHeight > 0 && $('#stale').getBoundingClientRect().top == 0";
    assert_eq!(page.eval(is_in_view).await, true);
    page.wait_until(
        r"/^Out of date/.test($('#status').innerText) && /^Updated \d\d s ago/.test($('#age').innerText)",
    )
    .await;
    berth.signal("CONT");
    page.wait_until("$('#stale').hidden && /^Leader/.test($('#status').innerText)").await;
    proxy.faults().reroute = Some(("/version", "/gone"));
    page.sees("#status", "Out of date").await;
}

#[tokio::test]
async fn berth_ui_finds_the_leader_and_forwards_its_page_through_the_api_server() {
    let plane = ControlPlane::start().await;
    let (api, kubeconfig) = (&plane.api, format!("--kubeconfig={}", plane.kubeconfig().display()));
    assert!(berth(&["ui", &kubeconfig]).await.2.contains("no berth holds a Lease"));
    api.create_all([node("n", "4", "8Gi").with(kubelet::start().await)]).await;
    let mut scheduler =
        Scheduler::berth(&plane, json!({"leaderElection": {"leaderElect": false}}), &[]).await;
    let mut leader = pod("berth-x", "0", "1Mi").with(json!({"spec": {"nodeName": "n"}}));
    leader["spec"]["containers"][0]["args"] = json!(["run", "--listen", scheduler.address().await]);
    api.create_all([
        leader,
        live_lease("berth").with(json!({"spec": {"holderIdentity": "berth-x_berth-1"}})),
    ])
    .await;

    let mut ui = Command::new(env!("CARGO_BIN_EXE_berth"))
        .args(["ui", &kubeconfig])
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let line = BufReader::new(ui.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let url = line.strip_prefix("The page of default/berth-x is at ").unwrap().split(' ').next().unwrap();
    let mut page = Browser::open(url).await;
    page.sees("#status", "Leader · 1 node").await;
    api.delete("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/berth").await;
    page.sees("#stale", "no berth holds a Lease").await;
}

#[tokio::test]
#[ignore = "it only makes pictures, in the folder that BERTH_SCREENSHOTS names"]
async fn screenshots() {
    let plane =
        ControlPlane::with_controllers("deployment,replicaset,job,statefulset,resourceclaim-controller")
            .await;
    plane.install_crds().await;
    plane.kubectl(&["apply", "-f", &project_file("examples/demo/nodes.yaml")]).await;
    let mut berth = Scheduler::as_installed(&plane).await;
    plane.kubectl(&["apply", "-f", &project_file("examples/demo")]).await;
    let mut page = open(&mut berth).await;
    page.sees("#gangs", "room for only").await;
    page.choose("#pending a", "analytics").await;
    page.sees("#explanation", "ruled out").await;
    page.screenshot("small").await;
    let more = (0..5_000).map(|number| {
        let name = format!("node-{number}");
        let rack = json!({"metadata": {"labels": {"example.com/rack": format!("rack-{}", number / 20)}}});
        let filler = pod(&name, &format!("{}m", number * 7919 % 2000), "1Gi")
            .with(json!({"spec": {"nodeName": name}}));
        plane.api.create_all([in_zone(&name, "2", &format!("zone-{}", number % 5)).with(rack), filler])
    });
    futures::stream::iter(more).buffer_unordered(16).count().await;
    page.wait_until("/5,00. nodes/.test($('#status').innerText)").await;
    page.press("Escape").await;
    page.go_dark().await;
    page.choose("#nodes a", "node-").await;
    page.sees("#explanation", "Labels").await;
    page.screenshot("large").await;
    page.eval("const menu = $('#grouping'); menu.value = 'example.com/rack'; menu.dispatchEvent(new Event('change', {bubbles: true}))").await;
    page.screenshot("racks").await;
}
