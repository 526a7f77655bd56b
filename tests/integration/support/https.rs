//! berth's HTTPS port, and curl to call it.

use std::path::Path;

use tokio::net::TcpSocket;
use tokio::process::Command;

use super::scheduler::Scheduler;

/// A loopback port that is kept from other callers until this is dropped, but that a server may bind.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().expect("open a socket");
        socket.set_reuseaddr(true).expect("let the port be shared");
        socket.bind(([127, 0, 0, 1], 0).into()).expect("bind to loopback");
        Self(socket)
    }

    pub fn number(&self) -> u16 {
        self.0.local_addr().expect("the socket is bound").port()
    }
}

impl Scheduler {
    /// Starts berth with HTTPS on loopback, and returns it with that address.
    pub async fn serving_https(config: &Path, args: &[&str]) -> (Self, String) {
        let port = Port::reserve();
        let flag = format!("--secure-port={}", port.number());
        let mut berth = Self::spawn_berth(config, &[&["--bind-address=127.0.0.1", &flag], args].concat());
        let entry = berth.wait_for_message("serving HTTPS").await;
        (berth, entry["address"].as_str().expect("the line has an address").to_owned())
    }
}

/// The status and the body. The status is 0 if there was no reply.
pub async fn curl(url: &str, args: &[&str]) -> (u16, String) {
    let output = Command::new("curl")
        .args([
            "--disable",
            "--silent",
            "--noproxy",
            "*",
            "--max-time",
            "60",
            "--write-out",
            "\n%{http_code}",
        ])
        .args(args)
        .arg(url)
        .output()
        .await
        .expect("run curl");
    let printed = String::from_utf8_lossy(&output.stdout);
    let (body, status) = printed.rsplit_once('\n').expect("curl prints the status");
    (status.parse().expect("the status is a number"), body.to_owned())
}
