//! Who may replay.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use e2e::{
    shop::{ID, Shop, get},
    wire::{assert_problem, assert_replays, assert_served, identifier},
};
use http::Response;
use serde_json::Value;
use x402_idempotency::Purchase;
use x402_idempotency_testkit::Fault;

use crate::{
    support::{assert_differs, meddled, settings, steered},
    versions::v1_shop,
};

/// A 403 that gives away neither the goods nor the receipt.
#[track_caller]
fn assert_denied(response: &Response<bytes::Bytes>, payment: &str) {
    assert_problem(response, 403, "replay_denied", payment);
    assert!(!response.headers().contains_key("payment-response"));
}

#[tokio::test]
async fn same_payer_needs_the_address_and_no_facilitator() {
    for layering in both!() {
        let shop = Shop::new(layering);
        let first = shop.buy(&[]).await;
        let mut payment = shop.sign(Some(ID)).await;
        payment["payload"]["signature"] = "0x00".into();
        assert_replays(&shop.pay(&payment, &[]).await, &first);
        payment["payload"]["authorization"]["from"] = format!("0x{}", "1".repeat(40)).into();
        assert_differs(&shop.pay(&payment, &[]).await, &["payer"]);
        assert_eq!((shop.mock.verify_calls(), shop.mock.settle_calls()), (1, 1));
    }
}

#[tokio::test]
async fn same_payload_needs_the_very_payment() {
    for layering in both!(.replay_same_payload()) {
        let shop = Shop::new(layering);
        let payment = shop.sign(Some(ID)).await;
        let first = shop.pay(&payment, &[]).await;
        assert_denied(&shop.buy(&[]).await, "settled");
        for field in ["/payload/signature", "/payload/authorization/nonce"] {
            let mut guess = payment.clone();
            *guess.pointer_mut(field).unwrap() = "0x01".into();
            assert_denied(&shop.pay(&guess, &[]).await, "settled");
        }
        assert_replays(&shop.pay(&payment, &[]).await, &first);
        assert_eq!((shop.mock.verify_calls(), shop.mock.settle_calls()), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn policy_holds_for_a_request_that_waited() {
    for layering in both!(.replay_same_payload()) {
        let shop = Shop::new(layering);
        let buy = || shop.buy(&[("x-test-delay-ms", "500")]);
        let (first, waiter) = tokio::join!(biased; buy(), buy());
        assert_served(&first, "MISS");
        assert_denied(&waiter, "settled");
    }
}

#[tokio::test]
async fn policy_holds_for_a_receipt_and_for_a_free_run() {
    for layering in [
        guarded!(.replay_same_payload().max_response_bytes(1)),
        guarded!(.replay_same_payload().max_response_bytes(1).rerun_when_gone()),
    ] {
        let shop = Shop::new(layering);
        shop.buy(&[]).await;
        assert_denied(&shop.buy(&[]).await, "settled");
        shop.assert_charges_and_runs(1, 1);
    }
}

#[tokio::test]
async fn stranger_cannot_have_a_pinned_payment_presented() {
    let shop = Shop::new(guarded!(.replay_same_payload()));
    let payment = shop.sign(Some(ID)).await;
    shop.mock.fail_settle(Fault::LoseRequest);
    assert_eq!(shop.pay(&payment, &[]).await.status(), 503);
    assert_denied(&shop.buy(&[]).await, "unknown");
    assert_eq!(shop.mock.settle_calls(), 1);
    assert_served(&shop.pay(&payment, &[]).await, "HIT");
    shop.assert_charges_and_runs(1, 1);
}

#[tokio::test]
async fn fresh_proof_is_verified_and_never_settled() {
    for shop in [Shop::new, v1_shop].map(|shop| shop(guarded!(.replay_fresh_proof()))) {
        let first = shop.pay(&shop.sign(Some(ID)).await, &[]).await;
        assert_replays(&shop.pay(&shop.sign(Some(ID)).await, &[]).await, &first);
        assert_eq!((shop.mock.verify_calls(), shop.mock.settle_calls()), (2, 1));
    }
}

#[tokio::test]
async fn fresh_proof_refuses_all_that_an_onlooker_has() {
    for shop in [Shop::new, v1_shop].map(|shop| shop(guarded!(.replay_fresh_proof()))) {
        let payment = shop.sign(Some(ID)).await;
        assert_served(&shop.pay(&payment, &[]).await, "MISS");
        let mut forged = shop.sign(Some(ID)).await;
        forged["payload"]["signature"] = "0x00".into();

        // Presented for another purchase, and so perhaps public, but not yet spent.
        let mut pending = shop.sign(Some(&identifier())).await;
        shop.mock.fail_settle(Fault::Pending);
        assert_eq!(shop.pay(&pending, &[]).await.status(), 503);
        pending["extensions"] = payment["extensions"].clone();

        for proof in [payment, forged, pending] {
            assert_denied(&shop.pay(&proof, &[]).await, "settled");
        }
        assert_eq!(shop.mock.settlements().len(), 1);
    }
}

fn proving_at(change: impl Fn(&Value, &mut Value) + Send + Sync + 'static) -> Shop {
    meddled(guarded!(.replay_fresh_proof()), change)
}

#[tokio::test]
async fn facilitator_that_caches_by_identifier_passes_no_forged_proof() {
    let cache = Mutex::new(HashMap::new());
    let shop = proving_at(move |request, answer| {
        if let Some(id) = request["paymentPayload"]["extensions"]["payment-identifier"]["info"]["id"].as_str()
        {
            *answer = cache.lock().unwrap().entry(id.to_owned()).or_insert(answer.clone()).clone();
        }
    });
    let first = shop.buy(&[]).await;
    let mut forged = shop.sign(Some(ID)).await;
    forged["payload"]["signature"] = "0x00".into();
    assert_denied(&shop.pay(&forged, &[]).await, "settled");
    assert_replays(&shop.buy(&[]).await, &first);
}

#[tokio::test]
async fn fresh_proof_needs_the_facilitator_to_name_the_payer() {
    let shop = proving_at(|_, answer| answer["payer"] = "".into());
    assert_served(&shop.buy(&[]).await, "MISS");
    assert_denied(&shop.buy(&[]).await, "settled");
}

#[tokio::test]
async fn fresh_proof_that_cannot_be_checked_gets_503() {
    let shop = Shop::new(guarded!(.replay_fresh_proof()));
    let first = shop.buy(&[]).await;
    shop.mock.fail_verify(Fault::LoseRequest);
    assert_problem(&shop.buy(&[]).await, 503, "in_progress", "settled");
    assert_replays(&shop.buy(&[]).await, &first);
}

#[tokio::test]
async fn hook_sees_the_retry_and_the_purchase_and_adds_to_the_policy() {
    let seen = Arc::<Mutex<Vec<Purchase>>>::default();
    let hook = || {
        let seen = seen.clone();
        move |request: &http::request::Parts, purchase: &Purchase| {
            seen.lock().unwrap().push(purchase.clone());
            request.headers.contains_key("x-member")
        }
    };
    for layering in both!(.replay_same_payload().replay_if(hook())) {
        let shop = Shop::new(layering);
        let payment = shop.sign(Some(ID)).await;
        let first = shop.pay(&payment, &[]).await;
        assert_served(&first, "MISS");
        assert_denied(&shop.pay(&payment, &[]).await, "settled");
        let member = || get(&[("x-member", "yes")]);
        assert_denied(&shop.order(member()).await, "settled");
        assert_replays(&shop.buyer.send(member(), Some(&payment)).await.unwrap(), &first);

        let key = shop.idempotency.operator().key(ID, None).unwrap();
        let seen = std::mem::take(&mut *seen.lock().unwrap());
        assert_eq!(seen.len(), 3);
        assert!(seen.iter().all(|seen| seen.key() == key && seen.payer() == Some(shop.buyer.payer())));
    }
}

#[tokio::test]
async fn second_hook_adds_to_the_first() {
    let has = |name: &'static str| {
        move |request: &http::request::Parts, _: &Purchase| request.headers.contains_key(name)
    };
    for layering in both!(.replay_if(has("x-member")).replay_if(has("x-adult"))) {
        let shop = Shop::new(layering);
        let first = shop.buy(&[]).await;
        let both = [("x-member", "yes"), ("x-adult", "yes")];
        for one in both {
            assert_denied(&shop.buy(&[one]).await, "settled");
        }
        assert_replays(&shop.buy(&both).await, &first);
    }
}

#[tokio::test(start_paused = true)]
async fn retries_that_wait_to_be_admitted_count_against_the_replay_budget() {
    for (lost_answer, payment) in [(false, "settled"), (true, "unknown")] {
        let settings = settings().max_buffered_bytes(150_000);
        let shop = Shop::with(settings, steered(), guarded!(.replay_fresh_proof()));
        let buy = || shop.buy(&[("x-test-bytes", "100000")]);
        if lost_answer {
            shop.mock.fail_settle(Fault::LoseAnswer);
        }
        buy().await;

        shop.mock.fail_verify(Fault::StallRequest);
        let (admitted, ()) = tokio::join!(buy(), async {
            shop.mock.stalled().await;
            assert_problem(&buy().await, 503, "overloaded", payment);
            shop.mock.resume();
        });
        assert_served(&admitted, "HIT");
        shop.assert_charges_and_runs(1, 1);
    }
}
