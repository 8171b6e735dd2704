//! `x402-idempotency-x402rs`, and a seller built on it.

use std::fmt::Debug;

use axum::{Router, routing::get};
use x402_axum::{StaticPriceTags, X402LayerBuilder, X402Middleware};
use x402_idempotency::{
    BoxError, Idempotency, Route,
    guard::{GuardError, GuardLayer},
    headers::CACHE,
    store::MemoryStore,
};
use x402_idempotency_testkit::{Fault, MockFacilitator, TestBuyer, price_tag};
use x402_idempotency_x402rs::{Guard, GuardedFacilitator};
use x402_types::{facilitator::Facilitator, proto::v2::PriceTag};

type Paywall = X402LayerBuilder<StaticPriceTags<PriceTag>, GuardedFacilitator<MockFacilitator>>;

has!(Guard<MockFacilitator>: Clone + Debug);
has!(GuardedFacilitator<MockFacilitator>: Clone + Debug + Facilitator<Error = GuardError>);

#[tokio::test]
async fn purchase_is_charged_once_and_replayed_even_if_the_settle_answer_is_lost() -> Result<(), BoxError> {
    let mock = MockFacilitator::new();
    let guard: Guard<MockFacilitator> =
        Guard::new(Idempotency::new(MemoryStore::default()), mock.clone(), mock.clone());
    let paywall = || X402Middleware::from_facilitator(guard.facilitator()).with_price_tag(price_tag(1000));
    let [first, second]: [GuardLayer<Paywall>; 2] =
        [guard.protect(paywall()), guard.protect_with(paywall(), Route::new())];
    let handler = || get(async || rand::random::<u64>().to_string());
    let buyer = TestBuyer::new(
        Router::new().route("/a", handler().layer(first)).route("/b", handler().layer(second)),
    );

    let bought = buyer.get("/a", "order_0123456789abcdef").await?;
    let replayed = buyer.get("/a", "order_0123456789abcdef").await?;
    assert_eq!((bought.status().as_u16(), bought.headers()[CACHE].to_str()?), (200, "MISS"));
    assert_eq!((replayed.body(), replayed.headers()[CACHE].to_str()?), (bought.body(), "HIT"));
    assert_eq!(mock.settlements().len(), 1);

    mock.fail_settle(Fault::LoseAnswer);
    assert_eq!(buyer.get("/b", "order_fedcba9876543210").await?.status(), 503);
    assert_eq!(buyer.get("/b", "order_fedcba9876543210").await?.status(), 200);
    assert_eq!(mock.settlements().len(), 2);
    Ok(())
}
