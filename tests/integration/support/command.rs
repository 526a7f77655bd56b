//! berth's commands that end by themselves.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// The exit code, standard output and standard error.
pub type Printed = (Option<i32>, String, String);

pub async fn berth(args: &[&str]) -> Printed {
    berth_reading(b"", args).await
}

pub async fn berth_reading(input: &[u8], args: &[&str]) -> Printed {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    // No command may find a cluster but the one that it is given.
    command.env("KUBECONFIG", "/dev/null").env_remove("KUBERNETES_SERVICE_HOST").args(args);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("run berth");
    let mut stdin = child.stdin.take().expect("stdin is piped");
    // berth may refuse its input before it has read it all.
    let feed = async move { drop(stdin.write_all(input).await) };
    let output = tokio::join!(child.wait_with_output(), feed).0.expect("wait for berth");
    let text = |bytes| String::from_utf8(bytes).expect("berth prints UTF-8");
    (output.status.code(), text(output.stdout), text(output.stderr))
}
