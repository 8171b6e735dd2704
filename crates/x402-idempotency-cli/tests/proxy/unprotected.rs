//! Payments that the proxy cannot protect, and so lets pass.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use e2e::{
    shop::{ID, Shop},
    wire::{assert_problem, assert_served, get, header},
};
use serde_json::Value;
use x402_idempotency_testkit::Fault;

use crate::support::Proxied;

const FIRST: (&str, &str) = ("x-test-first", "1");
const PROOF: (&str, &str) = ("x-test-terms", r#"{"network":"lnbtc:1","extra":{"paymentFlow":"upfront"}}"#);
const ESCROW: (&str, &str) =
    ("x-test-terms", r#"{"scheme":"auth-capture","extra":{"paymentFlow":"escrow"}}"#);
const OTHER: (&str, &str) = ("x-test-terms", r#"{"scheme":"other"}"#);

/// A payment on the terms that the app is steered to.
async fn sign(shop: &Shop<Proxied>, (_, terms): (&str, &str), identifier: Option<&str>) -> Value {
    let mut payment = shop.sign(identifier).await;
    let terms: serde_json::Map<_, _> = serde_json::from_str(terms).unwrap();
    payment["accepted"].as_object_mut().unwrap().extend(terms);
    payment
}

#[tokio::test]
async fn a_proof_of_payment_is_not_verified_and_is_booked_counted_and_logged_once() {
    let shop = Proxied::start(&[]).await;
    for _ in 0..2 {
        let sold =
            shop.pay(&sign(&shop, PROOF, None).await, &[PROOF, FIRST, ("accept-encoding", "br")]).await;
        let seen: Value = serde_json::from_slice(sold.body()).unwrap();
        assert_eq!((&seen["encoding"], &seen["key"]), (&"br".into(), &Value::Null));
        assert!(!sold.headers().contains_key("x-payment-identifier-cache"));
    }
    assert_eq!((shop.settlements(), shop.mock.verify_calls()), (2, 0));
    for sale in shop.proxy.sales(|sales| sales.len() == 2).await {
        assert_eq!((&sale["unprotected"], &sale["amount"]), (&true.into(), &"1000".into()));
    }
    shop.proxy.reports(r#"requests_total{outcome="passed"} 2"#).await;
    shop.proxy.logs("exact on lnbtc:1").await;
    let log = shop.proxy.process.stderr();
    assert!(log.matches("pass unprotected").count() == 1 && !log.contains("ERROR"), "{log}");
}

#[tokio::test]
async fn an_escrow_settles_twice_and_is_no_sale_if_its_handler_fails() {
    let shop = Proxied::start(&[]).await;
    for status in ["500", "200"] {
        let headers = [ESCROW, FIRST, ("x-test-twice", "1"), ("x-test-status", status)];
        assert_eq!(shop.pay(&sign(&shop, ESCROW, None).await, &headers).await.status().as_str(), status);
    }
    assert_eq!(shop.mock.settle_calls(), 4);
    let sales = shop.proxy.sales(|sales| sales.iter().any(|sale| sale["status"] == 200)).await;
    assert_eq!(sales.len(), 1);
}

#[tokio::test]
async fn a_buyer_cannot_take_a_protected_payment_round_the_guard() {
    let shop = Proxied::start(&[]).await;
    for steer in [("x-test-status", "200"), FIRST] {
        let mut payment = shop.sign(None).await;
        payment["accepted"]["extra"]["paymentFlow"] = "escrow".into();
        let refused = shop.pay(&payment, &[("x-test-lenient", "1"), steer]).await;
        assert_problem(&refused, 400, "payment_unsupported", "none");
    }
    assert_eq!((shop.mock.verify_calls(), shop.mock.settle_calls()), (0, 0));
}

#[tokio::test]
async fn a_buyer_cannot_have_a_payment_that_passes_booked_as_a_protected_one() {
    let shop = Proxied::start(&[]).await;
    let mut payment = sign(&shop, OTHER, None).await;
    payment["x402Version"] = 1.into();
    (payment["scheme"], payment["network"]) = ("exact".into(), "base-sepolia".into());
    let encoded = BASE64_STANDARD.encode(payment.to_string());
    assert_problem(
        &shop.send(&[OTHER, ("payment-signature", &encoded)]).await,
        400,
        "payment_malformed",
        "none",
    );
    assert_eq!(shop.settlements(), 0);
}

#[tokio::test]
async fn a_receipt_that_the_app_repeats_or_relays_is_no_sale_of_a_payment_that_passes() {
    let shop = Proxied::start(&[]).await;
    let first = shop.buy(&[]).await;
    let relayed = BASE64_STANDARD.encode(r#"{"success":true,"transaction":"0xab"}"#);
    let free = get("/free", &[("x-test-repeats", &relayed)]);
    assert_eq!(shop.buyer.send(free, Some(&sign(&shop, OTHER, None).await)).await.unwrap().status(), 200);
    for steer in [("x-test-repeats", header(&first, "payment-response")), OTHER] {
        assert_eq!(shop.pay(&sign(&shop, OTHER, None).await, &[steer]).await.status(), 200);
    }
    let last = shop.mock.settlements()[1].transaction().to_owned();
    assert_eq!(shop.proxy.sales(|sales| sales.iter().any(|sale| sale["transaction"] == last)).await.len(), 2);
}

#[tokio::test]
async fn a_sale_is_booked_although_its_challenge_came_from_another_replica() {
    let shop = Proxied::start(&[]).await;
    let payment = sign(&shop, OTHER, None).await;
    assert_eq!(shop.buyer.send(get("/other", &[OTHER]), Some(&payment)).await.unwrap().status(), 200);
    assert_eq!((shop.proxy.sales(|sales| !sales.is_empty()).await.len(), shop.settlements()), (1, 1));
}

#[tokio::test]
async fn such_a_sale_is_booked_at_an_app_that_checks_its_body_before_its_paywall() {
    let answer = async |headers: http::HeaderMap, body: String| {
        let receipt =
            [("payment-response", BASE64_STANDARD.encode(r#"{"success":true,"transaction":"0xab"}"#))];
        match (body.is_empty(), headers.contains_key("payment-signature")) {
            (true, _) => Err(http::StatusCode::BAD_REQUEST),
            (false, false) => Err(http::StatusCode::PAYMENT_REQUIRED),
            (false, true) => Ok(receipt),
        }
    };
    let (shop, app) =
        (Proxied::start(&[]).await, e2e::seller::serve(axum::Router::new().fallback(answer)).await);
    let other = crate::support::Sidecar::start(&app, "http://127.0.0.1:1", &[]).await;
    let request = http::Request::post("/paid").body("an order".into()).unwrap();
    assert_eq!(
        other.buyer().send(request, Some(&sign(&shop, OTHER, None).await)).await.unwrap().status(),
        200
    );
    assert_eq!(other.sales(|sales| !sales.is_empty()).await[0]["transaction"], "0xab");
}

#[tokio::test]
async fn a_slow_settlement_that_passes_is_not_taken_for_a_silent_app() {
    let shop = Proxied::start(&["--upstream-timeout", "1s"]).await;
    let payment = sign(&shop, OTHER, None).await;
    shop.mock.fail_settle(Fault::StallAnswer);
    let buying = shop.start_paying(&payment, &[OTHER]);
    shop.mock.stalled().await;
    tokio::time::sleep(Duration::from_millis(1500)).await;
    shop.mock.resume();
    assert_eq!((buying.await.unwrap().status().as_u16(), shop.settlements()), (200, 1));
}

#[tokio::test]
async fn a_named_purchase_is_not_paid_again_in_a_scheme_that_passes() {
    let shop = Proxied::start(&[]).await;
    assert_served(&shop.buy(&[]).await, "MISS");
    let again = shop.pay(&sign(&shop, OTHER, Some(ID)).await, &[OTHER]).await;
    assert_problem(&again, 409, "identifier_conflict", "unknown");
    assert_eq!(shop.settlements(), 1);
}

#[tokio::test]
async fn a_sale_whose_buyer_has_left_is_booked_as_undelivered() {
    let shop = Proxied::start(&[]).await;
    let buying = shop.start_paying(&sign(&shop, OTHER, None).await, &[OTHER, ("x-test-gate", "1")]);
    shop.app.reaches("handler").await;
    buying.abort();
    assert!(buying.await.is_err());
    // The proxy has seen the hang-up by the time that it has answered a later connection.
    assert_eq!(shop.send(&[]).await.status(), 402);
    shop.app.open_gate();
    let sales = shop.proxy.sales(|sales| sales.len() == 1).await;
    assert_eq!((&sales[0]["delivered"], shop.settlements()), (&false.into(), 1));
}

#[tokio::test]
async fn nothing_says_that_a_request_was_not_charged_when_the_app_dies_with_it() {
    let shop = Proxied::start(&[]).await;
    let passed = shop.pay(&sign(&shop, OTHER, None).await, &[OTHER, ("x-test-dies", "1")]).await;
    let unread = shop.send(&[("authorization", "L402 token:preimage"), ("x-test-aborts", "1")]).await;
    for response in [passed, unread] {
        assert!(
            assert_problem(&response, 502, "upstream_unavailable", "unknown")
                .contains("may have been charged")
        );
    }
    assert_eq!(shop.settlements(), 1);
}

#[tokio::test]
async fn a_page_can_read_an_answer_that_the_app_had_no_part_in() {
    let shop = Proxied::start(&[]).await;
    let (asked, dying) = (("origin", "https://a.example"), ("origin", "https://b.example"));
    let mut answers = vec![(asked, shop.send(&[asked, ("payment-signature", "?")]).await)];
    answers.push((dying, shop.buy(&[dying, ("x-test-dies", "1")]).await));
    answers.push((dying, shop.send(&[dying, ("x-test-aborts", "1")]).await));
    for ((_, origin), answer) in answers {
        assert_eq!(header(&answer, "content-type"), "application/problem+json");
        assert_eq!(header(&answer, "access-control-allow-origin"), origin);
    }
    let refused = shop.send(&[("origin", "https://refused.example"), ("payment-signature", "?")]).await;
    assert!(refused.status() == 400 && !refused.headers().contains_key("access-control-allow-origin"));
}
