//! Who may call berth, over HTTPS and over plain HTTP.

use std::fs;
use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::support::cluster::project_file;
use crate::support::control_plane::ControlPlane;
use crate::support::https::{Port, curl};
use crate::support::objects::{node, pod};
use crate::support::scheduler::Scheduler;
use crate::support::wait::eventually;

struct Authority<'a> {
    issuer: CertifiedIssuer<'static, KeyPair>,
    dir: &'a Path,
    file: String,
}

impl<'a> Authority<'a> {
    fn new(dir: &'a Path, name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let file = format!("{}/{name}.crt", dir.display());
        fs::write(&file, issuer.pem()).unwrap();
        Self { issuer, dir, file }
    }

    /// Writes the certificate and its key to one file, named for the user.
    fn issue(&self, user: &str, group: &str) -> String {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, user);
        params.distinguished_name.push(DnType::OrganizationName, group);
        let (key, file) = (KeyPair::generate().unwrap(), format!("{}/{user}.pem", self.dir.display()));
        fs::write(&file, params.signed_by(&key, &self.issuer).unwrap().pem() + &key.serialize_pem()).unwrap();
        file
    }
}

#[tokio::test]
async fn with_kubeadms_flags_only_the_probes_are_open() {
    let plane = ControlPlane::start().await;
    let kubeconfig = plane.berth_kubeconfig().await.display().to_string();
    let authority = Authority::new(plane.dir(), "cluster");
    let published = format!("--from-file=client-ca-file={}", authority.file);
    let name = "extension-apiserver-authentication";
    plane.kubectl(&["delete", "configmap", name, "--namespace=kube-system", "--ignore-not-found"]).await;
    plane.kubectl(&["create", "configmap", name, "--namespace=kube-system", &published]).await;
    for words in [
        "create serviceaccount reader",
        "create serviceaccount stranger",
        "create clusterrole reader --verb=get --non-resource-url=/metrics --non-resource-url=/configz",
        "create clusterrolebinding reader --clusterrole=reader --serviceaccount=default:reader --group=readers",
    ] {
        plane.kubectl(&words.split(' ').collect::<Vec<_>>()).await;
    }
    let flags = ["authentication-kubeconfig", "authorization-kubeconfig", "kubeconfig"]
        .map(|flag| format!("--{flag}={kubeconfig}"));
    let others = [
        "--leader-elect=true",
        "--leader-elect-lease-duration=1m",
        "--profiling=false",
        "--feature-gates=A=true",
    ];
    let args: Vec<&str> = flags.iter().map(String::as_str).chain(others).collect();
    let config = project_file("manifests/base/config.yaml");
    let (mut berth, address) = Scheduler::serving_https(config.as_ref(), &args).await;
    for flag in ["profiling", "feature-gates"] {
        berth.wait_for_message(&format!("--{flag} has no effect in berth")).await;
    }
    plane.api.create_all([node("n", "1", "1Gi"), pod("p", "1", "1Gi")]).await;
    plane.api.node_of("p").await;

    let get = async |path: &str, args: &[&str]| {
        curl(&format!("https://{address}{path}"), &[&["--insecure"], args].concat()).await
    };
    for probe in ["/healthz", "/livez", "/readyz?verbose"] {
        assert_eq!(get(probe, &[]).await, (200, "ok".to_owned()));
    }
    let bearer = async |account| {
        format!("Authorization: Bearer {}", plane.kubectl(&["create", "token", account]).await.trim())
    };
    let (reader, stranger) = (bearer("reader").await, bearer("stranger").await);
    let (member, outsider) = (authority.issue("ann", "readers"), authority.issue("bob", "others"));
    let forged = Authority::new(plane.dir(), "elsewhere").issue("eve", "readers");
    for (credentials, status) in [
        (["--header", "Accept: */*"], 401),
        (["--header", "Authorization: Bearer wrong"], 401),
        (["--header", &stranger], 403),
        (["--header", &reader], 200),
        (["--cert", &outsider], 403),
        (["--cert", &member], 200),
        (["--cert", &forged], 0),
    ] {
        for path in ["/metrics", "/configz"] {
            assert_eq!(get(path, &credentials).await.0, status, "{path} with {credentials:?}");
        }
    }
    assert_eq!(get("/livez/../metrics", &["--path-as-is"]).await.0, 401);
    assert_eq!(get("/metrics", &["--header", &reader, "--request", "POST"]).await.0, 403);
    assert!(!berth.log().contains(reader.rsplit(' ').next().unwrap()));

    let shown: Value = serde_json::from_str(&get("/configz", &["--cert", &member]).await.1).unwrap();
    let (election, profile) =
        (&shown["componentconfig"]["leaderElection"], &shown["componentconfig"]["profiles"][0]);
    assert_eq!([&election["resourceName"], &election["leaseDuration"]], ["berth", "60s"]);
    assert_eq!(profile["plugins"]["queueSort"]["enabled"], json!([{"name": "Coscheduling"}]));

    let plain = format!("http://{}/configz", berth.address().await);
    assert_eq!(curl(&plain, &["--header", "Host: localhost:8080"]).await.0, 200);
    assert_eq!(curl(&plain, &["--header", "Host: rebound.example"]).await.0, 403);

    // With no way to check, the answer is never yes.
    plane.kubectl(&["delete", "clusterrolebinding", "berth"]).await;
    let mut callers = (0..).map(|number| authority.issue(&format!("user-{number}"), "readers"));
    eventually("a review to fail", async || {
        (get("/metrics", &["--cert", &callers.next()?]).await.0 == 503).then_some(())
    })
    .await;
    assert!(berth.log().contains("cannot create resource \\\"subjectaccessreviews\\\""));
}

#[tokio::test]
async fn certificates_from_files_are_checked_at_start_and_then_followed() {
    let plane = ControlPlane::start().await;
    let kubeconfig = format!("--kubeconfig={}", plane.berth_kubeconfig().await.display());
    let config = project_file("manifests/base/config.yaml");
    let [old, new] = ["old", "new"].map(|name| Authority::new(plane.dir(), name));
    let (serving, admin) = (old.issue("berth", "servers"), old.issue("admin", "system:masters"));
    let files = |cert, key, ca| {
        [kubeconfig.as_str(), "--tls-cert-file", cert, "--tls-private-key-file", key, "--client-ca-file", ca]
    };

    let port = Port::reserve();
    let port_flag = format!("--secure-port={}", port.number());
    let absent = format!("{}/absent", plane.dir().display());
    for (args, complaint) in [
        (files(&absent, &serving, &old.file), "absent: No such file"),
        (files(&config, &serving, &old.file), "--tls-cert-file holds no PEM certificate"),
        (files(&serving, &old.file, &old.file), "holds no unencrypted PEM private key"),
        (files(&serving, &admin, &old.file), "cannot use --tls-cert-file with --tls-private-key-file"),
        (files(&serving, &serving, &config), "--client-ca-file holds no PEM certificate"),
    ] {
        let args = [&args[..], &["--bind-address=127.0.0.1", &port_flag]].concat();
        let mut berth = Scheduler::spawn_berth(config.as_ref(), &args);
        assert_eq!(berth.wait_for_exit().await.code(), Some(1));
        assert!(berth.log().contains(complaint), "{complaint}");
    }

    let args = [&files(&serving, &serving, &old.file)[..], &["--tls-min-version=VersionTLS13"]].concat();
    let (mut berth, address) = Scheduler::serving_https(config.as_ref(), &args).await;
    let url = format!("https://{address}/metrics");
    let trusting = async |authority: &Authority<'_>| {
        curl(&url, &["--cacert", &authority.file, "--cert", &admin]).await.0
    };
    assert_eq!((trusting(&old).await, trusting(&new).await), (200, 0));
    assert_eq!(curl(&url, &["--insecure", "--tls-max", "1.2"]).await.0, 0);
    fs::write(&serving, "half written").unwrap();
    assert_eq!(trusting(&old).await, 200);
    berth.wait_for_message("keeping the earlier certificates").await;
    new.issue("berth", "servers");
    assert_eq!((trusting(&old).await, trusting(&new).await), (0, 200));
}
