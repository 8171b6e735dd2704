use std::{process::Command, sync::Arc};

use e2e::process::{Process, eventually};
use serde_json::Value;
use tempfile::TempDir;
use x402_idempotency_testkit::TestBuyer;

use super::client;

/// A running proxy. Its default store is in its folder.
pub struct Sidecar {
    pub process: Process,
    pub url: String,
    pub inner: String,
    pub folder: Arc<TempDir>,
    flags: Vec<String>,
}

pub fn command(folder: &TempDir) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_x402-idempotency"));
    command.env_clear().current_dir(folder);
    command
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub output: String,
}

impl Ran {
    #[track_caller]
    pub fn assert(&self, status: i32, text: &str) {
        assert!(
            self.status == Some(status) && self.output.contains(text),
            "no {status} with {text:?}:\n{}",
            self.output
        );
    }
}

impl Sidecar {
    /// With just these flags. The caller fills in the URLs.
    pub fn launch(flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        let process =
            Process::spawn(command(&folder).arg("proxy").args(flags).envs(variables.iter().copied()));
        Self { process, url: String::new(), inner: String::new(), folder, flags: Vec::new() }
    }

    pub async fn start(upstream: &str, facilitator: &str, flags: &[&str]) -> Self {
        Self::start_in(Arc::new(tempfile::tempdir().unwrap()), upstream, facilitator, flags).await
    }

    pub async fn start_in(folder: Arc<TempDir>, upstream: &str, facilitator: &str, flags: &[&str]) -> Self {
        let flags = [&["--upstream", upstream, "--facilitator", facilitator], flags].concat();
        let flags: Vec<_> = flags.into_iter().map(String::from).collect();
        let mut process = spawn(&folder, &flags, ["127.0.0.1:0"; 2]);
        let (url, inner) = (process.line_after("listening ").await, process.line_after("facilitator ").await);
        Self { process, url, inner, folder, flags }
    }

    /// `kill -9`, and a new start on the same ports and store.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process =
            spawn(&self.folder, &self.flags, [&self.url, &self.inner].map(|url| &url["http://".len()..]));
        self.process.line_after("listening ").await;
    }

    /// Runs the operator's command in its folder.
    pub async fn run(&self, arguments: &[&str]) -> Ran {
        let mut process = Process::spawn(command(&self.folder).args(arguments));
        Ran { status: process.wait().await.code(), output: process.stdout().join("\n") + &process.stderr() }
    }

    pub async fn check(&self, flags: &[&str]) -> Ran {
        self.run(&[&["check"], flags].concat()).await
    }

    pub fn buyer(&self) -> TestBuyer {
        TestBuyer::over_http(&self.url).unwrap()
    }

    /// A page of the inner listener.
    pub async fn page(&self, name: &str) -> (u16, String) {
        let response = client().get(format!("{}/{name}", self.inner)).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// Waits until the proxy's metrics have this line, less their prefix.
    pub async fn reports(&self, metric: &str) {
        let wanted = format!("x402_idempotency_{metric}");
        eventually(metric, async || {
            self.page("metrics").await.1.lines().any(|it| it == wanted).then_some(())
        })
        .await;
    }

    pub async fn logs(&self, text: &str) {
        eventually(text, async || self.process.stderr().contains(text).then_some(())).await;
    }

    /// What the operator's command lists, once `is_ready` likes it.
    pub async fn sales(&self, is_ready: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        eventually("the ledger", async || {
            let output = command(&self.folder).args(["sales", "--json"]).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            let listed: Value = serde_json::from_slice(&output.stdout).unwrap();
            listed["sales"].as_array().filter(|sales| is_ready(sales)).cloned()
        })
        .await
    }
}

fn spawn(folder: &TempDir, flags: &[String], [outer, inner]: [&str; 2]) -> Process {
    Process::spawn(
        command(folder)
            // On a busy machine one commit can outlast the usual timeout. A flag takes this one's place.
            .env("X402_IDEMPOTENCY_STORE", "sqlite://x402.db?timeout_ms=15000")
            .args(["proxy", "--rpc", "none", "--listen", outer, "--facilitator-listen", inner])
            .args(flags),
    )
}
