//! The sweeper, resolving by hand, events and the outcome lookup.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use e2e::{
    process::eventually,
    shop::{ID, Mode, Options, Shop, USUAL, all, guarded, modes},
    spy::Failure,
    wire::*,
};
use http::Request;
use x402_idempotency::{
    ByHand, Event, Route, Verdict,
    operator::{OperatorError, Standing},
};
use x402_idempotency_testkit::Fault;

use crate::recovery::{assert_recovers, unresolved};

#[tokio::test]
async fn the_sweeper_records_a_payment_whose_buyer_never_came_back() {
    for mode in modes(all) {
        let shop = unresolved(mode, Fault::LoseAnswer).await;
        let (here, there) = (shop.idempotency.operator(), shop.replica().idempotency.operator());
        let (one, other) = tokio::join!(here.sweep(&shop.mock), there.sweep(&shop.mock));
        assert_eq!(one.unwrap().settled + other.unwrap().settled, 1);
        assert_eq!(
            shop.market
                .events()
                .iter()
                .filter(|event| matches!(event, Event::Settled { recovered: true, .. }))
                .count(),
            1
        );
        assert_eq!(shop.outcome().await["receipt"]["transaction"], shop.settled_transaction());

        if mode.guarded {
            assert_recovers(&shop).await;
        } else {
            assert_problem(&shop.buy(&[]).await, 410, "response_unavailable", "settled");
        }
    }
}

#[tokio::test]
async fn the_sweeper_never_settles_and_releases_only_on_proof() {
    for mode in modes(all) {
        let shop = unresolved(mode, Fault::LoseRequest).await;
        let sweep = shop.idempotency.operator().sweep(&shop.mock).await.unwrap();
        assert_eq!((sweep.unresolved, sweep.released, sweep.oldest.is_some()), (1, 0, true));
        assert_eq!((shop.counts().0, shop.mock.settle_calls()), (0, 1));

        shop.market.store.fail_once(Failure::Refuse, |call| call.name == "list_open");
        let sweeper = tokio::spawn(
            shop.idempotency.operator().sweep_every(Duration::from_millis(10), shop.mock.clone()),
        );
        shop.mock.expire();
        eventually("the release", async || shop.inspect().await.is_none().then_some(())).await;
        assert_served(&shop.buy(&[]).await, "MISS");
        shop.idempotency.shutdown().await;
        sweeper.await.unwrap();
    }
}

#[tokio::test]
async fn the_listing_pages_through_every_unresolved_purchase_and_no_other() {
    let shop = Shop::open(USUAL).await;
    shop.buy(&[]).await;
    let operator = shop.idempotency.operator();
    let mut expected = Vec::new();
    for _ in 0..130 {
        let id = identifier();
        shop.mock.fail_settle(Fault::Refuse("unexpected_settle_error"));
        shop.buyer.get("/paid", &id).await.unwrap();
        expected.push(operator.key(&id, None).unwrap());
    }
    expected.sort();

    let first = operator.unresolved(None).await.unwrap();
    let second = operator.unresolved(first.next()).await.unwrap();
    let listed: Vec<_> =
        first.purchases().iter().chain(second.purchases()).map(|purchase| purchase.key()).collect();
    assert_eq!((listed, second.next()), (expected, None));
    assert_eq!(operator.sweep(&ByHand).await.unwrap().unresolved, 130);
}

#[tokio::test]
async fn an_operator_can_mark_a_purchase_as_settled() {
    for mode in modes(guarded) {
        let shop = unresolved(mode, Fault::LoseAnswer).await;
        let (operator, purchase) = (shop.idempotency.operator(), shop.inspect().await.unwrap());
        assert_eq!((purchase.standing(), purchase.receipt()), (Standing::Unresolved, None));
        operator.mark_settled(&purchase, &shop.settled_transaction()).await.unwrap();
        assert!(matches!(operator.force_release(&purchase).await, Err(OperatorError::Changed)));
        assert!(matches!(operator.mark_settled(&purchase, "0x1").await, Err(OperatorError::Changed)));

        let paid = shop.inspect().await.unwrap();
        assert_eq!(paid.receipt().unwrap().payer(), Some(shop.buyer.payer()));
        assert!(matches!(operator.force_release(&paid).await, Err(OperatorError::NotUnresolved)));
        assert_recovers(&shop.replica_with(Options { by_hand: true, ..Options::default() })).await;
    }
}

#[tokio::test]
async fn a_release_with_no_proof_must_be_forced_even_once_the_authorization_has_expired() {
    let shop = unresolved(USUAL, Fault::LoseRequest).await;
    let later = Options {
        settings: |builder| builder.clock(|| SystemTime::now() + Duration::from_secs(400)),
        ..Options::default()
    };
    let (operator, purchase) =
        (shop.replica_with(later).idempotency.operator(), shop.inspect().await.unwrap());
    assert_eq!(operator.resolve(&purchase, &ByHand).await.unwrap(), x402_idempotency::Resolution::Open);
    assert_eq!(shop.outcome().await["outcome"], "unresolved");

    operator.force_release(&purchase).await.unwrap();
    assert_eq!(shop.outcome().await["outcome"], "no_record");
}

#[tokio::test]
async fn a_success_after_a_forced_release_raises_an_event_and_overwrites_nothing() {
    for mode in modes(all) {
        let options =
            Options { settings: |builder| builder.lease(Duration::from_millis(1500)), ..Options::default() };
        let shop = Shop::open_with(mode, options).await;
        shop.mock.fail_settle(Fault::StallRequest);
        let stalled = shop.start_buying(&[]);
        shop.mock.stalled().await;
        shop.market.store.fail(|_| Some(Failure::Refuse));

        let other = shop.replica();
        let is_unresolved =
            |purchase: &x402_idempotency::operator::Inspection| purchase.standing() == Standing::Unresolved;
        let purchase =
            eventually("the lease to lapse", async || other.inspect().await.filter(is_unresolved)).await;
        other.idempotency.operator().force_release(&purchase).await.unwrap();
        let second = other.buy(&[]).await;

        shop.market.store.heal();
        shop.mock.resume();
        let late = stalled.await.unwrap();
        assert_served(&late, "MISS");
        assert_replays(&shop.buy(&[]).await, &second);
        let Some(Event::Orphaned { receipt, .. }) = shop.market.events().pop() else {
            panic!("{:?}", shop.market.events())
        };
        assert_eq!(receipt.transaction(), Some(&*transaction(&late)));
    }
}

#[tokio::test]
async fn each_settlement_raises_one_event() {
    for mode in modes(all) {
        let shop = Shop::open(mode).await;
        for _ in 0..2 {
            shop.buy(&[]).await;
        }
        let [Event::Settled { receipt, authorization, recovered: false, .. }] = &shop.market.events()[..]
        else {
            panic!("{:?}", shop.market.events());
        };
        assert_eq!(receipt.transaction(), Some(&*shop.settled_transaction()));
        assert_eq!(authorization.as_ref().unwrap().payer(), Some(shop.buyer.payer()));
    }
}

#[tokio::test]
async fn a_listener_that_panics_loses_no_purchase() {
    let options = Options {
        settings: |builder| builder.on_event(|_| panic!("the books are closed")),
        ..Options::default()
    };
    let shop = Shop::open_with(USUAL, options).await;
    let first = shop.buy(&[]).await;
    assert_replays(&shop.buy(&[]).await, &first);
}

#[tokio::test]
async fn the_lookup_vouches_only_for_what_the_store_remembers() {
    let options =
        Options { settings: |builder| builder.record_ttl(Duration::from_secs(600)), ..Options::default() };
    let shop = Shop::open_with(USUAL, options).await;
    let first = shop.buy(&[]).await;
    let outcome = shop.outcome().await;
    assert_eq!(outcome["outcome"], "settled");
    assert!(outcome["remembers_seconds"].as_u64().unwrap() < 600, "the store is younger than that");
    assert!(!outcome.to_string().contains(str::from_utf8(first.body()).unwrap()));

    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(1000)).await;
    assert_eq!(shop.outcome().await, serde_json::json!({ "outcome": "no_record", "remembers_seconds": 600 }));
}

#[tokio::test]
async fn the_lookup_refuses_what_it_cannot_answer() {
    let shop = Shop::open(USUAL).await;
    let ask = async |request| shop.buyer.send(request, None).await.unwrap();
    assert_problem(&ask(get("/outcome", &[])).await, 400, "identifier_required", "none");
    assert_problem(
        &ask(get("/outcome", &[("payment-identifier", "?")])).await,
        400,
        "identifier_invalid",
        "none",
    );
    assert_eq!(ask(Request::post("/outcome").body(Bytes::new()).unwrap()).await.status(), 405);
    shop.market.store.fail(|_| Some(Failure::Refuse));
    assert_problem(
        &ask(get("/outcome", &[("payment-identifier", ID)])).await,
        503,
        "store_unavailable",
        "unknown",
    );
}

#[tokio::test]
async fn a_sweep_leaves_other_namespaces_to_their_sellers() {
    let shop = unresolved(USUAL, Fault::LoseAnswer).await;
    let other =
        shop.replica_with(Options { settings: |builder| builder.namespace("other"), ..Options::default() });
    let operator = other.idempotency.operator();
    assert_eq!(operator.sweep(&shop.mock).await.unwrap().settled, 0);
    assert_eq!(operator.unresolved(None).await.unwrap().purchases()[0].namespace(), "");
    assert_eq!(shop.idempotency.operator().sweep(&shop.mock).await.unwrap().settled, 1);
}

#[tokio::test]
async fn a_sweep_whose_writes_fail_never_makes_a_plain_purchase_owed() {
    let shop = unresolved(Mode { guarded: false, ..USUAL }, Fault::LoseAnswer).await;
    // Of the writes that record the payment, only the second lands.
    let mut closings = 0;
    shop.market.store.fail(move |call| {
        let closes = call.write.as_ref().is_some_and(|write| !write.is_open());
        closings += usize::from(closes);
        (closes && closings != 2).then_some(Failure::Refuse)
    });
    _ = shop.idempotency.operator().sweep(&shop.mock).await;
    eventually("the payment", async || shop.inspect().await?.receipt()).await;

    assert_no_free_run_once_guarded(shop).await;
}

#[tokio::test]
async fn marking_an_unproven_purchase_keeps_its_response_and_never_makes_it_owed() {
    let unproven =
        Options { plain: Route::new().judge(|_, _| Some(Verdict::Unproven)), ..Options::default() };
    let shop = Shop::open_with(Mode { guarded: false, ..USUAL }, unproven).await;
    let first = shop.buy(&[]).await;
    shop.market.store.fail(|call| call.stores_paid_response().then_some(Failure::Full));
    let (operator, purchase) = (shop.idempotency.operator(), shop.inspect().await.unwrap());
    operator.mark_settled(&purchase, &shop.settled_transaction()).await.unwrap();
    assert_eq!(shop.buy(&[]).await.body(), first.body());
    assert_no_free_run_once_guarded(shop).await;
}

/// Lets any lease and response expire, and retries at a replica that has since been given a guard.
async fn assert_no_free_run_once_guarded(mut shop: Shop) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(25 * 60 * 60)).await;
    tokio::time::resume();
    shop.mode = USUAL;
    assert_problem(&shop.replica().buy(&[]).await, 410, "response_unavailable", "settled");
    assert_eq!(shop.counts(), (1, 1));
}
