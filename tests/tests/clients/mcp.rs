//! MCP clients against a Rust seller: behind HTTP 402, and with the guard inside the tool.

use std::time::Duration;

use e2e::{
    chain::{CHAIN_ID, Chain, OfficialFacilitator, Wallet},
    market::{Market, Network},
    mcp::{Agent, Host, Order, Software, Trial},
    seller::Seller,
};
use serde_json::Value;
use x402_idempotency::ledger::{Filter, Ledger};
use x402_idempotency_sql::SqlLedger;
use x402_idempotency_testkit::Fault;

struct RustSeller<'a> {
    seller: Seller,
    facilitator: &'a str,
    flags: &'a [&'a str],
    books: SqlLedger,
}

impl Host for RustSeller<'_> {
    fn origin(&self) -> &str {
        &self.seller.url
    }

    async fn restart(&mut self) {
        self.seller.process.kill();
        self.seller = Seller::start(self.facilitator, self.flags).await;
    }

    async fn routes(&self) -> Vec<Value> {
        let sales = self.books.sales(&Filter::default(), None, 100).await.unwrap();
        sales.into_iter().map(|sale| sale.route.into()).collect()
    }
}

async fn try_out(software: Software, path: &str, more_flags: &[&str]) {
    let (chain, folder) = (Chain::start().await, tempfile::tempdir().unwrap());
    let facilitator = OfficialFacilitator::start(&chain).await;
    let url = format!("sqlite://{}/x402.db", folder.path().display());
    let flags =
        ["--store", &url, "--ledger", &url, "--rpc", chain.url(), "--lease-ms", "3000", "--paid-tool"];
    let flags = [&flags, more_flags].concat();
    let seller = Seller::start(facilitator.url(), &flags).await;
    let books = SqlLedger::connect(&url).await.unwrap();
    let trial =
        Trial { chain: &chain, facilitator: &facilitator, software, path, takes_any_buyer: path == "/mcp" };
    trial.run(&mut RustSeller { seller, facilitator: facilitator.url(), flags: &flags, books }).await;
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Python"]
async fn python_client_behind_http_402() {
    try_out(Software::PythonOver402, "/mcp", &[]).await;
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Python"]
async fn python_client_and_a_rust_tool() {
    try_out(Software::Python, "/tool", &[]).await;
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn rmcp_client_and_a_rust_tool() {
    try_out(Software::Rmcp, "/tool", &[]).await;
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn a_typescript_client_that_times_out_at_a_rust_tool_is_charged_once() {
    let market = Market::served().await;
    let seller = Seller::start(market.facilitator_url(), &["--paid-tool"]).await;
    let url = format!("{}/open-tool", seller.url);
    let agent = Agent::connect(Software::TypeScript, &url, &Wallet::random(CHAIN_ID)).await;
    let order = Order { city: "Oslo".into(), ..Order::default() };
    market.mock.fail_settle(Fault::StallAnswer);
    assert!(agent.try_call(&Order { timeout_ms: Some(2000), ..order.clone() }).await.is_none());
    assert_eq!(market.mock.settlements().len(), 1);
    tokio::time::sleep(Duration::from_millis(500)).await;
    market.mock.resume();
    agent.call(&order).await.goods();
    assert_eq!(market.mock.settlements().len(), 1);
}
