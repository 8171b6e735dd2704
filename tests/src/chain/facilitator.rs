use std::{process::Command, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Chain, FACILITATOR, client, node_build};
use crate::process::{Process, eventually};

/// What goes wrong with one call to settle.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The connection closes, and nothing is settled.
    DropRequest,
    /// Nothing happens until [`release`](OfficialFacilitator::release).
    HoldRequest,
    /// The money moves, and then the connection closes.
    DropAnswer,
    /// The money moves, and the answer waits for [`release`](OfficialFacilitator::release).
    HoldAnswer,
}

/// How often a facilitator was called.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
pub struct Calls {
    /// Calls to verify.
    pub verify: usize,
    /// Calls to settle, whatever became of them.
    pub settle: usize,
    /// Calls that are being held now.
    pub held: usize,
}

/// The facilitator code of `@x402/evm`, for `exact` and `upto`, in a process that stops when this is dropped.
pub struct OfficialFacilitator {
    node: Process,
    url: String,
    http: reqwest::Client,
}

impl OfficialFacilitator {
    /// Starts one that settles on `chain`.
    pub async fn start(chain: &Chain) -> Self {
        let mut command = Command::new("node");
        command.arg(node_build("facilitator.js")).arg(chain.url()).arg(FACILITATOR.to_string());
        let mut node = Process::spawn(&mut command);
        Self { url: node.line_after("listening ").await, node, http: client() }
    }

    /// Its base URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Queues faults. Each later call to settle uses one up.
    pub async fn inject(&self, faults: &[Fault]) {
        self.post("faults", json!(faults)).await;
    }

    /// How long it waits for a block before it answers `settlement_pending`. The default is a minute.
    pub async fn set_receipt_timeout(&self, timeout: Duration) {
        self.post("receipt-timeout", json!(timeout.as_millis())).await;
    }

    /// Waits until a call is being held.
    pub async fn holding(&self) {
        eventually("the facilitator to hold a call", async || (self.calls().await.held > 0).then_some(()))
            .await;
    }

    /// Stops its process, or lets that go on.
    pub fn set_frozen(&self, is_frozen: bool) {
        self.node.signal(if is_frozen { "STOP" } else { "CONT" });
    }

    /// Lets every held call go on.
    pub async fn release(&self) {
        self.post("release", Value::Null).await;
    }

    /// The calls so far.
    pub async fn calls(&self) -> Calls {
        self.http.get(format!("{}/calls", self.url)).send().await.unwrap().json().await.unwrap()
    }

    async fn post(&self, path: &str, body: Value) {
        let response = self.http.post(format!("{}/{path}", self.url)).json(&body).send().await.unwrap();
        response.error_for_status().unwrap();
    }
}
