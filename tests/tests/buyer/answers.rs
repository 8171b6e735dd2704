//! What each answer to a paid request proves, and what the buyer does next.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use axum::routing::get;
use base64::{Engine, engine::general_purpose::STANDARD};
use http::StatusCode;
use x402_axum::X402Middleware;
use x402_idempotency::{Authorization, BoxError, Resolution, Resolver};
use x402_idempotency_reqwest::Standing;
use x402_idempotency_testkit::{Fault, price_tag};
use x402_types::scheme::client::MaxAmount;

use crate::support::{
    NAME, Tapped, assert_ends, body,
    tap::{Mishap, answer},
};

#[tokio::test]
async fn no_status_after_paying_leads_to_a_second_authorization() {
    let shop = Tapped::open().await;
    for status in [302, 400, 401, 402, 403, 404, 409, 410, 412, 429, 500, 502, 503, 504] {
        shop.tap.then(answer(status, &[]));
        let outcome = shop.fetch(shop.hasty().resolver(shop.mock.clone()), "/bare").await;
        assert_ends(&outcome, "unresolved");
        let shown = outcome.into_response().unwrap_err().status().map(|status| status.as_u16());
        assert_eq!(shown, (status != 402).then_some(status));
    }
    assert_ends(&shop.fetch(shop.hasty(), "/bare").await, "delivered");
    shop.assert_sent_and_settled(1, 1);
}

#[tokio::test]
async fn fresh_challenge_on_the_first_presentation_is_no_proof() {
    // The guarded route also declares the extension, and really has released the purchase.
    for path in ["/bare", "/guarded"] {
        let shop = Tapped::open().await;
        shop.mock.fail_verify(Fault::Refuse("insufficient_funds"));
        let outcome = shop.fetch(shop.hasty(), path).await;
        assert_ends(&outcome, "unresolved");
        let message = outcome.to_string();
        for words in [NAME, "a payment was attempted", "Do not pay again", "same name", "insufficient_funds"]
        {
            assert!(message.contains(words), "{message}");
        }
        assert!(outcome.into_response().unwrap_err().into_answer().is_none());

        assert_ends(&shop.fetch(shop.hasty(), path).await, "delivered");
        shop.assert_sent_and_settled(1, 1);
    }
}

#[tokio::test]
async fn one_call_rides_out_passing_failures_with_growing_waits() {
    let shop = Tapped::open().await;
    [answer(502, &[]), answer(402, &[]), Mishap::LoseAnswer]
        .into_iter()
        .for_each(|mishap| shop.tap.then(mishap));
    assert_ends(&shop.fetch(shop.patient(), "/guarded").await, "delivered");
    shop.assert_sent_and_settled(1, 1);
    let paid = shop.tap.paid();
    assert_eq!(paid.len(), 4);
    for (pair, at_least) in paid.windows(2).zip([125, 250, 500]) {
        assert!(pair[1].at - pair[0].at >= Duration::from_millis(at_least));
    }
}

#[tokio::test]
async fn lasting_refusal_is_not_retried() {
    let shop = Tapped::open().await;
    shop.tap.then(answer(409, &[]));
    assert_ends(&shop.fetch(shop.patient(), "/bare").await, "unresolved");
    assert_eq!(shop.tap.paid().len(), 1);
}

#[tokio::test]
async fn retry_after_is_honoured_by_this_call_and_by_the_next() {
    let shop = Tapped::open().await;
    shop.tap.then(answer(503, &[("retry-after", "2")]));
    shop.tap.then(answer(409, &[("retry-after", "1")]));
    assert_ends(&shop.fetch(shop.hasty(), "/bare").await, "unresolved");
    assert_ends(&shop.fetch(shop.patient(), "/bare").await, "delivered");
    let at: Vec<Instant> = shop.tap.paid().iter().map(|paid| paid.at).collect();
    assert!(at[1] - at[0] >= Duration::from_millis(1990) && at[2] - at[1] >= Duration::from_secs(1));
    shop.assert_sent_and_settled(1, 1);
}

#[tokio::test]
async fn retry_after_beyond_the_calls_patience_ends_it() {
    let shop = Tapped::open().await;
    shop.tap.then(answer(503, &[("retry-after", "600")]));
    for _ in 0..2 {
        assert_ends(&shop.fetch(shop.patient(), "/bare").await, "unresolved");
    }
    assert_eq!(shop.tap.paid().len(), 1);
}

#[tokio::test]
async fn seller_that_never_answers_leaves_it_unresolved() {
    let shop = Tapped::open().await;
    for mishap in [answer(502, &[]), Mishap::HoldRequest] {
        shop.tap.then(mishap);
    }
    assert_ends(&shop.fetch(shop.hasty(), "/bare").await, "unresolved");
    let outcome = shop.fetch(shop.patient().timeout(Duration::from_secs(1)), "/bare").await;
    assert_ends(&outcome, "unresolved");
    assert!(outcome.to_string().contains("timed out"), "{outcome}");
}

#[tokio::test]
async fn resolver_finds_a_payment_whose_answer_was_lost() {
    let shop = Tapped::open().await;
    shop.mock.fail_settle(Fault::LoseAnswer);
    let outcome = shop.fetch(shop.patient().resolver(shop.mock.clone()), "/bare").await;
    assert_ends(&outcome, "settled");
    assert_eq!(outcome.purchase().transaction(), Some(&*shop.settled_transaction()));
    assert!(outcome.to_string().contains(&shop.settled_transaction()));
    assert!(shop.journal().open_purchases().await.unwrap().is_empty());
    shop.assert_sent_and_settled(1, 1);
}

#[tokio::test]
async fn proof_that_it_can_never_settle_allows_a_new_authorization_under_the_same_identifier() {
    let shop = Tapped::open().await;
    shop.mock.fail_settle(Fault::Pending);
    assert_ends(&shop.fetch(shop.hasty().resolver(shop.mock.clone()), "/bare").await, "unresolved");
    shop.mock.expire();
    assert_ends(&shop.fetch(shop.patient().resolver(shop.mock.clone()), "/bare").await, "delivered");
    shop.mock.mine();
    shop.assert_sent_and_settled(2, 1);
    let paid = shop.tap.paid();
    assert!(paid.iter().all(|one| one.identifier() == paid[0].identifier()));
}

struct Says(Option<Resolution>);

#[async_trait]
impl Resolver for Says {
    async fn resolve(&self, _: &Authorization) -> Result<Resolution, BoxError> {
        self.0.clone().ok_or("the node is down".into())
    }
}

#[tokio::test]
async fn one_call_saves_one_authorization_at_most() {
    let shop = Tapped::open().await;
    shop.tap.then(answer(402, &[]));
    assert_ends(
        &shop.fetch(shop.patient().resolver(Says(Some(Resolution::Never))), "/bare").await,
        "not_settled",
    );
    shop.assert_sent_and_settled(1, 0);
}

#[tokio::test]
async fn failing_resolver_proves_nothing() {
    let shop = Tapped::open().await;
    shop.tap.then(answer(402, &[]));
    assert_ends(&shop.fetch(shop.patient().resolver(Says(None)), "/bare").await, "delivered");
    shop.assert_sent_and_settled(1, 1);
}

fn receipt(success: bool, transaction: &str) -> String {
    STANDARD.encode(serde_json::json!({ "success": success, "transaction": transaction }).to_string())
}

#[tokio::test]
async fn failure_receipt_leaves_its_hash_as_a_hint() {
    let shop = Tapped::open().await;
    shop.tap.then(answer(402, &[("payment-response", &receipt(false, "0xfeed"))]));
    assert_ends(&shop.fetch(shop.hasty(), "/bare").await, "unresolved");
    let purchase = shop.purchase().await;
    assert_eq!(purchase.transaction(), Some("0xfeed"));
    assert_eq!(purchase.authorization().unwrap().transaction(), Some("0xfeed"));
}

#[tokio::test]
async fn success_receipt_settles_it_whatever_the_status() {
    for status in [402, 410, 503] {
        let shop = Tapped::open().await;
        shop.tap.then(answer(status, &[("payment-response", &receipt(true, "0xbeef"))]));
        let outcome = shop.fetch(shop.patient(), "/bare").await;
        assert_ends(&outcome, "settled");
        assert_eq!((outcome.purchase().transaction(), shop.tap.paid().len()), (Some("0xbeef"), 1));
    }
}

#[tokio::test]
async fn paid_error_is_settled_and_its_body_can_be_read() {
    let shop = Tapped::with(|mock, routes| {
        let paywall = X402Middleware::from_facilitator(mock.clone()).settle_before_execution();
        let broken = get(async || (StatusCode::INTERNAL_SERVER_ERROR, "out of stock"));
        routes.route("/broken", broken.layer(paywall.with_price_tag(price_tag(1000))))
    })
    .await;
    let outcome = shop.fetch(shop.patient(), "/broken").await;
    assert_ends(&outcome, "settled");
    let answer = outcome.into_response().unwrap_err().into_answer().unwrap();
    assert_eq!(answer.text().await.unwrap(), "out of stock");
    shop.assert_sent_and_settled(1, 1);
}

#[tokio::test]
async fn response_without_a_receipt_is_delivered_and_stays_open() {
    let shop = Tapped::open().await;
    shop.tap.then(answer(200, &[]));
    let outcome = shop.fetch(shop.patient(), "/bare").await;
    assert_ends(&outcome, "delivered");
    assert_eq!(outcome.purchase().standing(), Standing::Unresolved);
    assert_eq!(shop.journal().open_purchases().await.unwrap().len(), 1);
}

#[tokio::test]
async fn settled_purchase_named_again_is_replayed_or_settled_and_never_paid_again() {
    let shop = Tapped::open().await;
    let first = body(shop.fetch(shop.hasty(), "/guarded").await).await;
    assert_eq!(body(shop.fetch(shop.hasty(), "/guarded").await).await, first);
    shop.assert_sent_and_settled(1, 1);

    let shop = Tapped::open().await;
    assert_ends(&shop.fetch(shop.hasty(), "/bare").await, "delivered");
    let again = shop.fetch(shop.patient().resolver(Says(Some(Resolution::Never))), "/bare").await;
    assert_ends(&again, "settled");
    assert_eq!(again.purchase().transaction(), Some(&*shop.settled_transaction()));
    shop.assert_sent_and_settled(1, 1);
}

#[tokio::test]
async fn request_that_meets_no_price_pays_nothing_and_leaves_nothing_open() {
    let endless = || futures_util::stream::repeat_with(|| Ok::<_, BoxError>(vec![b' '; 65536]));
    for (path, expected) in [
        ("/free", "delivered"),
        ("/missing", "not_settled"),
        ("/junk", "not_settled"),
        ("/endless", "not_settled"),
    ] {
        let shop = Tapped::with(|_, routes| {
            routes
                .route("/free", get("gratis"))
                .route("/junk", get((StatusCode::PAYMENT_REQUIRED, "pay up")))
                .route(
                    "/endless",
                    get(async move || {
                        (StatusCode::PAYMENT_REQUIRED, axum::body::Body::from_stream(endless()))
                    }),
                )
        })
        .await;
        assert_ends(&shop.fetch(shop.patient(), path).await, expected);
        assert_eq!(shop.purchase().await.standing(), Standing::NotSettled);
        shop.assert_sent_and_settled(0, 0);
    }
}

#[tokio::test]
async fn price_that_the_selector_refuses_is_not_settled_and_can_be_paid_later() {
    let shop = Tapped::open().await;
    let up_to = |amount: &str| shop.patient().selector(MaxAmount(amount.parse().unwrap()));
    assert_ends(&shop.fetch(up_to("999"), "/bare").await, "not_settled");
    assert_ends(&shop.fetch(up_to("1000"), "/bare").await, "delivered");
    shop.assert_sent_and_settled(1, 1);
}
