//! Schemes and flows that a guard cannot protect.

use e2e::{
    market::{Market, quiet},
    paywall::Layering,
    shop::{ID, Options, Shop},
    wire::assert_problem,
};
use serde_json::json;
use x402_idempotency::{
    Idempotency, Route,
    guard::{Guard, GuardError},
    store::MemoryStore,
};
use x402_idempotency_testkit::{Fault, MockFacilitator, price_tag};

fn shop(market: &Market, scheme: &str) -> Shop {
    let mut tag = price_tag(1000);
    tag.requirements.scheme = scheme.into();
    market.shop_from(
        Layering::Guarded(Route::new()),
        Options { offers: Some(tag.into()), ..Options::default() },
    )
}

#[tokio::test(start_paused = true)]
async fn another_scheme_sells_with_no_identifier_and_is_booked_as_unprotected() {
    let market = Market::keeping_books();
    let sold = shop(&market, "batch-settlement").buy_stock(&[]).await;
    assert_eq!(sold.status(), 200);
    assert!(!sold.headers().contains_key("x-payment-identifier-cache"));
    quiet().await;
    let sale = market.only_sale().await;
    assert_eq!((sale.unprotected, sale.amount.as_deref(), sale.status), (true, Some("1000"), Some(200)));
    assert_eq!((market.settlements(), market.store.count(&["insert", "swap"])), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn the_lookup_does_not_vouch_for_a_time_in_which_a_named_payment_passed() {
    let market = Market::default();
    let shop = shop(&market, "batch-settlement");
    tokio::time::sleep(std::time::Duration::from_secs(1000)).await;
    assert_eq!(shop.buy_stock(&[]).await.status(), 200);
    assert_eq!(shop.outcome().await, json!({ "outcome": "no_record", "remembers_seconds": 1000 }));
    market.mock.fail_settle(Fault::LoseAnswer);
    assert!(!shop.buy(&[]).await.status().is_success() && market.settlements() == 2);
    assert_eq!(shop.replica().outcome().await, json!({ "outcome": "no_record", "remembers_seconds": 0 }));
}

#[tokio::test(start_paused = true)]
async fn a_purchase_that_may_be_paid_is_not_paid_again_in_another_scheme() {
    let market = Market::default();
    let (protected, passing) = (shop(&market, "exact"), shop(&market, "batch-settlement"));
    market.mock.fail_settle(Fault::LoseAnswer);
    assert_eq!(protected.buy(&[]).await.status(), 503);
    assert_problem(&passing.buy_as(Some(ID), &[]).await, 409, "identifier_conflict", "settled");
    assert_eq!(protected.buy(&[]).await.status(), 200);
    assert_eq!(market.settlements(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_named_purchase_is_not_charged_again_at_another_path_that_passes() {
    let market = Market::default();
    assert_eq!(shop(&market, "exact").buy(&[]).await.status(), 200);
    let elsewhere = shop(&market, "batch-settlement").buyer.get("/other", ID).await.unwrap();
    assert_problem(&elsewhere, 409, "identifier_conflict", "settled");
    assert_eq!(market.settlements(), 1);
}

#[tokio::test]
async fn only_a_call_that_passes_needs_no_request() {
    let mock = MockFacilitator::new();
    let guard = Guard::new(Idempotency::new(MemoryStore::default()), mock.clone(), mock.clone());
    let claim = |scheme| {
        let terms = json!({ "scheme": scheme, "network": "eip155:84532" });
        let payment = json!({ "accepted": terms, "payload": { "type": "claim" } });
        json!({ "x402Version": 2, "paymentPayload": payment, "paymentRequirements": terms }).to_string()
    };
    assert!(matches!(guard.settle(&claim("exact")).await, Err(GuardError::Unprotected)));
    assert_eq!(guard.settle(&claim("batch-settlement")).await.unwrap()["success"], true);
    assert_eq!(mock.settle_calls(), 1);
}
