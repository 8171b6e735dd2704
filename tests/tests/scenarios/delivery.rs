//! A buyer that has paid gets the goods, after failures and changes of price.

use std::time::Duration;

use e2e::{
    routed,
    shop::{ID, Options, Shop, USUAL, all, guarded, modes},
    wire::*,
};
use serde_json::json;
use tokio::time::sleep;
use x402_idempotency::{Part, Route};
use x402_idempotency_testkit::Fault;

use crate::recovery::{assert_recovers, hasty, unresolved};

#[tokio::test]
async fn a_paid_answer_that_says_to_try_again_gets_a_free_run() {
    for mode in modes(|mode| mode.guarded && mode.settle_first) {
        for status in ["408", "425", "429", "502", "503", "504"] {
            let shop = Shop::open(mode).await;
            let failed = shop.buy(&[("x-test-status", status)]).await;
            assert_eq!(
                (failed.status().as_str(), transaction(&failed)),
                (status, shop.settled_transaction())
            );
            let served = shop.buy(&[]).await;
            assert_served(&served, "MISS");
            assert_replays(&shop.buy(&[]).await, &served);
            assert_eq!(shop.counts(), (1, 2));
        }
    }
}

#[tokio::test]
async fn a_402_from_the_handler_is_never_shown_once_money_has_moved() {
    let asks_again = [("x-test-status", "402")];
    for mode in modes(|mode| mode.settle_first) {
        let shop = Shop::open_with(mode, hasty()).await;
        for _ in 0..2 {
            match shop.buy(&asks_again).await {
                answer if mode.guarded => assert_problem(&answer, 503, "in_progress", "settled"),
                answer => assert_problem(&answer, 410, "response_unavailable", "settled"),
            };
            sleep(Duration::from_millis(10)).await;
        }
        assert_eq!(shop.buy(&[]).await.status(), if mode.guarded { 200 } else { 410 });
        assert_eq!(shop.counts().0, 1);

        let keyless = shop.buyer.sign(&get("/optional", &[]), None).await.unwrap();
        let answer = shop.buyer.send(get("/optional", &asks_again), Some(&keyless)).await.unwrap();
        assert_problem(&answer, 410, "response_unavailable", "settled");
    }
}

#[tokio::test]
async fn after_a_change_of_price_the_409_carries_the_receipt() {
    for mode in modes(all) {
        let shop = Shop::open(mode).await;
        let first = shop.buy(&[("authorization", "Bearer old")]).await;
        let dearer = shop.replica_with(Options { price: 1100, ..Options::default() });
        for token in ["Bearer old", "Bearer new"] {
            let conflict = dearer.buy(&[("authorization", token)]).await;
            assert_problem(&conflict, 409, "identifier_conflict", "settled");
            assert_eq!(transaction(&conflict), shop.settled_transaction());
        }

        let other_goods = dearer.buyer.get("/a/paid", ID).await.unwrap();
        let not_admitted =
            shop.replica_with(Options { price: 1100, ..routed!(replay_same_payload()) }).buy(&[]).await;
        for conflict in [other_goods, not_admitted] {
            assert_eq!((conflict.status().as_u16(), header(&conflict, "payment-response")), (409, ""));
        }

        let quoting = shop.replica_with(Options { price: 1100, ..routed!(leave_out(Part::Amount)) });
        assert_replays(&quoting.buy(&[("authorization", "Bearer old")]).await, &first);
        assert_eq!(shop.counts(), (1, 1));
    }
}

#[tokio::test]
async fn a_purchase_that_proves_unpaid_is_bought_at_the_new_price() {
    for mode in modes(guarded) {
        let shop = unresolved(mode, Fault::LoseRequest).await;
        let dearer = shop.replica_with(Options { price: 1100, ..Options::default() });
        assert_problem(&dearer.buy(&[]).await, 409, "identifier_conflict", "unknown");
        assert_eq!(shop.mock.settle_calls(), 1, "a request for something else presents nothing");

        shop.mock.expire();
        assert_served(&dearer.buy(&[]).await, "MISS");
        let [settlement] = &shop.mock.settlements()[..] else { panic!("not one settlement") };
        assert_eq!(settlement.authorization().amount(), Some("1100"));
    }
}

#[tokio::test]
async fn a_conflict_finds_the_payment_and_keeps_the_staged_response() {
    let shop = unresolved(USUAL, Fault::LoseAnswer).await;
    let conflict = shop.replica_with(Options { price: 1100, ..Options::default() }).buy(&[]).await;
    assert_problem(&conflict, 409, "identifier_conflict", "settled");
    assert_eq!(
        (transaction(&conflict), &json(&conflict)["differs"]),
        (shop.settled_transaction(), &json!(["amount"]))
    );
    assert_recovers(&shop).await;
}

#[tokio::test]
async fn a_payment_that_a_sweep_found_is_still_owed_after_its_response_has_expired() {
    for mode in modes(guarded) {
        let route = Route::new().response_ttl(Duration::from_millis(300));
        let shop = Shop::open_with(mode, Options { guarded: route, ..Options::default() }).await;
        shop.mock.fail_settle(Fault::LoseAnswer);
        assert_eq!(shop.buy(&[]).await.status(), 503);
        assert_eq!(shop.idempotency.operator().sweep(&shop.mock).await.unwrap().settled, 1);
        sleep(Duration::from_millis(400)).await;
        assert_served(&shop.buy(&[]).await, "MISS");
        sleep(Duration::from_millis(400)).await;
        assert_problem(&shop.buy(&[]).await, 410, "response_unavailable", "settled");
        assert_eq!(shop.counts().0, 1);
    }
}
