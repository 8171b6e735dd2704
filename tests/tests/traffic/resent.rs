//! A payment with no identifier that is sent again, perhaps by somebody who read it off the chain.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use axum::{body::Body, routing::any};
use bytes::Bytes;
use e2e::{
    market::Market,
    shop::{Headers, Shop, get},
    wire::{assert_problem, assert_replays, assert_served, identifier},
};
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::sleep;
use x402_idempotency::Route;
use x402_idempotency_testkit::Fault;

use crate::support::assert_gone;

#[tokio::test(start_paused = true)]
async fn an_undelivered_purchase_is_served_once_and_its_buyer_still_gets_it() {
    for is_stored in [true, false] {
        let market = Market::default();
        let shop = market.stock_shop_with(
            1000,
            Route::new().max_response_bytes(if is_stored { 100 } else { 1 }).max_free_runs(1),
        );
        let payment = shop.abandon(&[]).await;
        assert_eq!(shop.pay(&payment, &[]).await.status(), 200);
        assert_gone(&shop.pay(&payment, &[]).await);
        assert_eq!((shop.buy_stock(&[]).await.status().as_u16(), market.settlements()), (200, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stranger_that_does_not_read_holds_the_buyer_up_for_no_time() {
    let market = Market::default();
    let shop = market.stock_shop();
    let payment = shop.abandon(&[]).await;
    let _unread = shop.buyer.stream(get(&[]), Some(&payment)).await.unwrap();
    assert_served(&shop.buy_stock(&[]).await, "HIT");
}

#[tokio::test(start_paused = true)]
async fn it_waits_while_the_purchase_is_under_way_and_gets_nothing_that_is_then_delivered() {
    for steering in [("x-test-bytes", "32"), ("x-test-chunks", "20")] {
        let market = Market::default();
        let (shop, payment) = (market.stock_shop(), market.stock_shop().sign(None).await);
        market.mock.fail_settle(Fault::StallAnswer);
        let slow_buyer = async {
            let response = shop.buyer.stream(get(&[steering]), Some(&payment)).await.unwrap();
            sleep(Duration::from_secs(20)).await;
            e2e::wire::whole(response).await
        };
        let (first, copy, ()) = tokio::join!(biased; slow_buyer, async {
            market.mock.stalled().await;
            shop.pay(&payment, &[]).await
        }, async {
            sleep(Duration::from_secs(1)).await;
            market.mock.resume();
        });
        assert_served(&first, "MISS");
        assert_gone(&copy);
    }
}

#[tokio::test(start_paused = true)]
async fn the_payer_and_the_nonce_are_not_enough() {
    let market = Market::default();
    let shop = market.stock_shop_with(1000, Route::new().replay_resent_payments());
    let mut forged = shop.abandon(&[]).await;
    forged["payload"]["signature"] = "0x00".into();
    assert_gone(&shop.pay(&forged, &[]).await);
}

#[tokio::test(start_paused = true)]
async fn it_is_replayed_freely_under_a_scope_with_credentials_or_where_the_route_says_so() {
    let routes: [(_, Headers); 3] = [
        (Route::new().scope(|_| Some("ann".into())), &[]),
        (Route::new(), &[("authorization", "Bearer ann")]),
        (Route::new().replay_resent_payments(), &[]),
    ];
    for (route, headers) in routes {
        let shop = Market::default().stock_shop_with(1000, route);
        let payment = shop.sign(None).await;
        let first = shop.pay(&payment, headers).await;
        // Also once its binding has expired.
        for hours in [0, 0, 5] {
            sleep(Duration::from_secs(hours * 3600)).await;
            assert_replays(&shop.pay(&payment, headers).await, &first);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_a_gateway_adds_to_every_request_gets_a_stranger_nothing() {
    for name in ["x-origin-token", "x-rapidapi-proxy-secret", "x_cdn_auth"] {
        let (shop, added) = (Market::default().stock_shop(), [(name, "9f86d081884c7d659a2feaa0c55ad015")]);
        let payment = shop.sign(None).await;
        assert_served(&shop.pay(&payment, &added).await, "MISS");
        assert_problem(&shop.pay(&payment, &added).await, 410, "response_unavailable", "settled");
    }
}

#[tokio::test(start_paused = true)]
async fn credentials_of_its_own_get_a_stranger_nothing() {
    let shop = Market::default().stock_shop();
    let payments: [(_, Headers); 3] =
        [(None, &[]), (None, &[("idempotency-key", "1")]), (Some(identifier()), &[])];
    for (identifier, headers) in payments {
        let mut payment = shop.sign(identifier.as_deref()).await;
        assert_served(&shop.pay(&payment, headers).await, "MISS");
        payment["extensions"].take();
        let answer = shop.pay(&payment, &[headers, &[("authorization", "Bearer stranger")]].concat()).await;
        assert!(matches!(answer.status().as_u16(), 409 | 410), "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_payment_that_was_served_from_another_purchase_buys_nothing_else() {
    let market = Market::default();
    let shop = market.stock_shop();
    shop.abandon(&[]).await;
    let mut retry = shop.sign(None).await;
    assert_served(&shop.pay(&retry, &[]).await, "HIT");
    assert_gone(&shop.pay(&retry, &[]).await);

    shop.abandon(&[]).await;
    assert_gone(&shop.pay(&retry, &[]).await);
    retry["extensions"] = shop.sign(Some(&identifier())).await["extensions"].take();
    assert_problem(&shop.pay(&retry, &[]).await, 409, "authorization_reused", "unknown");
    assert_served(&shop.buy_stock(&[]).await, "HIT");
    assert_eq!(market.settlements(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_strangers_free_run_neither_delays_the_buyer_nor_chooses_its_response() {
    let steerings = [
        ("x-test-status", "500"),
        ("x-test-status", "101"),
        ("x-test-bytes", "5"),
        ("x-test-bytes", "2000000"),
        ("x-test-panic", "1"),
    ];
    for steering in steerings {
        let market = Market::default();
        let shop = market.stock_shop();
        let payment = shop.abandon(&[("x-test-chunks", "1")]).await;
        let _unread = shop.buyer.stream(get(&[steering]), Some(&payment)).await.unwrap();
        let served = shop.buy_stock(&[]).await;
        assert_eq!(
            (served.status().as_u16(), served.body().len(), market.settlements()),
            (200, 32, 1),
            "{steering:?}"
        );
    }
}

/// A body of known length, which panics when it is read.
struct Panicking;

impl http_body::Body for Panicking {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        panic!("the test asked for a panic")
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(5)
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_strangers_body_breaks_only_that_body() {
    let shop =
        Shop::selling(any(async || Body::new(Panicking)), guarded!(.any_buyer().max_response_bytes(1)));
    let payment = shop.sign(None).await;
    shop.mock.fail_settle(Fault::LoseAnswer);
    assert_eq!(shop.pay(&payment, &[]).await.status(), 503);
    let answer = shop.buyer.stream(get(&[]), Some(&payment)).await.unwrap();
    assert_eq!((answer.status().as_u16(), answer.headers()["content-length"].as_bytes()), (200, &b"5"[..]));
    assert!(answer.into_body().collect().await.is_err());
}
