//! Payments with no identifier, through both paywalls. `traffic/hand_over.rs` has the finer rules.

use std::time::Duration;

use e2e::{
    process::eventually,
    shop::{ID, Mode, Options, Shop, guarded, modes},
    spy::Failure,
    wire::*,
};
use serde_json::json;
use x402_idempotency::{Event, Receipt};
use x402_idempotency_testkit::Fault;

async fn open(mode: Mode) -> Shop {
    Shop::open_with(mode, Options::for_any_buyer()).await
}

#[tokio::test]
async fn a_retry_after_a_lost_answer_is_not_settled_and_the_next_purchase_is() {
    for mode in modes(guarded) {
        for fault in [Fault::LoseAnswer, Fault::LoseRequest] {
            let shop = open(mode).await;
            shop.mock.fail_settle(fault);
            let detail = assert_problem(&shop.buy_stock(&[]).await, 503, "payment_unresolved", "unknown");
            assert!(
                detail.contains("safe to send the same request again") && detail.contains("15 minutes"),
                "{detail}"
            );
            assert!(!detail.contains("identifier"), "{detail}");

            let retry = shop.replica().buy_stock(&[]).await;
            assert_eq!((retry.status().as_u16(), transaction(&retry)), (200, shop.settled_transaction()));
            assert_eq!(shop.counts(), (1, 1));
            assert!(matches!(
                shop.market.events()[..],
                [Event::Unresolved { .. }, Event::Settled { recovered: true, .. }]
            ));

            let next = shop.buy_stock(&[]).await;
            assert_served(&next, "MISS");
            assert_ne!(next.body(), retry.body());
            assert_eq!(shop.counts(), (2, 2));
        }
    }
}

#[tokio::test]
async fn an_unresolved_purchase_holds_the_next_until_it_proves_unpaid() {
    for mode in modes(guarded) {
        let shop = open(mode).await;
        (0..2).for_each(|_| shop.mock.fail_settle(Fault::LoseRequest));
        for _ in 0..2 {
            assert_problem(&shop.buy_stock(&[]).await, 503, "payment_unresolved", "unknown");
        }
        shop.mock.expire();
        let payment = shop.sign(None).await;
        assert_served(&shop.pay(&payment, &[]).await, "MISS");
        let [settled] = &shop.mock.settlements()[..] else { panic!("not one settlement") };
        assert_eq!(settled.authorization().payload()["signature"], payment["payload"]["signature"]);
    }
}

#[tokio::test]
async fn a_purchase_that_a_sweep_or_an_operator_resolved_is_handed_over() {
    for mode in modes(guarded) {
        for is_by_hand in [false, true] {
            let shop = Shop::open_with(mode, Options { by_hand: true, ..Options::for_any_buyer() }).await;
            shop.mock.fail_settle(Fault::LoseAnswer);
            shop.buy_stock(&[]).await;
            let operator = shop.idempotency.operator();
            let page = operator.unresolved(None).await.unwrap();
            assert_eq!((page.purchases().len(), page.unreadable().len()), (1, 0));
            if is_by_hand {
                operator.mark_settled(&page.purchases()[0], &shop.settled_transaction()).await.unwrap();
            } else {
                assert_eq!(operator.sweep(&shop.mock).await.unwrap().settled, 1);
            }
            assert_eq!(transaction(&shop.buy_stock(&[]).await), shop.settled_transaction());
            assert_eq!(shop.counts(), (1, 1));
        }
    }
}

#[tokio::test]
async fn a_payment_that_does_not_verify_gets_nothing_and_writes_nothing() {
    for mode in modes(guarded) {
        let shop = open(mode).await;
        shop.mock.fail_settle(Fault::LoseAnswer);
        shop.buy_stock(&[]).await;
        let forger = shop.replica();
        let mut forged = shop.sign(None).await;
        forged["payload"]["signature"] = json!("0x00");
        for (headers, status) in [(&[][..], 403), (&[("idempotency-key", "guess")], 402)] {
            let refusal = forger.pay(&forged, headers).await;
            assert_eq!(refusal.status(), status);
            assert!(!Receipt::from_headers(refusal.headers()).is_some_and(|receipt| receipt.is_success()));
        }
        assert!(forger.market.store.take_calls().iter().all(|call| call.name == "get"));
        assert_eq!((shop.buy_stock(&[]).await.status().as_u16(), shop.counts()), (200, (1, 1)));
    }
}

#[tokio::test]
async fn the_same_payment_again_never_gets_402() {
    for mode in modes(guarded) {
        for headers in [&[][..], &[("idempotency-key", "order-1")]] {
            let shop = open(mode).await;
            let payment = shop.sign(None).await;
            assert_served(&shop.pay(&payment, headers).await, "MISS");
            let dearer = shop.replica_with(Options { price: 1100, ..Options::for_any_buyer() });
            shop.mock.fail_verify(Fault::LoseRequest);
            for seller in [&shop, &shop, &dearer] {
                let again = seller.pay(&payment, headers).await;
                assert_problem(&again, 410, "response_unavailable", "settled");
                assert_eq!(transaction(&again), shop.settled_transaction());
            }
            let elsewhere = shop.buyer.send(get("/a/paid", headers), Some(&payment)).await.unwrap();
            assert_problem(&elsewhere, 409, "authorization_reused", "settled");

            shop.market.store.fail(|_| Some(Failure::Refuse));
            assert_problem(&shop.pay(&payment, headers).await, 503, "store_unavailable", "unknown");
            assert_eq!(shop.counts(), (1, 1));
        }
    }
}

#[tokio::test]
async fn a_buyer_that_leaves_during_the_handler_is_not_charged() {
    for mode in modes(|mode| mode.guarded && !mode.settle_first) {
        let shop = open(mode).await;
        tokio::select! {
            _ = shop.buy_stock(&[("x-test-delay-ms", "300")]) => panic!("it was served"),
            () = shop.handler_started() => {}
        }
        shop.idempotency.shutdown().await;
        assert_eq!(shop.mock.settle_calls(), 0);
        assert_served(&shop.replica().buy_stock(&[]).await, "MISS");
    }
}

#[tokio::test]
async fn a_buyer_that_leaves_during_settle_gets_the_goods_at_its_next_try() {
    for mode in modes(guarded) {
        let shop = open(mode).await;
        shop.mock.fail_settle(Fault::StallAnswer);
        tokio::select! {
            _ = shop.buy_stock(&[]) => panic!("it was served"),
            () = shop.mock.stalled() => {}
        }
        let replica = shop.replica();
        let (retry, ()) = tokio::join!(replica.buy_stock(&[]), async {
            eventually("the retry", async || (shop.mock.verify_calls() == 2).then_some(())).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
            shop.mock.resume();
        });
        assert_served(&retry, "HIT");
        assert_eq!(shop.counts(), (1, 1));
    }
}

#[tokio::test]
async fn nothing_is_charged_unless_the_purchase_could_be_handed_over() {
    for mode in modes(guarded) {
        for failure in [Failure::Refuse, Failure::LoseAnswer, Failure::Full] {
            let shop = open(mode).await;
            shop.market.store.fail_once(failure, |call| {
                call.write.as_ref().is_some_and(|write| write.record().starts_with(b"L"))
            });
            assert_eq!((shop.buy_stock(&[]).await.status().as_u16(), shop.mock.settle_calls()), (503, 0));
            assert_served(&shop.buy_stock(&[]).await, "MISS");
        }
    }
}

#[tokio::test]
async fn an_identifier_still_names_its_purchase_and_is_not_required() {
    for mode in modes(guarded) {
        let shop = open(mode).await;
        let first = shop.buy(&[("idempotency-key", "not read")]).await;
        assert_replays(&shop.buy(&[]).await, &first);
        assert_eq!(shop.sign(Some(ID)).await["extensions"]["payment-identifier"]["info"]["required"], false);
    }
}
