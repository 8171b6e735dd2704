//! The official TypeScript MCP client and server, on each of their transports.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use e2e::{
    chain::{CHAIN_ID, Chain, OfficialFacilitator, Wallet, node_build},
    market::{Market, Network},
    mcp::{Agent, Order, Outcome, Software, Trial},
    process::Process,
    wire::identifier,
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use x402_idempotency_testkit::Fault;

use crate::support::{Sidecar, free_port};

/// With sessions, and without.
const STREAMABLE: [&str; 2] = ["/mcp", "/stateless"];
const PROMPTLY: Duration = Duration::from_secs(10);

struct Seller {
    app: Process,
    proxy: Option<Sidecar>,
    origin: String,
}

impl Seller {
    async fn alone(facilitator: &str) -> Self {
        Self::listen(facilitator, free_port()).await
    }

    async fn proxied(facilitator: &str, flags: &[&str]) -> Self {
        let (port, config) = (free_port(), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&config, "[paths.'/stateless']\nmcp = true").unwrap();
        let flags = [flags, &["--config", config.path().to_str().unwrap()]].concat();
        let proxy = Sidecar::start(&format!("http://127.0.0.1:{port}"), facilitator, &flags).await;
        let Self { app, .. } = Self::listen(&proxy.inner, port).await;
        Self { app, origin: proxy.url.clone(), proxy: Some(proxy) }
    }

    async fn listen(facilitator: &str, port: u16) -> Self {
        let mut node = Command::new("node");
        let mut app =
            Process::spawn(node.arg(node_build("mcp-seller.js")).args([facilitator, &port.to_string()]));
        Self { origin: app.line_after("listening ").await, app, proxy: None }
    }

    async fn client(&self, path: &str) -> Agent {
        Agent::connect(Software::TypeScript, &format!("{}{path}", self.origin), &Wallet::random(CHAIN_ID))
            .await
    }

    fn runs(&self, order: &Order) -> usize {
        self.app.stdout().iter().filter(|line| line.strip_prefix("tool ") == Some(&order.city)).count()
    }
}

fn order(city: &str) -> Order {
    Order { city: format!("{city} {}", identifier()), ..Order::default() }
}

fn impatient(order: &Order) -> Order {
    Order { timeout_ms: Some(1000), ..order.clone() }
}

fn transaction(outcome: &Outcome) -> &str {
    outcome.goods();
    outcome.0["_meta"]["x402/payment-response"]["transaction"].as_str().unwrap()
}

/// What the buyer, the tool and the facilitator saw of each call, less what is new each time.
async fn play(market: &Market, seller: Seller, paths: &[&str]) -> Vec<Value> {
    let mut seen = Vec::new();
    for path in paths {
        let agent = seller.client(path).await;
        let plain = |city| Order { city: format!("{city} at {path}"), ..Order::default() };
        for order in [
            plain("Oslo"),
            plain("Oslo"),
            plain("flaky"),
            plain("flaky"),
            Order { identifier: Some(identifier()), ..plain("Tromsø") },
            Order { in_base64: true, ..plain("Bergen") },
        ] {
            let outcome = agent.call(&order).await;
            let (mut result, settlements) = (outcome.0.to_string(), market.mock.settlements());
            if outcome.0["isError"] != true {
                assert_eq!(transaction(&outcome), settlements.last().unwrap().transaction());
                let payer = outcome.0["_meta"]["x402/payment-response"]["payer"].as_str().unwrap();
                for fresh in [&outcome.goods()[order.city.len()..], transaction(&outcome), payer] {
                    result = result.replace(fresh, "");
                }
            }
            seen.push(json!([
                result,
                market.mock.verify_calls(),
                market.mock.settle_calls(),
                settlements.len()
            ]));
        }
    }
    assert_eq!(market.mock.settlements().len(), 5 * paths.len());
    seen.push(json!(seller.app.stdout()[1..]));
    seen
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn calls_with_no_fault_go_the_same_way_alone_and_behind_the_proxy() {
    let (one, other, paths) =
        (Market::served().await, Market::served().await, ["/mcp", "/stateless", "/sse"]);
    let alone = play(&one, Seller::alone(one.facilitator_url()).await, &paths).await;
    assert_eq!(play(&other, Seller::proxied(other.facilitator_url(), &[]).await, &paths).await, alone);
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn a_tool_with_an_output_schema_keeps_every_promise() {
    let chain = Chain::start().await;
    let (facilitator, port) = (OfficialFacilitator::start(&chain).await, free_port());
    let flags = ["--rpc", chain.url(), "--lease", "3s"];
    let mut proxy = Sidecar::start(&format!("http://127.0.0.1:{port}"), facilitator.url(), &flags).await;
    let _app = Seller::listen(&proxy.inner, port).await;
    let software = Software::TypeScript;
    Trial { chain: &chain, facilitator: &facilitator, software, path: "/mcp", takes_any_buyer: true }
        .run(&mut proxy)
        .await;
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn a_client_that_times_out_during_settle_is_charged_once_and_served_promptly() {
    let market = Market::served().await;
    let (seller, mut seen) = (Seller::proxied(market.facilitator_url(), &[]).await, Vec::new());
    for path in STREAMABLE {
        let agent = seller.client(path).await;
        // The retry comes after settle has answered, or before.
        for pause in [0, 1500] {
            let (order, before) = (order("Oslo"), market.mock.settlements().len());
            market.mock.fail_settle(Fault::StallAnswer);
            assert!(agent.try_call(&impatient(&order)).await.is_none());
            assert_eq!(market.mock.settlements().len(), before + 1);
            let retrying = async {
                sleep(Duration::from_millis(1500 - pause)).await;
                timeout(PROMPTLY, agent.call(&order)).await
            };
            let resuming = async {
                sleep(Duration::from_millis(500 + pause)).await;
                market.mock.resume();
            };
            let (retry, settlements) = (tokio::join!(retrying, resuming).0, market.mock.settlements());
            let is_served = retry.is_ok_and(|it| transaction(&it) == settlements[before].transaction());
            seen.push((path, is_served, settlements.len() - before, seller.runs(&order)));
        }
    }
    assert!(seen.iter().all(|it| matches!(it, (_, true, 1, 1))), "{seen:?}");
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn a_retry_that_times_out_too_makes_no_purchase_of_its_own() {
    let market = Market::served().await;
    let seller = Seller::proxied(market.facilitator_url(), &[]).await;
    for path in STREAMABLE {
        let agent = seller.client(path).await;
        // If the first payment fails, both of those that wait find nothing to take over.
        for (in_base64, first) in [(true, Fault::StallAnswer), (false, Fault::StallRequest)] {
            let (order, before) = (Order { in_base64, ..order("Oslo") }, market.mock.settlements().len());
            market.mock.fail_settle(first);
            assert!(agent.try_call(&impatient(&order)).await.is_none());
            market.mock.expire();
            assert!(agent.try_call(&impatient(&order)).await.is_none());
            let resuming = async {
                sleep(Duration::from_secs(1)).await;
                market.mock.resume();
            };
            tokio::join!(agent.call(&order), resuming).0.goods();
            sleep(Duration::from_millis(500)).await;
            assert_eq!(market.mock.settlements().len(), before + 1, "{path}");
        }
    }
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn a_client_that_times_out_during_the_tool_is_charged_once() {
    let market = Market::served().await;
    let seller = Seller::proxied(market.facilitator_url(), &[]).await;
    // A server with sessions never answers a cancelled call, and says nothing at all of one that fails.
    for (path, city, within) in [("/mcp", "slow", 10), ("/stateless", "slow", 10), ("/mcp", "slow flaky", 30)]
    {
        let (agent, order, before) =
            (seller.client(path).await, order(city), market.mock.settlements().len());
        assert!(agent.try_call(&impatient(&order)).await.is_none());
        let began = Instant::now();
        let (retry, settlements) = (agent.call(&order).await, market.mock.settlements());
        assert_eq!((settlements.len(), transaction(&retry)), (before + 1, settlements[before].transaction()));
        assert!(began.elapsed().as_secs() < within, "{path} {city}");
    }
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn with_no_session_a_cancellation_costs_another_client_nothing() {
    let market = Market::served().await;
    let seller = Seller::proxied(market.facilitator_url(), &[]).await;
    let (leaving, staying) = tokio::join!(seller.client("/stateless"), seller.client("/stateless"));
    let order = order("Oslo");
    (0..2).for_each(|_| market.mock.fail_settle(Fault::StallAnswer));
    let giving_up = async {
        market.mock.stalled().await;
        assert!(leaving.try_call(&impatient(&order)).await.is_none());
        sleep(Duration::from_millis(500)).await;
        market.mock.resume();
    };
    let (stayed, ()) = tokio::join!(staying.call(&order), giving_up);
    let (retry, settlements) = (leaving.call(&order).await, market.mock.settlements());
    let paid: Vec<_> = settlements.iter().map(|it| it.transaction()).collect();
    assert_eq!(paid, [transaction(&stayed), transaction(&retry)]);
    assert_ne!(stayed.goods(), retry.goods());
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn a_sale_over_sse_is_booked_counted_and_logged_as_unprotected() {
    let market = Market::served().await;
    let seller = Seller::proxied(market.facilitator_url(), &[]).await;
    let (agent, proxy) = (seller.client("/sse").await, seller.proxy.as_ref().unwrap());
    let bought = [agent.call(&order("slow")).await, agent.call(&order("Oslo")).await];
    let sales = proxy.sales(|sales| sales.len() == 2).await;
    for outcome in &bought {
        let sale = sales.iter().find(|sale| sale["transaction"] == transaction(outcome)).unwrap();
        assert_eq!(
            json!([sale["route"], sale["amount"], sale["unprotected"]]),
            json!(["quote", "1000", true])
        );
    }
    proxy.reports(r#"requests_total{outcome="passed"} 2"#).await;
    let log = proxy.process.stderr();
    assert!(log.matches("HTTP+SSE").count() == 1 && !log.contains("ERROR"), "{log}");
}
