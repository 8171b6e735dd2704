//! Names, leases, and a store that fails.

use std::time::Duration;

use e2e::{process::eventually, shop::Shop};
use futures_util::future::join_all;
use reqwest::{Body, Method, Request};
use x402_idempotency::store::{Key, MemoryStore, Store, StoreError, Version, Write};
use x402_idempotency_reqwest::{Error, Journal, MayPayTwiceAfterRestart, Standing};
use x402_idempotency_testkit::Fault;

use crate::support::{
    NAME, Tapped, assert_ends, body, buyer,
    store::{FAILS, LANDS_BUT_FAILS, WORKS, damage, plan},
    tap::{Mishap, answer},
    word,
};

fn post(shop: &Shop<Tapped>, change: impl FnOnce(&mut Request)) -> Request {
    let mut request = shop.get("/guarded?day=1");
    *request.method_mut() = Method::POST;
    *request.body_mut() = Some("hello".into());
    change(&mut request);
    request
}

fn header(name: &'static str, value: &'static str) -> impl FnOnce(&mut Request) {
    move |request| _ = request.headers_mut().insert(name, value.parse().unwrap())
}

#[tokio::test]
async fn same_name_with_another_request_is_an_error() {
    let shop = Tapped::open().await;
    let buyer = shop.patient().build().unwrap();
    let first = body(buyer.purchase(NAME, post(&shop, |_| ())).await.unwrap()).await;
    assert!(first.ends_with(" hello"));

    for (differs, request) in [
        ("method", post(&shop, |request| *request.method_mut() = Method::PUT)),
        ("URL", post(&shop, |request| request.url_mut().set_query(Some("day=2")))),
        ("content", post(&shop, |request| *request.body_mut() = Some("hullo".into()))),
        ("content", post(&shop, header("content-type", "text/plain"))),
        ("content", post(&shop, header("range", "bytes=0-1"))),
    ] {
        let error = buyer.purchase(NAME, request).await.unwrap_err();
        assert!(
            matches!(&error, Error::Conflict { name, part, .. } if name == NAME && *part == differs),
            "{error}"
        );
    }
    assert_eq!(shop.tap.paid().len(), 1);

    for same in
        [post(&shop, header("traceparent", "1")), post(&shop, |r| r.url_mut().set_fragment(Some("top")))]
    {
        assert_eq!(body(buyer.purchase(NAME, same).await.unwrap()).await, first);
    }
    shop.assert_sent_and_settled(1, 1);
}

#[tokio::test]
async fn another_name_is_another_purchase() {
    let shop = Tapped::open().await;
    let buyer = shop.patient().build().unwrap();
    for name in ["order 1", "order 2"] {
        assert_ends(&buyer.purchase(name, shop.get("/guarded")).await.unwrap(), "delivered");
    }
    shop.assert_sent_and_settled(2, 2);
}

#[tokio::test]
async fn bad_input_is_refused_before_the_claim() {
    let shop = Tapped::open().await;
    let buyer = shop.patient().build().unwrap();
    let streaming = post(&shop, |request| *request.body_mut() = Some(Body::wrap(String::from("hello"))));
    assert!(matches!(buyer.purchase(NAME, streaming).await, Err(Error::StreamingBody)));
    for name in ["payment-signature", "x-payment", "payment-identifier"] {
        assert!(matches!(buyer.purchase(NAME, post(&shop, header(name, "x"))).await, Err(Error::OwnPayment)));
    }
    for name in ["", &"n".repeat(257)] {
        assert!(matches!(buyer.purchase(name, shop.get("/bare")).await, Err(Error::InvalidName)));
    }
    assert!(shop.journal().get(NAME).await.unwrap().is_none());
    shop.assert_sent_and_settled(0, 0);
}

#[tokio::test]
async fn calls_at_once_pay_once_even_when_leases_keep_lapsing() {
    for lease in [Duration::ZERO, Duration::from_secs(60)] {
        let shop = Tapped::open().await;
        let outcomes = join_all((0..16).map(|_| shop.fetch(shop.patient().lease(lease), "/bare"))).await;
        let count = |expected| outcomes.iter().filter(|outcome| word(outcome) == expected).count();
        assert_eq!((count("delivered"), count("settled")), (1, 15));
        shop.assert_sent_and_settled(1, 1);
    }
}

#[tokio::test]
async fn lease_is_renewed_while_the_seller_works() {
    let shop = Tapped::open().await;
    shop.mock.fail_settle(Fault::StallRequest);
    let lease = Duration::from_secs(2);
    let (owner, ()) = tokio::join!(shop.fetch(shop.patient().lease(lease), "/bare"), async {
        shop.mock.stalled().await;
        let waiter = shop.fetch(shop.patient().patience(lease * 2), "/bare").await;
        assert_ends(&waiter, "unresolved");
        shop.mock.resume();
    });
    assert_ends(&owner, "delivered");
    assert_eq!(shop.tap.paid().len(), 1);
}

#[tokio::test]
async fn dropped_call_is_resumed_once_its_lease_lapses() {
    let shop = Tapped::open().await;
    shop.tap.then(Mishap::HoldAnswer);
    tokio::select! {
        outcome = shop.fetch(shop.patient().lease(Duration::from_millis(300)), "/guarded") => panic!("{outcome}"),
        () = shop.tap.holds_one() => {}
    }
    assert_ends(&shop.fetch(shop.patient(), "/guarded").await, "delivered");
    shop.assert_sent_and_settled(1, 1);
}

#[tokio::test]
async fn payment_is_not_sent_until_a_write_of_it_is_acknowledged() {
    for (save, expected) in [(FAILS, "not_settled"), (LANDS_BUT_FAILS, "unresolved")] {
        let shop = Tapped::open().await;
        plan(&shop.store, [save]);
        assert_ends(&shop.fetch(shop.hasty(), "/bare").await, expected);
        shop.assert_sent_and_settled(0, 0);
        let saved = shop.purchase().await.authorization();

        assert_ends(&shop.fetch(shop.hasty(), "/bare").await, "delivered");
        shop.assert_sent_and_settled(1, 1);
        assert!(
            saved.is_none_or(|saved| saved.payload() == shop.mock.settlements()[0].authorization().payload())
        );
    }
}

#[tokio::test]
async fn one_call_rides_out_a_store_that_fails_for_a_while() {
    for failure in [FAILS, LANDS_BUT_FAILS] {
        let shop = Tapped::open().await;
        plan(&shop.store, [failure; 5]);
        assert_ends(&shop.fetch(shop.patient(), "/bare").await, "delivered");
        shop.assert_sent_and_settled(1, 1);
    }
}

#[tokio::test]
async fn response_is_delivered_even_if_its_receipt_cannot_be_written() {
    let shop = Tapped::open().await;
    plan(&shop.store, [WORKS].into_iter().chain([FAILS; 100]));
    let outcome = shop.fetch(shop.hasty(), "/bare").await;
    assert_ends(&outcome, "delivered");
    assert_eq!(outcome.purchase().standing(), Standing::Settled);
    assert_eq!(shop.purchase().await.standing(), Standing::Unresolved);
}

#[tokio::test]
async fn full_store_refuses_before_any_payment() {
    let shop = Tapped::open().await;
    let journal = Journal::volatile(MemoryStore::with_budget(1), MayPayTwiceAfterRestart);
    let refused = buyer(journal).build().unwrap().purchase(NAME, shop.get("/bare")).await;
    assert!(matches!(refused, Err(Error::Journal { source: StoreError::Full, .. })), "{refused:?}");
    shop.assert_sent_and_settled(0, 0);
}

#[tokio::test]
async fn record_lost_during_a_call_is_put_back() {
    let shop = Tapped::open().await;
    shop.mock.fail_settle(Fault::StallAnswer);
    shop.tap.then(Mishap::LoseAnswer);
    let (outcome, ()) = tokio::join!(shop.fetch(shop.patient(), "/guarded"), async {
        shop.mock.stalled().await;
        shop.store.wipe();
        shop.mock.resume();
    });
    assert_ends(&outcome, "delivered");
    assert_eq!(shop.purchase().await.standing(), Standing::Settled);
    shop.assert_sent_and_settled(1, 1);
}

#[tokio::test]
async fn damaged_record_is_an_error_and_never_a_new_purchase() {
    // Its kind, its version, and its content.
    for byte in [0, 1, 100] {
        let shop = Tapped::open().await;
        shop.tap.then(Mishap::LoseAnswer);
        assert_ends(&shop.fetch(shop.hasty(), "/bare").await, "unresolved");
        let key = damage(&shop.store, byte).await;

        let again = shop.patient().build().unwrap().purchase(NAME, shop.get("/bare")).await;
        assert!(matches!(again, Err(Error::Unreadable { key: at, .. }) if at == key), "{again:?}");
        assert!(matches!(shop.journal().get(NAME).await, Err(Error::Unreadable { .. })));
        assert!(matches!(
            shop.journal().open_purchases().await.unwrap()[..],
            [Err(Error::Unreadable { .. })]
        ));
        shop.assert_sent_and_settled(1, 1);
    }
}

#[tokio::test]
async fn listing_covers_every_page_and_skips_a_sellers_records() {
    let shop = Tapped::open().await;
    for byte in 0..300u16 {
        let mut key = [0; 32];
        key[30..].copy_from_slice(&byte.to_be_bytes());
        let write = Write::new(Version::random(), "Purchase of a seller".into()).open();
        shop.store.insert(&Key::from_bytes(key), write).await.unwrap();
    }
    let buyer = shop.hasty().build().unwrap();
    assert_ends(&buyer.purchase("closed", shop.get("/bare")).await.unwrap(), "delivered");
    shop.tap.then(answer(502, &[]));
    assert_ends(&buyer.purchase("open", shop.get("/bare")).await.unwrap(), "unresolved");

    let listed = shop.journal().open_purchases().await.unwrap();
    assert!(matches!(&listed[..], [Ok(purchase)] if purchase.name() == "open"), "{listed:?}");
}

#[tokio::test]
async fn record_ttl_forgets_a_settled_purchase_and_never_an_unresolved_one() {
    let shop = Tapped::open().await;
    let journal = shop.journal().record_ttl(Duration::from_millis(50));
    let buyer = buyer(journal.clone()).patience(Duration::ZERO).build().unwrap();
    shop.tap.then(answer(502, &[]));
    assert_ends(&buyer.purchase("open", shop.get("/bare")).await.unwrap(), "unresolved");
    assert_ends(&buyer.purchase("closed", shop.get("/bare")).await.unwrap(), "delivered");

    eventually("the record to expire", async || journal.get("closed").await.unwrap().is_none().then_some(()))
        .await;
    assert_eq!(journal.get("open").await.unwrap().unwrap().standing(), Standing::Unresolved);
}
