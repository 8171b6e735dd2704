//! Payments that have the shape of EIP-3009, and settle somewhere else.

use std::time::SystemTime;

use axum::{Router, routing::get};
use e2e::{chain::Chain, wire};
use serde_json::json;
use x402_axum::X402Middleware;
use x402_idempotency::{Idempotency, store::MemoryStore};
use x402_idempotency_evm::EvmResolver;
use x402_idempotency_testkit::{Fault, MockFacilitator, TestBuyer, price_tag};
use x402_idempotency_x402rs::Guard;

#[tokio::test]
#[ignore = "needs anvil"]
async fn the_token_proves_nothing_of_a_gateway_payment() {
    let chain = Chain::start().await;
    chain.mine_at(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + 1000).await;
    chain.finalize().await;
    // The second shows that the token does call the payment expired and unspent.
    let gateway = json!({ "verifyingContract": "0x0077777d7EBA4688BDeF3E311b846F25870A19B9" });
    for (extra, status, settlements) in [(gateway, 503, 1), (json!({}), 200, 2)] {
        let (mock, mut price) = (MockFacilitator::new(), price_tag(1000));
        price.requirements.extra = Some(extra);
        let resolver = EvmResolver::from_url(chain.url()).unwrap();
        let guard = Guard::new(Idempotency::new(MemoryStore::default()), mock.clone(), resolver);
        let paywall = X402Middleware::from_facilitator(guard.facilitator()).with_price_tag(price);
        let buyer =
            TestBuyer::new(Router::new().route("/paid", get(async || "goods").layer(guard.protect(paywall))));

        let identifier = wire::identifier();
        mock.fail_settle(Fault::LoseAnswer);
        assert_eq!(buyer.get("/paid", &identifier).await.unwrap().status(), 503);
        let retry = buyer.get("/paid", &identifier).await.unwrap();
        assert_eq!((retry.status().as_u16(), mock.settlements().len()), (status, settlements));
    }
}
