//! Retries that find a purchase unresolved, or its response owed.

use std::{sync::Arc, time::Duration};

use axum::{Extension, routing::get as get_route};
use e2e::{
    process::eventually,
    shop::{ID, Mode, Options, Shop, USUAL, guarded, modes},
    spy::{Call, Failure},
    wire::*,
};
use futures_util::future::join_all;
use x402_idempotency::{Authorization, BoxError, Event, Resolution, Resolver, Route, async_trait};
use x402_idempotency_testkit::Fault;
use x402_types::proto::SettleResponse;

const SETTLES_FIRST: Mode = Mode { settle_first: true, ..USUAL };

/// A shop that does not pause between free runs.
pub fn hasty() -> Options {
    Options {
        settings: |builder| builder.constants(|it| it.free_run_pauses = [Duration::ZERO; 2]),
        ..Options::default()
    }
}

/// A shop whose purchase met `fault` at settle.
pub async fn unresolved(mode: Mode, fault: Fault) -> Shop {
    let shop = Shop::open(mode).await;
    shop.mock.fail_settle(fault);
    assert_problem(&shop.buy(&[]).await, 503, "payment_unresolved", "unknown");
    shop
}

/// Asserts that a retry is served for the one settlement, and that the next replays it.
pub async fn assert_recovers(shop: &Shop) {
    let recovered = shop.buy(&[]).await;
    assert_served(&recovered, if shop.mode.settle_first { "MISS" } else { "HIT" });
    assert_eq!(transaction(&recovered), shop.settled_transaction());
    assert_replays(&shop.buy(&[]).await, &recovered);
    assert_eq!(shop.counts(), (1, 1));
}

#[tokio::test]
async fn a_lost_answer_is_recovered_from_proof() {
    for mode in modes(guarded) {
        let shop = unresolved(mode, Fault::LoseAnswer).await;
        assert_recovers(&shop.replica()).await;
        assert_eq!(shop.mock.settle_calls(), 1);

        let [Event::Unresolved { .. }, Event::Settled { key, receipt, authorization, recovered: true, .. }] =
            &shop.market.events()[..]
        else {
            panic!("{:?}", shop.market.events());
        };
        assert_eq!(*key, shop.inspect().await.unwrap().key());
        assert_eq!(receipt.transaction(), Some(&*shop.settled_transaction()));
        assert_eq!(authorization.as_ref().unwrap().amount(), Some("1000"));
    }
}

#[tokio::test]
async fn a_pending_settlement_is_delivered_once_mined_and_not_before() {
    for mode in modes(guarded) {
        let shop = unresolved(mode, Fault::Pending).await;
        assert_problem(&shop.buy(&[]).await, 503, "payment_unresolved", "unknown");
        shop.mock.mine();
        assert_recovers(&shop).await;
    }
}

#[tokio::test]
async fn a_settle_that_never_arrived_is_paid_by_the_pinned_authorization() {
    for mode in modes(guarded) {
        let shop = unresolved(mode, Fault::LoseRequest).await;
        let pinned = shop.inspect().await.unwrap().authorization().unwrap();
        assert_recovers(&shop.replica_with(Options { by_hand: true, ..Options::default() })).await;
        assert_eq!(shop.mock.settlements()[0].authorization().payload(), pinned.payload());
    }
}

#[tokio::test]
async fn a_failing_resolver_proves_nothing() {
    struct Failing;
    #[async_trait]
    impl Resolver for Failing {
        async fn resolve(&self, _: &Authorization) -> Result<Resolution, BoxError> {
            Err("the node is down".into())
        }
    }
    let mut shop = unresolved(USUAL, Fault::LoseAnswer).await;
    shop.wiring.resolver = Arc::new(Failing);
    let shop = shop.with_handler(get_route(async || "second run"));
    assert_problem(&shop.buy(&[]).await, 503, "payment_unresolved", "unknown");
    assert_eq!(shop.idempotency.operator().sweep(&Failing).await.unwrap().unresolved, 1);
    assert_eq!(shop.counts(), (1, 1));
}

#[tokio::test]
async fn nothing_is_presented_again_unless_the_count_was_surely_raised() {
    for failure in [Failure::Refuse, Failure::LoseAnswer] {
        let shop = unresolved(USUAL, Fault::LoseRequest).await;
        shop.market.store.fail_once(failure, Call::is_write_before_settle);
        assert_problem(&shop.buy(&[]).await, 503, "payment_unresolved", "unknown");
        assert_eq!(shop.mock.settle_calls(), 1);
        assert_recovers(&shop).await;
    }
}

#[tokio::test]
async fn an_expired_authorization_delivers_nothing_free_and_the_buyer_pays_anew() {
    for mode in modes(guarded) {
        let shop = Shop::open(mode).await;
        let first = shop.sign(Some(ID)).await;
        shop.mock.fail_settle(Fault::LoseRequest);
        assert_eq!(shop.pay(&first, &[("x-test-bytes", "5")]).await.status(), 503);
        shop.mock.expire();
        assert_eq!(shop.pay(&first, &[]).await.status(), 402);

        let anew = shop.buy(&[("x-test-bytes", "7")]).await;
        assert_served(&anew, "MISS");
        assert_eq!((anew.body().len(), shop.counts().0), (7, 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn duplicates_share_one_recovery() {
    for mode in modes(guarded) {
        let shop = unresolved(mode, Fault::LoseRequest).await;
        let replicas = [shop.clone(), shop.replica()];
        let answers = join_all((0..20).map(|index| replicas[index % 2].start_buying(&[]))).await;
        let bodies: std::collections::HashSet<_> =
            answers.into_iter().map(|answer| answer.unwrap().into_body()).collect();
        assert_eq!((bodies.len(), shop.counts(), shop.mock.settle_calls()), (1, (1, 1), 2));
    }
}

#[tokio::test]
async fn after_a_change_of_price_the_first_payment_is_still_served() {
    for mode in modes(guarded) {
        let shop = Shop::open(mode).await;
        let first = shop.sign(Some(ID)).await;
        shop.mock.fail_settle(Fault::LoseRequest);
        assert_eq!(shop.pay(&first, &[]).await.status(), 503);

        let dearer = shop.replica_with(Options { price: 2000, ..Options::default() });
        assert_problem(&dearer.buy(&[]).await, 409, "identifier_conflict", "unknown");
        assert_eq!(dearer.pay(&first, &[]).await.status(), 200);
        assert_problem(&dearer.buy(&[]).await, 409, "identifier_conflict", "settled");
        assert_eq!(shop.mock.settlements()[0].authorization().amount(), Some("1000"));
        assert_eq!(shop.counts(), (1, 1));
    }
}

#[tokio::test]
async fn a_late_owner_records_its_settlement_and_the_first_stored_response_wins() {
    for mode in modes(guarded) {
        let options =
            Options { settings: |builder| builder.lease(Duration::from_millis(1500)), ..Options::default() };
        let shop = Shop::open_with(mode, options).await;
        shop.mock.fail_settle(Fault::StallAnswer);
        let stalled = shop.start_buying(&[]);
        shop.mock.stalled().await;
        shop.market.store.fail(|_| Some(Failure::Refuse));
        let recovered = shop.replica().buy(&[]).await;
        assert_eq!(recovered.status(), 200);

        shop.market.store.heal();
        shop.mock.resume();
        match stalled.await.unwrap() {
            late if mode.settle_first => _ = assert_problem(&late, 503, "in_progress", "settled"),
            late => assert_replays(&late, &recovered),
        }
        assert_replays(&shop.buy(&[]).await, &recovered);
        assert_eq!(shop.counts(), (1, 1));
    }
}

#[tokio::test]
async fn a_response_that_the_store_has_no_room_for_is_owed() {
    let shop = Shop::open(USUAL).await;
    shop.market.store.fail(|call| {
        let write = call.write.as_ref()?;
        matches!(write.response(), x402_idempotency::store::ResponseWrite::Put(..)).then_some(Failure::Full)
    });
    assert_served(&shop.buy(&[]).await, "MISS");
    shop.market.store.heal();
    assert_served(&shop.buy(&[]).await, "MISS");
    assert_served(&shop.buy(&[]).await, "HIT");
    assert_eq!(shop.counts(), (1, 2));
}

#[tokio::test]
async fn a_lost_staged_response_is_owed() {
    let options = Options { guarded: Route::new().response_ttl(Duration::from_millis(1)), ..hasty() };
    let shop = Shop::open_with(USUAL, options).await;
    shop.mock.fail_settle(Fault::LoseAnswer);
    assert_eq!(shop.buy(&[]).await.status(), 503);
    tokio::time::sleep(Duration::from_millis(5)).await;

    // It was a success that was paid for, so a failure does not discharge it.
    for status in ["404", "402"] {
        let failed = shop.buy(&[("x-test-status", status)]).await;
        assert_ne!(failed.status(), 402);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert_served(&shop.buy(&[]).await, "MISS");
    assert_eq!(shop.counts(), (1, 4));
}

#[tokio::test]
async fn a_free_run_has_the_extensions_of_the_paywall() {
    let handler = get_route(async |Extension(settled): Extension<Option<SettleResponse>>| {
        settled.unwrap().0["transaction"].as_str().unwrap().to_owned()
    });
    let shop = unresolved(SETTLES_FIRST, Fault::LoseAnswer).await.with_handler(handler);
    assert_eq!(shop.buy(&[]).await.body(), &shop.settled_transaction());
}

#[tokio::test]
async fn a_route_can_rerun_a_paid_server_error() {
    let options = hasty();
    let shop = Shop::open_with(SETTLES_FIRST, options).await;
    for _ in 0..2 {
        assert_eq!(shop.buy(&[("x-test-status", "500")]).await.status(), 500);
    }
    tokio::time::sleep(Duration::from_millis(10)).await;
    let served = shop.buy(&[]).await;
    assert_served(&served, "MISS");
    assert_replays(&shop.buy(&[]).await, &served);
    assert_eq!(shop.counts(), (1, 3));
}

#[tokio::test]
async fn a_route_can_rerun_a_response_that_is_gone() {
    let route = Route::new().rerun_when_gone().response_ttl(Duration::from_millis(1));
    let shop = Shop::open_with(USUAL, Options { guarded: route, ..Options::default() }).await;
    let gone =
        eventually("410", async || Some(shop.buy(&[]).await).filter(|retry| retry.status() != 200)).await;
    assert_problem(&gone, 410, "response_unavailable", "settled");
    assert_eq!(shop.counts(), (1, 4));
}

#[tokio::test]
async fn a_staged_response_survives_a_store_that_has_no_room_to_replace_it() {
    let shop = Shop::open(USUAL).await;
    shop.market.store.fail(|call| call.stores_paid_response().then_some(Failure::Full));
    let first = shop.buy(&[]).await;
    assert_replays(&shop.buy(&[]).await, &first);
    assert_eq!(shop.counts(), (1, 1));
}

#[tokio::test]
async fn a_staged_response_is_counted_once_against_the_buffers() {
    let options = Options { settings: |builder| builder.max_buffered_bytes(1500), ..Options::default() };
    let shop = Shop::open_with(USUAL, options).await;
    let first = shop.buy(&[("x-test-bytes", "1000")]).await;
    assert_eq!(shop.market.store.take_calls().iter().filter(|call| call.stores_paid_response()).count(), 1);
    assert_replays(&shop.buy(&[]).await, &first);
}

#[tokio::test]
async fn a_free_run_is_not_narrowed_by_the_retry() {
    let echo = || {
        get_route(async |headers: http::HeaderMap| {
            ["range", "if-none-match"].map(|name| headers.contains_key(name).to_string()).join(" ")
        })
    };
    let narrowing = [("range", "bytes=0-1"), ("if-none-match", "*")];
    for (first, expected) in [(&[][..], "false false"), (&narrowing[..1], "true false")] {
        let shop = Shop::open(SETTLES_FIRST).await.with_handler(echo());
        shop.mock.fail_settle(Fault::LoseAnswer);
        assert_eq!(shop.buy(first).await.status(), 503);
        assert_eq!(shop.buy(&narrowing).await.body(), expected);
    }
}

#[tokio::test]
async fn a_receipt_is_stored_even_while_its_response_cannot_be() {
    let shop = Shop::open(Mode { guarded: false, ..USUAL }).await;
    shop.market.store.fail(|call| call.stores_paid_response().then_some(Failure::Refuse));
    let first = shop.buy(&[]).await;
    eventually("the receipt", async || shop.inspect().await?.receipt()).await;
    shop.market.store.heal();
    assert_replays(&shop.buy(&[]).await, &first);
}

#[tokio::test]
async fn an_owner_that_regains_its_record_renews_its_lease_again() {
    let options = Options {
        settings: |builder| builder.lease(Duration::from_secs(1)),
        by_hand: true,
        ..Options::default()
    };
    let shop = Shop::open_with(SETTLES_FIRST, options).await;
    shop.mock.fail_settle(Fault::StallAnswer);
    let overtaken = shop.start_buying(&[("x-test-delay-ms", "2500")]);
    shop.mock.stalled().await;
    shop.market.store.fail(|_| Some(Failure::Refuse));
    let replica = shop.replica();
    assert_problem(&replica.buy(&[]).await, 503, "payment_unresolved", "unknown");
    shop.market.store.heal();
    shop.market.store.take_calls();
    eventually("a lost renewal", async || {
        shop.market.store.take_calls().into_iter().find(|call| call.name == "get")
    })
    .await;

    shop.mock.resume();
    shop.handler_started().await;
    assert_replays(&replica.buy(&[]).await, &overtaken.await.unwrap());
    assert_eq!(shop.counts(), (1, 1));
}
