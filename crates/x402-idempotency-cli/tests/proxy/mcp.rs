//! MCP clients against the official Python server, behind the proxy.

use std::process::Command;

use e2e::{
    chain::{Chain, OfficialFacilitator},
    mcp::{Host, Software, Trial},
    process::Process,
};
use serde_json::Value;

use crate::support::{Sidecar, free_port};

impl Host for Sidecar {
    fn origin(&self) -> &str {
        &self.url
    }

    async fn restart(&mut self) {
        Sidecar::restart(self).await;
    }

    async fn routes(&self) -> Vec<Value> {
        self.sales(|_| true).await.iter().map(|sale| sale["route"].clone()).collect()
    }
}

async fn try_out(framing: &str, clients: &[Software]) {
    let (chain, port) = (Chain::start().await, free_port().to_string());
    let facilitator = OfficialFacilitator::start(&chain).await;
    let flags = ["--rpc", chain.url(), "--lease", "3s"];
    let mut proxy = Sidecar::start(&format!("http://127.0.0.1:{port}"), facilitator.url(), &flags).await;
    let mut python =
        Command::new(std::env::var_os("TEST_PYTHON").expect("TEST_PYTHON is not set: use tests/run"));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/python/mcp_seller.py");
    let mut app = Process::spawn(python.args([script, &proxy.inner, &port, framing]));
    app.line_after("listening ").await;
    for &software in clients {
        let trial =
            Trial { chain: &chain, facilitator: &facilitator, software, path: "/mcp", takes_any_buyer: true };
        trial.run(&mut proxy).await;
    }
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Python"]
async fn a_server_that_answers_in_events() {
    try_out("events", &[Software::Python, Software::Rmcp]).await;
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Python"]
async fn a_server_that_answers_in_json() {
    try_out("json", &[Software::Python]).await;
}
