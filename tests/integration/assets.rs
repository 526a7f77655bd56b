//! `scripts/control-plane-bin.sh`, against a loopback mirror that serves small stand-in programs.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, fs};

use axum::extract::State;
use http::{StatusCode, Uri};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::sync::Notify;
use tokio::time::timeout;

const PROGRAMS: [&str; 5] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];
const KUBERNETES_VERSION: &str = "1.99.0";
const ETCD_VERSION: &str = "3.5.21";
const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
const PATIENCE: Duration = Duration::from_secs(60);

/// All that the script finds on its `PATH`: with no conda tool there, it has to download.
const TOOLS: [&str; 12] =
    ["bash", "chmod", "curl", "grep", "gzip", "mkdir", "mktemp", "mv", "rm", "sha256sum", "tar", "uname"];

#[tokio::test]
async fn complete_kubebuilder_assets_are_used_as_they_are() {
    let machine = Machine::new().await;
    let assets = machine.path("assets");
    write_programs(&assets, &PROGRAMS);

    let output = finish(machine.script().env("KUBEBUILDER_ASSETS", &assets)).await;

    assert_eq!(printed_directory(&output), assets);
    assert_eq!(machine.mirror.requests(), 0);
}

#[tokio::test]
async fn incomplete_kubebuilder_assets_are_passed_over() {
    let machine = Machine::new().await;
    let assets = machine.path("assets");
    write_programs(&assets, &["etcd", "kube-apiserver", "kubectl"]);

    let output = finish(machine.script().env("KUBEBUILDER_ASSETS", &assets)).await;

    machine.assert_installed(&output);
    assert_says(&output, "lacks kube-controller-manager kube-scheduler");
}

#[tokio::test]
async fn releases_are_downloaded_once() {
    let machine = Machine::new().await;
    machine.assert_installed(&finish(&mut machine.script()).await);
    let requests = machine.mirror.requests();

    machine.assert_installed(&finish(&mut machine.script()).await);

    assert_eq!(machine.mirror.requests(), requests);
}

#[tokio::test]
async fn a_damaged_install_is_replaced() {
    let machine = Machine::new().await;
    write_programs(&machine.install(), &["kubectl"]);

    machine.assert_installed(&finish(&mut machine.script()).await);
}

#[tokio::test]
async fn concurrent_callers_share_one_install() {
    let machine = Machine::new().await;

    let callers = (0..4).map(|_| async { finish(&mut machine.script()).await });

    for output in futures::future::join_all(callers).await {
        machine.assert_installed(&output);
    }
    assert_eq!(entries(&machine.path("cache")), [format!("control-plane-{KUBERNETES_VERSION}")]);
}

#[tokio::test]
async fn a_wrong_kubernetes_checksum_is_refused() {
    let machine = Machine::new().await;
    fs::write(machine.mirror.kubernetes_dir().join("kubectl"), "altered").unwrap();

    machine.assert_refuses("checksum mismatch", "/kubectl").await;
}

#[tokio::test]
async fn a_wrong_etcd_checksum_is_refused() {
    let machine = Machine::new().await;
    fs::write(machine.mirror.etcd_dir().join(etcd_archive()), "altered").unwrap();

    machine.assert_refuses("checksum mismatch", &etcd_archive()).await;
}

#[tokio::test]
async fn an_archive_with_no_checksum_is_refused() {
    let machine = Machine::new().await;
    fs::write(machine.mirror.etcd_dir().join("SHA256SUMS"), "").unwrap();

    machine.assert_refuses("has no checksum", &etcd_archive()).await;
}

#[tokio::test]
async fn a_missing_file_is_named() {
    for file in ["kube-scheduler", "kube-scheduler.sha256"] {
        let machine = Machine::new().await;
        fs::remove_file(machine.mirror.kubernetes_dir().join(file)).unwrap();

        machine.assert_refuses("could not download", file).await;
    }
}

#[tokio::test]
async fn a_killed_install_does_not_look_complete() {
    let machine = Machine::new().await;
    machine.mirror.stall_next_archive.store(true, Ordering::SeqCst);
    let mut script = machine.script().stderr(Stdio::null()).spawn().unwrap();
    timeout(PATIENCE, machine.mirror.stalled.notified()).await.expect("the script asks for etcd");

    script.kill().await.unwrap();

    assert!(!machine.install().exists());
    machine.assert_installed(&finish(&mut machine.script()).await);
}

/// An empty cache, a bare `PATH` and a mirror with sound releases.
struct Machine {
    dir: TempDir,
    mirror: Arc<Mirror>,
    mirror_url: String,
}

impl Machine {
    async fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        link_tools(&dir.path().join("tools"));
        let mirror = Arc::new(Mirror { root: dir.path().join("mirror"), ..Mirror::default() });
        mirror.publish_releases();

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mirror_url = format!("http://{}", listener.local_addr().unwrap());
        let routes = axum::Router::new().fallback(Mirror::serve).with_state(mirror.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { dir, mirror, mirror_url }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn install(&self) -> PathBuf {
        self.path(&format!("cache/control-plane-{KUBERNETES_VERSION}/bin"))
    }

    fn script(&self) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/control-plane-bin.sh"));
        command
            .env_clear()
            .env("HOME", self.dir.path())
            .env("PATH", self.path("tools"))
            .env("BERTH_CACHE", self.path("cache"))
            .env("BERTH_KUBERNETES_VERSION", KUBERNETES_VERSION)
            .env("BERTH_KUBERNETES_URL", format!("{}/kubernetes", self.mirror_url))
            .env("BERTH_ETCD_URL", format!("{}/etcd", self.mirror_url))
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command
    }

    fn assert_installed(&self, output: &Output) {
        assert_eq!(printed_directory(output), self.install());
        for program in PROGRAMS {
            let path = self.install().join(program);
            assert_eq!(fs::read_to_string(&path).unwrap(), stand_in(program));
            assert_ne!(fs::metadata(&path).unwrap().permissions().mode() & 0o100, 0, "{program} can run");
        }
    }

    async fn assert_refuses(&self, problem: &str, file: &str) {
        let output = finish(&mut self.script()).await;
        assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(stderr.lines().any(|line| line.contains(problem) && line.contains(file)), "{stderr}");
        assert_eq!(entries(&self.path("cache")), [""; 0]);
    }
}

/// Serves a directory laid out like the Kubernetes and etcd releases.
#[derive(Default)]
struct Mirror {
    root: PathBuf,
    requests: AtomicUsize,
    stall_next_archive: AtomicBool,
    stalled: Notify,
}

impl Mirror {
    fn kubernetes_dir(&self) -> PathBuf {
        self.root.join(format!("kubernetes/v{KUBERNETES_VERSION}/bin/linux/{ARCH}"))
    }

    fn etcd_dir(&self) -> PathBuf {
        self.root.join(format!("etcd/v{ETCD_VERSION}"))
    }

    fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }

    fn publish_releases(&self) {
        let (dir, programs) = (self.kubernetes_dir(), &PROGRAMS[1..]);
        write_programs(&dir, programs);
        for program in programs {
            let digest = &run_in(&dir, "sha256sum", &[program])[..64];
            fs::write(dir.join(format!("{program}.sha256")), digest).unwrap();
        }

        let (dir, archive) = (self.etcd_dir(), etcd_archive());
        let folder = archive.trim_end_matches(".tar.gz");
        write_programs(&dir.join(folder), &["etcd", "etcdctl"]);
        run_in(&dir, "tar", &["-czf", &archive, folder]);
        let other_platform = format!("etcd-v{ETCD_VERSION}-linux-s390x.tar.gz");
        fs::write(dir.join(&other_platform), "for another platform").unwrap();
        fs::write(dir.join("SHA256SUMS"), run_in(&dir, "sha256sum", &[&other_platform, &archive])).unwrap();
    }

    async fn serve(State(mirror): State<Arc<Self>>, uri: Uri) -> Result<Vec<u8>, StatusCode> {
        mirror.requests.fetch_add(1, Ordering::SeqCst);
        if uri.path().ends_with(".tar.gz") && mirror.stall_next_archive.swap(false, Ordering::SeqCst) {
            mirror.stalled.notify_one();
            tokio::time::sleep(PATIENCE).await;
        }
        fs::read(mirror.root.join(uri.path().trim_start_matches('/'))).map_err(|_| StatusCode::NOT_FOUND)
    }
}

fn etcd_archive() -> String {
    format!("etcd-v{ETCD_VERSION}-linux-{ARCH}.tar.gz")
}

fn stand_in(program: &str) -> String {
    format!("#!/bin/sh\necho {program}\n")
}

fn write_programs(dir: &Path, programs: &[&str]) {
    fs::create_dir_all(dir).unwrap();
    for program in programs {
        fs::write(dir.join(program), stand_in(program)).unwrap();
        fs::set_permissions(dir.join(program), fs::Permissions::from_mode(0o755)).unwrap();
    }
}

fn link_tools(dir: &Path) {
    fs::create_dir(dir).unwrap();
    let search_path = env::var_os("PATH").expect("PATH is set");
    for tool in TOOLS {
        let found = env::split_paths(&search_path).map(|dir| dir.join(tool)).find(|path| path.is_file());
        symlink(found.unwrap_or_else(|| panic!("{tool} is not installed")), dir.join(tool)).unwrap();
    }
}

fn run_in(dir: &Path, tool: &str, args: &[&str]) -> String {
    let output = std::process::Command::new(tool).args(args).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{tool}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

async fn finish(script: &mut Command) -> Output {
    timeout(PATIENCE, script.output()).await.expect("the script ends").unwrap()
}

fn printed_directory(output: &Output) -> PathBuf {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}

fn assert_says(output: &Output, text: &str) {
    assert!(String::from_utf8_lossy(&output.stderr).contains(text), "{output:?}");
}

fn entries(dir: &Path) -> Vec<String> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}
