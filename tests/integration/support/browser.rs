//! Headless Chromium, driven over its debugging pipe. `BERTH_CHROMIUM` names the browser if it is not `chromium`.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use base64::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::wait::{PATIENCE, within};

pub struct Browser {
    _process: Child,
    commands: ChildStdin,
    replies: BufReader<ChildStdout>,
    session: Value,
    calls: u64,
    _profile: TempDir,
}

impl Browser {
    /// It can reach nothing but loopback.
    pub async fn open(url: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        let mut process = Command::new("sh")
            .args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .arg(std::env::var("BERTH_CHROMIUM").unwrap_or_else(|_| "chromium".to_owned()))
            .args([
                "--headless",
                "--remote-debugging-pipe",
                "--disable-gpu",
                "--disable-quic",
                "--no-first-run",
                "--no-proxy-server",
            ])
            .args(["--disable-sync", "--disable-background-networking", "--disable-component-update"])
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("run chromium");
        let (commands, replies) =
            (process.stdin.take().unwrap(), BufReader::new(process.stdout.take().unwrap()));
        let mut browser =
            Self { _process: process, commands, replies, session: Value::Null, calls: 0, _profile: profile };
        let page = browser.call("Target.createTarget", json!({"url": url})).await;
        let attached = browser
            .call("Target.attachToTarget", json!({"targetId": page["targetId"], "flatten": true}))
            .await;
        browser.session = attached["sessionId"].clone();
        browser.resize(1400, 900).await;
        browser
    }

    pub async fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if self.session.is_string() {
            call["sessionId"] = self.session.clone();
        }
        self.commands.write_all(format!("{call}\0").as_bytes()).await.expect("chromium runs");
        loop {
            let mut message = Vec::new();
            tokio::time::timeout(PATIENCE, self.replies.read_until(0, &mut message)).await.unwrap().unwrap();
            assert!(message.pop().is_some(), "chromium has ended");
            let mut reply: Value = serde_json::from_slice(&message).unwrap();
            if reply["id"] == self.calls {
                return reply["result"].take();
            }
        }
    }

    /// `$` and `$$` select as in the console. It is null if the script throws.
    pub async fn eval(&mut self, script: &str) -> Value {
        let expression = format!(
            "{{ const $ = it => document.querySelector(it), $$ = it => [...document.querySelectorAll(it)]; {script} }}"
        );
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true})).await["result"]["value"].take()
    }

    pub async fn wait_until(&mut self, script: &str) {
        if within(PATIENCE, async || (self.eval(script).await == true).then_some(())).await.is_none() {
            panic!("{script} never held in {}", self.eval("document.body.innerText").await);
        }
    }

    /// Waits for the element to show this text.
    pub async fn sees(&mut self, selector: &str, text: &str) {
        self.wait_until(&format!(
            "$({0}).checkVisibility() && $({0}).innerText.includes({1})",
            json!(selector),
            json!(text)
        ))
        .await;
    }

    /// Focuses the first such element with this text, and presses Enter.
    pub async fn choose(&mut self, selector: &str, text: &str) {
        let script = format!(
            "const it = $$({}).find(it => it.innerText.includes({})); it.focus(); document.activeElement === it",
            json!(selector),
            json!(text)
        );
        self.wait_until(&script).await;
        self.press("Enter").await;
    }

    pub async fn press(&mut self, key: &str) {
        let (text, code) = if key == "Enter" { ("\r", 13) } else { ("", 0) };
        for kind in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code}),
            )
            .await;
        }
    }

    pub async fn search(&mut self, text: &str) {
        self.eval("$('#pod').focus(); $('#pod').select()").await;
        self.call("Input.insertText", json!({"text": text})).await;
    }

    pub async fn resize(&mut self, width: u32, height: u32) {
        self.call(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}),
        )
        .await;
    }

    pub async fn go_dark(&mut self) {
        self.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]}),
        )
        .await;
    }

    /// Only if `BERTH_SCREENSHOTS` names a folder.
    pub async fn screenshot(&mut self, name: &str) {
        if let Ok(folder) = std::env::var("BERTH_SCREENSHOTS") {
            let shot = self.call("Page.captureScreenshot", json!({"captureBeyondViewport": true})).await;
            std::fs::write(
                format!("{folder}/{name}.png"),
                BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap(),
            )
            .unwrap();
        }
    }
}
