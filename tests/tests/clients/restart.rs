use std::sync::Arc;

use axum::Router;
use e2e::{
    chain::Calls,
    clients::{Client, Run},
    handler,
    market::{Evm, Market},
    paywall::{Layering, Paywall, Wiring},
    seller::{Seller, serve},
    wire,
};
use x402_idempotency::{ByHand, Idempotency, store::MemoryStore};

/// One purchase, made twice.
struct Twice {
    runs: [Run; 2],
    /// The facilitator's calls after each run.
    calls: [Calls; 2],
    transactions: Vec<String>,
}

async fn buy_twice(market: &Market<Evm>, client: Client, seller: &str) -> Twice {
    let (wallet, identifier, url) =
        (market.chain.wallet().await, wire::identifier(), format!("{seller}/paid"));
    let buy = async || (client.buy(&wallet, &url, &identifier).await, market.facilitator.calls().await);
    let ((first, calls_before), (second, calls_after)) = (buy().await, buy().await);
    assert_ne!(first.nonce, second.nonce, "a restarted client signs anew");
    Twice {
        runs: [first, second],
        calls: [calls_before, calls_after],
        transactions: market.transactions(&wallet).await,
    }
}

async fn restart_replays(client: Client) {
    let market = Market::evm().await;
    for flags in [&["--paywall", "x402-axum"][..], &["--paywall", "r402"], &["--plain"]] {
        let mut seller = Seller::start(market.facilitator.url(), flags).await;
        let Twice { runs: [first, second], calls, transactions } =
            buy_twice(&market, client, &seller.url).await;

        wire::assert_served(&first.response, "MISS");
        wire::assert_replays(&second.response, &first.response);
        assert_eq!(transactions, [wire::transaction(&first.response)], "{flags:?}");
        assert_eq!(calls[1], calls[0], "{flags:?}: the retry calls neither verify nor settle");
        seller.process.kill();
        seller.process.wait().await;
        assert_eq!(seller.handler_runs(), 1, "{flags:?}");
    }
}

async fn restart_pays_twice_without_the_layer(client: Client) {
    let market = Market::evm().await;
    for paywall in [Paywall::X402Axum, Paywall::R402] {
        let wiring = Wiring::new(
            paywall,
            market.facilitator.url(),
            Idempotency::new(MemoryStore::default()),
            Arc::new(ByHand),
        );
        let route = wiring.wrap(handler::steered(|| ()), Layering::Bare).unwrap();
        let twice = buy_twice(&market, client, &serve(Router::new().route("/paid", route)).await).await;

        assert_eq!(twice.transactions, twice.runs.map(|run| wire::transaction(&run.response)), "{paywall:?}");
        assert_eq!(twice.calls[1].settle, twice.calls[0].settle + 1);
    }
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn typescript_client_that_restarts_gets_the_first_response() {
    restart_replays(Client::TypeScript).await;
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn typescript_client_that_restarts_pays_twice_without_the_layer() {
    restart_pays_twice_without_the_layer(Client::TypeScript).await;
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Python"]
async fn python_client_that_restarts_gets_the_first_response() {
    restart_replays(Client::Python).await;
}

#[tokio::test]
#[ignore = "needs anvil, Node.js and Python"]
async fn python_client_that_restarts_pays_twice_without_the_layer() {
    restart_pays_twice_without_the_layer(Client::Python).await;
}
