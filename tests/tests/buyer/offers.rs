//! Which offer is signed: never one of an unknown kind, and never one above the ceiling.

use std::sync::{Arc, Mutex};

use alloy_signer_local::PrivateKeySigner;
use axum::{Json, response::IntoResponse, routing::get};
use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::shop::Shop;
use http::StatusCode;
use serde_json::{Value, json};
use x402_axum::X402Middleware;
use x402_chain_eip155::V2Eip155UptoClient;
use x402_idempotency_testkit::{Fault, price_tag};
use x402_types::scheme::client::{MaxAmount, PreferChain};

use crate::support::{
    ASSET, Ended, KEY, Tapped, assert_ends, goods, journal_file, tap::Mishap, test_buyer, v1_price_tag,
};

fn gateway() -> Value {
    let contract = "0x0077777d7EBA4688BDeF3E311b846F25870A19B9";
    json!({ "name": "GatewayWalletBatched", "version": "1", "verifyingContract": contract })
}

fn with_method(method: &str) -> Value {
    json!({ "name": "USDC", "version": "2", "assetTransferMethod": method })
}

fn usual() -> Value {
    json!({ "name": "USDC", "version": "2", "verifyingContract": ASSET.to_lowercase() })
}

/// A paywall with these prices and `extra`s, at `/v2` and at `/v1`.
async fn offering(offers: &[(u64, Value)]) -> Shop<Tapped> {
    let mut v2 = offers.iter().map(|(amount, extra)| {
        let mut tag = price_tag(*amount);
        tag.requirements.extra = Some(extra.clone());
        tag
    });
    let mut v1 = offers.iter().map(|(amount, extra)| {
        let mut tag = v1_price_tag(ASSET, *amount);
        tag.extra = Some(extra.clone());
        tag
    });
    Tapped::with(|mock, routes| {
        let paywall = X402Middleware::from_facilitator(mock.clone());
        let (first_v2, first_v1) = (v2.next().unwrap(), v1.next().unwrap());
        let v2 = v2.fold(paywall.with_price_tag(first_v2), |paywall, tag| paywall.with_price_tag(tag));
        let v1 = v1.fold(paywall.with_price_tag(first_v1), |paywall, tag| paywall.with_price_tag(tag));
        routes.route("/v2", goods().layer(v2)).route("/v1", goods().layer(v1))
    })
    .await
}

fn signed_amounts(shop: &Shop<Tapped>) -> Vec<String> {
    let amount = |payment: Value| payment["payload"]["authorization"]["value"].as_str().unwrap().to_owned();
    shop.tap.paid().iter().map(|paid| amount(paid.json())).collect()
}

#[tokio::test]
async fn offer_of_an_unknown_kind_is_passed_over_for_the_one_beside_it() {
    for path in ["/v2", "/v1"] {
        let shop = offering(&[(1, gateway()), (2, with_method("erc7710")), (3, usual())]).await;
        _ = shop.fetch(shop.hasty(), path).await;
        assert_eq!(signed_amounts(&shop), ["3"], "{path}");
    }
    let shop = offering(&[(1, gateway()), (3, usual())]).await;
    assert_ends(&shop.fetch(shop.hasty(), "/v2").await, "delivered");
    shop.assert_sent_and_settled(1, 1);
}

#[tokio::test]
async fn with_only_unknown_kinds_nothing_is_signed_and_the_reason_is_given() {
    for (path, extra, reason) in [
        ("/v2", gateway(), "another contract"),
        ("/v1", gateway(), "another contract"),
        ("/v2", with_method("erc7710"), "assetTransferMethod"),
        ("/v1", with_method("permit2"), "assetTransferMethod"),
    ] {
        let shop = offering(&[(1000, extra)]).await;
        let outcome = shop.fetch(shop.hasty(), path).await;
        assert_ends(&outcome, "not_settled");
        assert!(outcome.to_string().contains(reason), "{outcome}");
        assert!(shop.purchase().await.authorization().is_none());
        shop.assert_sent_and_settled(0, 0);
    }
}

#[tokio::test]
async fn price_above_the_ceiling_is_not_signed_and_one_at_it_is() {
    for path in ["/guarded", "/v1/guarded"] {
        let shop = Tapped::open().await;
        let outcome = shop.fetch(shop.patient().max_amount(999), path).await;
        assert_ends(&outcome, "not_settled");
        assert!(outcome.to_string().contains("asks for 1000, above the ceiling of 999"), "{outcome}");
        shop.assert_sent_and_settled(0, 0);

        assert_ends(&shop.fetch(shop.hasty().max_amount(1000), path).await, "delivered");
        shop.assert_sent_and_settled(1, 1);
    }
}

#[tokio::test]
async fn by_default_it_pays_at_most_a_dollar() {
    for path in ["/v2", "/v1"] {
        let shop =
            offering(&[(1_000_000_000_000, usual()), (1_000_001, usual()), (1_000_000, usual())]).await;
        _ = shop.fetch(shop.hasty(), path).await;
        assert_eq!(signed_amounts(&shop), ["1000000"], "{path}");
    }
}

#[tokio::test]
async fn a_token_that_it_does_not_know_needs_a_ceiling_of_its_own() {
    const TOKEN: &str = "0x00000000000000000000000000000000000000Ab";
    let shop = Tapped::with(|mock, routes| {
        let mut tag = price_tag(1000);
        tag.requirements.asset = TOKEN.into();
        routes.route(
            "/other",
            goods().layer(X402Middleware::from_facilitator(mock.clone()).with_price_tag(tag)),
        )
    })
    .await;
    for (buyer, reason) in [
        (shop.hasty().max_amount(100_000), "`allow_token`"),
        (shop.hasty().allow_token("eip155:1", TOKEN, 1000), "`allow_token`"),
        (shop.hasty().allow_token("eip155:84532", TOKEN, 999), "above the ceiling of 999"),
    ] {
        let outcome = shop.fetch(buyer, "/other").await.to_string();
        assert!(outcome.contains(reason), "{outcome}");
    }
    shop.assert_sent_and_settled(0, 0);
    _ = shop.fetch(shop.hasty().allow_token("eip155:84532", &TOKEN.to_lowercase(), 1000), "/other").await;
    assert_eq!(signed_amounts(&shop), ["1000"]);
}

#[tokio::test]
async fn selector_chooses_among_the_offers_within_the_ceiling() {
    let offers = [(5000, usual()), (1, gateway()), (900, usual()), (800, usual())];
    let shop = offering(&offers).await;
    let outcome = shop.fetch(shop.hasty().max_amount(700), "/v2").await.to_string();
    assert!(outcome.contains("asks for 800") && outcome.contains("another contract"), "{outcome}");
    _ = shop.fetch(shop.hasty().max_amount(1000).selector(PreferChain::new([])), "/v2").await;
    assert_eq!(signed_amounts(&shop), ["900"]);

    let shop = offering(&offers).await;
    _ = shop.fetch(shop.hasty().max_amount(1000).selector(MaxAmount("850".parse().unwrap())), "/v2").await;
    assert_eq!(signed_amounts(&shop), ["800"]);
}

#[tokio::test]
async fn upto_counts_at_the_most_that_it_could_cost() {
    let shop = Tapped::with(|_, routes| {
        let mut offer = json!(price_tag(5000).requirements);
        (offer["scheme"], offer["extra"]) = (json!("upto"), json!({ "facilitatorAddress": ASSET }));
        let challenge = json!({ "x402Version": 2, "accepts": [offer] });
        let header = [("payment-required", STANDARD.encode(challenge.to_string()))];
        routes.route(
            "/upto",
            get(async || (StatusCode::PAYMENT_REQUIRED, header, Json(challenge)).into_response()),
        )
    })
    .await;
    for (ceiling, sent) in [(4999, 0), (5000, 1)] {
        let signer = V2Eip155UptoClient::new(KEY.parse::<PrivateKeySigner>().unwrap());
        _ = shop.fetch(shop.hasty().register(signer).max_amount(ceiling), "/upto").await;
        assert_eq!(shop.tap.authorizations(), sent);
    }
}

#[tokio::test]
async fn price_that_rose_past_the_ceiling_is_not_paid_when_a_purchase_is_resumed() {
    let price = Arc::new(Mutex::new(1000));
    let shop = Tapped::with(|mock, routes| {
        let price = price.clone();
        let paywall = X402Middleware::from_facilitator(mock.clone())
            .with_dynamic_price(move |_, _, _| std::future::ready(vec![price_tag(*price.lock().unwrap())]));
        routes.route("/rising", goods().layer(paywall))
    })
    .await;
    shop.mock.fail_settle(Fault::LoseRequest);
    assert_ends(&shop.fetch(shop.hasty().max_amount(1500), "/rising").await, "unresolved");

    *price.lock().unwrap() = 2000;
    shop.mock.expire();
    let outcome = shop.fetch(shop.patient().max_amount(1500).resolver(shop.mock.clone()), "/rising").await;
    assert_ends(&outcome, "not_settled");
    assert!(outcome.to_string().contains("asks for 2000"), "{outcome}");
    shop.assert_sent_and_settled(1, 0);
}

#[tokio::test]
async fn ceiling_that_was_lowered_does_not_lose_what_is_already_paid_for() {
    let shop = Tapped::open().await;
    shop.tap.then(Mishap::LoseAnswer);
    assert_ends(&shop.fetch(shop.hasty(), "/guarded").await, "unresolved");
    assert_ends(&shop.fetch(shop.patient().max_amount(0), "/guarded").await, "delivered");
    shop.assert_sent_and_settled(1, 1);
}

#[tokio::test]
async fn test_buyer_takes_a_ceiling() {
    let (shop, (_folder, journal)) = (Tapped::open().await, journal_file());
    for (ceiling, word, settlements) in [("999", "not_settled", 0), ("1000", "delivered", 1)] {
        let ended =
            Ended::run(test_buyer(&shop.url("/guarded"), &journal).args(["--max-amount", ceiling])).await;
        assert_eq!(ended.word, word);
        shop.assert_sent_and_settled(settlements, settlements);
    }
}
