//! Sellers on v2 and v1, with and without idempotency.

use x402_axum::X402Middleware;
use x402_idempotency_testkit::Fault;
use x402_types::scheme::client::MaxAmount;

use crate::support::{ASSET, Tapped, assert_ends, goods, tap::Mishap, v1_price_tag};

#[tokio::test]
async fn lost_answer_costs_one_settlement_on_every_kind_of_seller() {
    for (path, payment, has_identifier_header, expected) in [
        ("/guarded", "payment-signature", false, "delivered"),
        ("/bare", "payment-signature", true, "settled"),
        ("/v1/guarded", "x-payment", true, "delivered"),
        ("/v1/bare", "x-payment", true, "settled"),
    ] {
        let shop = Tapped::open().await;
        shop.tap.then(Mishap::LoseAnswer);
        assert_ends(&shop.fetch(shop.hasty(), path).await, "unresolved");
        let outcome = shop.fetch(shop.patient().resolver(shop.mock.clone()), path).await;
        assert_ends(&outcome, expected);
        assert_eq!(outcome.purchase().transaction(), Some(&*shop.settled_transaction()));
        shop.assert_sent_and_settled(1, 1);

        let [first, retry] = &shop.tap.paid()[..] else { panic!("{path} was not sent two payments") };
        assert_eq!(first.headers, retry.headers);
        assert!(first.headers.contains_key(payment));
        assert_eq!(first.headers.contains_key("payment-identifier"), has_identifier_header);
    }
}

#[tokio::test]
async fn resolver_is_told_the_token_that_a_v1_payment_was_signed_for() {
    let shop = Tapped::with(|mock, routes| {
        let dear = v1_price_tag("0x1111111111111111111111111111111111111111", 5000);
        let paywall = X402Middleware::from_facilitator(mock.clone()).with_price_tag(dear);
        routes.route("/two", goods().layer(paywall.with_price_tag(v1_price_tag(ASSET, 1000))))
    })
    .await;
    let outcome = shop.fetch(shop.hasty().selector(MaxAmount("1000".parse().unwrap())), "/two").await;
    let authorization = outcome.purchase().authorization().unwrap();
    assert!(authorization.asset().unwrap().eq_ignore_ascii_case(ASSET));
    assert_eq!((authorization.network(), authorization.amount()), ("eip155:84532", Some("1000")));
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn express_seller_takes_the_identifier_whether_or_not_it_declares_it() {
    for path in ["/paid", "/undeclared"] {
        let shop = Tapped::express().await;
        assert_ends(&shop.fetch(shop.hasty(), path).await, "delivered");
        assert_ends(&shop.fetch(shop.patient(), path).await, "settled");
        assert_eq!(shop.tap.paid()[0].headers.contains_key("payment-identifier"), path == "/undeclared");
        shop.assert_sent_and_settled(1, 1);
    }
}

#[tokio::test]
#[ignore = "needs Node.js"]
async fn express_sellers_402_for_a_pending_transaction_is_not_paid_again() {
    let shop = Tapped::express().await;
    shop.mock.fail_settle(Fault::Pending);
    let pending = shop.fetch(shop.hasty().resolver(shop.mock.clone()), "/paid").await;
    assert_ends(&pending, "unresolved");
    shop.mock.mine();
    assert_eq!(pending.purchase().transaction(), Some(&*shop.settled_transaction()));

    assert_ends(&shop.fetch(shop.patient().resolver(shop.mock.clone()), "/paid").await, "settled");
    shop.assert_sent_and_settled(1, 1);
}
