//! Purchases that an `Idempotency-Key` names.

use e2e::{
    market::Market,
    wire::{assert_problem, assert_replays, assert_served, transaction},
};
use futures_util::future::join_all;
use x402_idempotency::Route;
use x402_idempotency_testkit::Fault;

use crate::support::assert_differs;

const NAME: &str = "idempotency-key";
const KEY: (&str, &str) = (NAME, r"order\1");

#[tokio::test(start_paused = true)]
async fn a_new_payment_of_the_same_payer_replays_however_the_key_is_spelled() {
    let market = Market::default();
    let sellers = [market.stock_shop(), market.stock_shop()];
    let answers =
        join_all((0..10).map(|at| sellers[at % 2].buy_stock(&[KEY, ("x-test-delay-ms", "500")]))).await;
    assert!(answers.iter().all(|answer| answer.status() == 200 && answer.body() == answers[0].body()));
    for spelled in [&[(NAME, r#""order\\1""#)][..], &[(NAME, r" order\1 "), KEY]] {
        assert_replays(&sellers[0].buy_stock(spelled).await, &answers[0]);
    }
    assert_eq!((market.settlements(), market.mock.verify_calls()), (1, 12));

    let mut other_payer = market.stock_shop();
    other_payer.buyer = other_payer.buyer.with_payer(format!("0x{}", "1".repeat(40)));
    assert_served(&other_payer.buy_stock(&[KEY]).await, "MISS");
    assert_served(&sellers[0].buy_stock(&[(NAME, "ORDER\\1")]).await, "MISS");
}

#[tokio::test(start_paused = true)]
async fn a_bad_key_is_refused_before_the_facilitator_hears_of_it() {
    let (shop, longest) = (Market::default().stock_shop(), "k".repeat(255));
    for key in ["", "\"\"", "two words", "\"open", "a\tb", &format!("{longest}k")] {
        let detail = assert_problem(&shop.buy_stock(&[(NAME, key)]).await, 400, "identifier_invalid", "none");
        assert!(detail.contains("Idempotency-Key"), "{detail}");
    }
    assert_problem(&shop.buy_stock(&[KEY, (NAME, "other")]).await, 400, "identifier_invalid", "none");
    shop.assert_untouched();
    assert_served(&shop.buy_stock(&[(NAME, &format!("\"{longest}\""))]).await, "MISS");
}

#[tokio::test(start_paused = true)]
async fn another_request_or_user_under_the_key_is_a_conflict() {
    let market = Market::default();
    let shop = market.stock_shop();
    let first = shop.buy_stock(&[KEY, ("cookie", "user=ann")]).await;
    assert_differs(&shop.buy_stock(&[KEY, ("cookie", "user=bob")]).await, &["credentials"]);
    let dearer = market.stock_shop_with(1100, Route::new()).buy_stock(&[KEY, ("cookie", "user=ann")]).await;
    assert_differs(&dearer, &["amount"]);
    assert_eq!((transaction(&dearer), market.settlements()), (transaction(&first), 1));
}

#[tokio::test(start_paused = true)]
async fn a_lost_answer_is_recovered_under_its_key_and_handed_to_no_other_request() {
    let market = Market::default();
    let shop = market.stock_shop();
    market.mock.fail_settle(Fault::LoseAnswer);
    let detail = assert_problem(&shop.buy_stock(&[KEY]).await, 503, "payment_unresolved", "unknown");
    assert!(detail.contains("same `Idempotency-Key`") && detail.contains("7 days"), "{detail}");
    assert_served(&shop.buy_stock(&[]).await, "MISS");
    assert_served(&shop.buy_stock(&[KEY]).await, "HIT");
    assert_eq!(market.settlements(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_payment_that_was_used_before_proves_nothing() {
    let market = Market::default();
    let shop = market.stock_shop();
    shop.buy_stock(&[KEY]).await;
    let proof = shop.sign(None).await;
    assert_served(&shop.pay(&proof, &[KEY]).await, "HIT");
    let detail = assert_problem(&shop.pay(&proof, &[KEY]).await, 410, "response_unavailable", "settled");
    assert!(detail.contains("under the same `Idempotency-Key`"), "{detail}");
    market.mock.fail_verify(Fault::LoseRequest);
    assert_problem(&shop.buy_stock(&[KEY]).await, 503, "facilitator_unavailable", "unknown");

    // It is public while it waits to be mined, and still verifies.
    let pending = shop.sign(None).await;
    market.mock.fail_settle(Fault::Pending);
    assert_eq!(shop.pay(&pending, &[(NAME, "another")]).await.status(), 503);
    assert_problem(&shop.pay(&pending, &[KEY]).await, 409, "authorization_reused", "unknown");
}
