//! A first attempt: what reaches the facilitator, and what each of its answers leads to.

use std::time::Duration;

use axum::routing::any;
use base64::{Engine, engine::general_purpose::STANDARD};
use e2e::{
    paywall::Paywall,
    process::eventually,
    shop::{ID, Options, Shop, USUAL, all, guarded, modes},
    spy::{Call, Failure},
    wire::*,
};
use futures_util::future::join_all;
use http::StatusCode;
use serde_json::json;
use x402_idempotency::{Route, operator::Standing};
use x402_idempotency_testkit::{Fault, MockFacilitator};

const MONTH: u64 = 31 * 24 * 60 * 60;
const ZERO_SIGNATURE: &str = "0x0000000000000000000000000000000000000000000000000000000000000000";

#[tokio::test]
async fn an_unknown_outcome_is_held_and_no_second_authorization_is_settled() {
    let faults = [
        (Fault::LoseAnswer, 1),
        (Fault::Pending, 0),
        (Fault::Refuse("invalid_exact_evm_nonce_already_used"), 0),
        (Fault::Refuse("something new"), 0),
    ];
    for mode in modes(all) {
        for (fault, moved) in faults.clone() {
            let shop = Shop::open_with(mode, Options { by_hand: true, ..Options::default() }).await;
            let repeats = if moved == 0 { 10 } else { 1 };
            (0..repeats).for_each(|_| shop.mock.fail_settle(fault.clone()));
            for _ in 0..3 {
                assert_problem(&shop.buy(&[]).await, 503, "payment_unresolved", "unknown");
            }
            assert_eq!(shop.counts().0, moved, "{fault:?}");
            assert!(shop.counts().1 <= 1);
            assert_eq!(shop.outcome().await["outcome"], "unresolved");
        }
    }
}

#[tokio::test]
async fn a_settle_call_that_times_out_is_unknown() {
    for mode in modes(guarded) {
        let options = Options {
            settings: |builder| builder.facilitator_timeout(Duration::from_secs(1)),
            ..Options::default()
        };
        let shop = Shop::open_with(mode, options).await;
        shop.mock.fail_settle(Fault::StallAnswer);
        assert_problem(&shop.buy(&[]).await, 503, "payment_unresolved", "unknown");
        assert_eq!(shop.buy(&[]).await.status(), 200);
        assert_eq!(shop.counts(), (1, 1));
    }
}

#[tokio::test]
async fn calls_for_a_payment_with_no_identifier_time_out_too() {
    for stall in [MockFacilitator::fail_verify, MockFacilitator::fail_settle] {
        let options = Options {
            settings: |builder| builder.facilitator_timeout(Duration::from_secs(1)),
            ..Options::default()
        };
        let shop = Shop::open_with(USUAL, options).await;
        let payment = shop.buyer.sign(&get("/optional", &[]), None).await.unwrap();
        stall(&shop.mock, Fault::StallRequest);
        let answer = shop.buyer.send(get("/optional", &[]), Some(&payment));
        let answer =
            tokio::time::timeout(Duration::from_secs(20), answer).await.expect("the guard kept waiting");
        assert!(!answer.unwrap().status().is_success());
        assert_eq!(shop.counts().0, 0);
    }
}

#[tokio::test]
async fn a_definite_refusal_releases_only_under_a_guard() {
    for mode in modes(all) {
        let shop = Shop::open(mode).await;
        shop.mock.fail_settle(Fault::Refuse("insufficient_funds"));
        let refused = shop.buy(&[]).await;
        if mode.guarded {
            assert_eq!(refused.status(), 402);
            assert_served(&shop.buy(&[]).await, "MISS");
        } else {
            assert_problem(&refused, 503, "payment_unresolved", "unknown");
        }
        assert_eq!(shop.counts().0, usize::from(mode.guarded));
    }
}

#[tokio::test]
async fn a_refusal_after_an_earlier_presentation_does_not_release() {
    for mode in modes(guarded) {
        let shop = Shop::open_with(mode, Options { by_hand: true, ..Options::default() }).await;
        // r402 makes the second call by itself, and x402-axum's is made by the retry.
        shop.mock.fail_settle(Fault::Pending);
        (0..2).for_each(|_| shop.mock.fail_settle(Fault::Refuse("insufficient_funds")));
        for _ in 0..2 {
            assert_problem(&shop.buy(&[]).await, 503, "payment_unresolved", "unknown");
        }
        let purchase = shop.inspect().await.unwrap();
        assert_eq!(purchase.presentations(), Some(shop.mock.settle_calls() as u32));
        shop.mock.mine();
        assert_eq!(purchase.authorization().unwrap().transaction(), Some(&*shop.settled_transaction()));
    }
}

#[tokio::test]
async fn a_bad_signature_releases() {
    for mode in modes(all) {
        let shop = Shop::open(mode).await;
        let mut payment = shop.sign(Some(ID)).await;
        payment["payload"]["signature"] = json!(ZERO_SIGNATURE);
        let refused = shop.pay(&payment, &[]).await;
        let is_unverified = mode.settle_first && !mode.guarded;
        assert_eq!(shop.mock.settle_calls(), usize::from(is_unverified));
        if is_unverified && mode.paywall == Paywall::R402 {
            // It retries in silence, so its failure receipt may follow a success.
            assert_problem(&refused, 503, "payment_unresolved", "unknown");
            continue;
        }
        assert_eq!(refused.status(), 402);
        assert_served(&shop.buy(&[]).await, "MISS");
        assert_eq!(shop.counts(), (1, 1));
    }
}

#[tokio::test]
async fn an_unreachable_verify_charges_nothing_and_releases() {
    for mode in modes(guarded) {
        let shop = Shop::open(mode).await;
        shop.mock.fail_verify(Fault::LoseRequest);
        assert_problem(&shop.buy(&[]).await, 503, "facilitator_unavailable", "none");
        assert_served(&shop.buy(&[]).await, "MISS");
        assert_eq!((shop.counts(), shop.mock.settle_calls()), ((1, 1), 1));
    }
}

#[tokio::test]
async fn the_record_is_written_before_money_moves() {
    for mode in modes(guarded) {
        let shop = Shop::open(mode).await;
        shop.mock.fail_settle(Fault::StallRequest);
        let buying = shop.start_buying(&[]);
        shop.mock.stalled().await;
        assert_eq!(shop.inspect().await.unwrap().presentations(), Some(1));
        shop.mock.resume();
        assert_served(&buying.await.unwrap(), "MISS");
    }
}

#[tokio::test]
async fn nothing_is_settled_if_that_write_fails_or_is_in_doubt() {
    for mode in modes(guarded) {
        for (failure, code, payment) in [
            (Failure::Refuse, "store_unavailable", "unknown"),
            (Failure::LoseAnswer, "store_unavailable", "unknown"),
            (Failure::Full, "store_full", "none"),
        ] {
            let shop = Shop::open(mode).await;
            shop.market.store.fail(move |call| call.is_write_before_settle().then_some(failure));
            assert_problem(&shop.buy(&[]).await, 503, code, payment);
            assert_eq!(shop.mock.settle_calls(), 0);
            shop.market.store.heal();
            assert_served(&shop.buy(&[]).await, "MISS");
            assert_eq!(shop.counts().0, 1);
        }
    }
}

#[tokio::test]
async fn a_failed_last_write_still_serves_and_is_retried() {
    for mode in modes(all) {
        for failure in [Failure::Refuse, Failure::LoseAnswer] {
            let shop = Shop::open(mode).await;
            shop.market.store.fail_once(failure, Call::stores_paid_response);
            let first = shop.buy(&[]).await;
            assert_served(&first, "MISS");
            assert_replays(&shop.buy(&[]).await, &first);
            assert_eq!(shop.counts(), (1, 1));
        }
    }
}

#[tokio::test]
async fn a_402_is_passed_on_only_after_the_release() {
    for mode in modes(|mode| mode.guarded || !mode.settle_first) {
        let shop = Shop::open(mode).await;
        let mut payment = shop.sign(Some(ID)).await;
        payment["payload"]["signature"] = json!(ZERO_SIGNATURE);
        shop.market.store.fail_once(Failure::Refuse, |call| call.name == "remove");
        assert_problem(&shop.pay(&payment, &[]).await, 503, "store_unavailable", "unknown");
        eventually("the release", async || shop.inspect().await.is_none().then_some(())).await;
    }
}

#[tokio::test]
async fn an_owner_that_lost_its_lease_neither_settles_nor_answers_402() {
    for mode in modes(guarded) {
        let options =
            Options { settings: |builder| builder.lease(Duration::from_millis(100)), ..Options::default() };
        let shop = Shop::open_with(mode, options).await;
        shop.market.store.fail(|call| (call.name == "swap").then_some(Failure::Refuse));
        shop.mock.fail_verify(Fault::StallAnswer);
        let stalled = shop.start_buying(&[]);
        shop.mock.stalled().await;
        assert_served(&shop.replica_with(Options::default()).buy(&[]).await, "MISS");

        shop.market.store.heal();
        shop.mock.resume();
        assert_problem(&stalled.await.unwrap(), 503, "in_progress", "settled");
        assert_eq!((shop.counts().0, shop.mock.settle_calls()), (1, 1));
    }
}

#[tokio::test]
async fn one_authorization_under_five_identifiers_runs_the_handler_once() {
    for mode in modes(guarded) {
        let shop = Shop::open(mode).await;
        let payment = shop.sign(Some(ID)).await;
        let mut respelled = payment.clone();
        for field in ["from", "nonce"] {
            let value = payment["payload"]["authorization"][field].as_str().unwrap();
            respelled["payload"]["authorization"][field] = json!(format!("0x{}", value[2..].to_uppercase()));
        }
        shop.mock.fail_settle(Fault::StallRequest);
        let (first, others) = tokio::join!(shop.pay(&payment, &[]), async {
            shop.mock.stalled().await;
            let elsewhere = shop.replica_with(Options {
                settings: |builder| builder.namespace("other"),
                ..Options::default()
            });
            let others =
                [(&shop, &payment), (&shop, &respelled), (&elsewhere, &payment), (&elsewhere, &respelled)];
            let others =
                join_all(others.map(|(shop, payment)| shop.pay_under_new_identifier(payment, &[]))).await;
            shop.mock.resume();
            others
        });
        assert_served(&first, "MISS");
        others.iter().for_each(|other| _ = assert_problem(other, 409, "authorization_reused", "unknown"));

        let spent = shop.pay_under_new_identifier(&payment, &[]).await;
        assert_problem(&spent, 409, "authorization_reused", "unknown");
        assert_eq!((shop.counts(), shop.mock.settle_calls()), ((1, 1), 1));
    }
}

#[tokio::test]
async fn an_authorization_that_was_never_presented_can_be_sent_again_under_any_identifier() {
    for mode in modes(|mode| mode.guarded && !mode.settle_first) {
        let shop = Shop::open(mode).await;
        let payment = shop.sign(Some(ID)).await;
        for _ in 0..2 {
            assert_eq!(shop.pay(&payment, &[("x-test-status", "500")]).await.status(), 500);
        }
        assert_served(&shop.pay_under_new_identifier(&payment, &[]).await, "MISS");
        assert_problem(&shop.pay(&payment, &[]).await, 409, "authorization_reused", "unknown");
        assert_eq!(shop.counts(), (1, 3));
    }
}

#[tokio::test]
async fn a_payment_resent_under_a_new_identifier_after_a_lost_answer_is_told_that_money_may_have_moved() {
    for mode in modes(guarded) {
        for fault in [Fault::LoseAnswer, Fault::LoseRequest] {
            let shop = Shop::open(mode).await;
            let payment = shop.sign(Some(ID)).await;
            shop.mock.fail_settle(fault);
            assert_problem(&shop.pay(&payment, &[]).await, 503, "payment_unresolved", "unknown");
            let resent = shop.pay_under_new_identifier(&payment, &[]).await;
            assert!(
                assert_problem(&resent, 409, "authorization_reused", "unknown").contains("may have moved")
            );
            assert_eq!(shop.mock.settle_calls(), 1);
        }
    }
}

#[tokio::test]
async fn a_bad_signature_after_a_pending_settlement_does_not_release_a_plain_purchase() {
    for mode in modes(|mode| !mode.guarded && mode.paywall == Paywall::R402) {
        let shop = Shop::open(mode).await;
        shop.mock.fail_settle(Fault::Pending);
        shop.mock.fail_settle(Fault::Refuse("invalid_exact_evm_signature"));
        assert_problem(&shop.buy(&[]).await, 503, "payment_unresolved", "unknown");
        shop.mock.mine();
        assert_problem(&shop.buy(&[]).await, 503, "payment_unresolved", "unknown");
        assert_eq!((shop.counts().0, shop.mock.settle_calls()), (1, 2));
    }
}

#[tokio::test]
async fn harmless_refusals_of_coinbase_release() {
    for mode in modes(guarded) {
        let shop = Shop::open(mode).await;
        for reason in ["kyt_risk_detected", "amount_too_low", "request_blocked_by_location"] {
            shop.mock.fail_settle(Fault::Refuse(reason));
            assert_eq!(shop.buy(&[]).await.status(), 402, "{reason}");
        }
        assert_served(&shop.buy(&[]).await, "MISS");
        assert_eq!(shop.counts().0, 1);
    }
}

#[tokio::test]
async fn a_receipt_that_the_handler_relays_is_not_taken_for_the_buyers() {
    for mode in modes(|mode| mode.guarded && !mode.settle_first) {
        let upstream = STANDARD.encode(r#"{"success":true,"transaction":"0x1","network":"eip155:84532"}"#);
        let relaying =
            any(move || async move { (StatusCode::BAD_REQUEST, [("payment-response", upstream)]) });
        let shop = Shop::open(mode).await.with_handler(relaying);
        let failed = shop.buy(&[]).await;
        assert_eq!((failed.status().as_u16(), header(&failed, "payment-response")), (400, ""));
        assert!(shop.inspect().await.is_none() && shop.market.events().is_empty());
        assert_served(&shop.replica().buy(&[]).await, "MISS");
    }
}

#[tokio::test]
async fn payments_with_no_identifier_can_be_bound_too() {
    for mode in modes(guarded) {
        let shop = Shop::open_with(
            mode,
            Options { guarded: Route::new().bind_unidentified(), ..Options::default() },
        )
        .await;
        let keyless = async |payment| shop.buyer.send(get("/optional", &[]), Some(payment)).await.unwrap();
        let mut payment = shop.buyer.sign(&get("/optional", &[]), None).await.unwrap();
        let named = [("payment-identifier", ID)];

        shop.mock.fail_settle(Fault::StallRequest);
        let (served, raced) = tokio::join!(keyless(&payment), async {
            shop.mock.stalled().await;
            assert_eq!(shop.market.store.take_calls().len(), 1);
            let raced = shop.pay(&payment, &named).await;
            shop.mock.resume();
            raced
        });
        assert_eq!(served.status(), 200);
        assert_problem(&raced, 409, "authorization_reused", "unknown");
        assert_eq!(shop.buyer.send(get("/optional", &[]), Some(&payment)).await.unwrap().status(), 402);

        payment = shop.buyer.sign(&get("/optional", &[]), None).await.unwrap();
        shop.mock.fail_settle(Fault::LoseRequest);
        assert_eq!(shop.pay(&payment, &named).await.status(), 503);
        let raced = shop.buyer.send(get("/optional", &[]), Some(&payment)).await.unwrap();
        assert_problem(&raced, 409, "authorization_reused", "unknown");
        assert_eq!(shop.counts().0, 1);
    }
}

#[tokio::test]
async fn what_the_guard_cannot_take_is_refused_before_any_charge() {
    for mode in modes(guarded) {
        let shop = Shop::open(mode).await;
        let good = shop.sign(Some(ID)).await;
        let valid_before: u64 =
            good["payload"]["authorization"]["validBefore"].as_str().unwrap().parse().unwrap();
        for (pointer, value, cause) in [
            (
                "/payload/authorization/validBefore",
                json!((valid_before + MONTH + 100).to_string()),
                "stays valid for more than",
            ),
            ("/payload/authorization/validBefore", json!("9".repeat(70)), "stays valid for more than"),
            ("/payload/authorization/nonce", json!("not hex"), "cannot be read"),
            ("/payload/authorization", json!(["as", "a", "list"]), "cannot be read"),
        ] {
            let mut payment = good.clone();
            *payment.pointer_mut(pointer).unwrap() = value;
            assert!(
                assert_problem(&shop.pay(&payment, &[]).await, 400, "payment_unsupported", "none")
                    .contains(cause)
            );
        }
        assert_eq!((shop.counts(), shop.mock.verify_calls()), ((0, 0), 0));

        let mut payment = good;
        payment["payload"]["authorization"]["validBefore"] = json!((valid_before + MONTH - 100).to_string());
        assert_served(&shop.pay(&payment, &[]).await, "MISS");
    }
}

#[tokio::test]
async fn a_panic_charges_nothing_or_leaves_the_response_owed() {
    for mode in modes(all) {
        let shop = Shop::open(mode).await;
        let panicked = shop.buy(&[("x-test-panic", "1")]).await;
        let standing = shop.inspect().await.map(|purchase| purchase.standing());
        let expected = match (mode.guarded, mode.settle_first) {
            (false, _) => (503, Some(Standing::Unresolved)),
            (true, false) => (500, None),
            (true, true) => (503, Some(Standing::Settled)),
        };
        assert_eq!((panicked.status().as_u16(), standing), expected);
        if mode.guarded {
            assert_served(&shop.buy(&[]).await, "MISS");
            assert_eq!(shop.counts(), (1, 2));
        }
    }
}
