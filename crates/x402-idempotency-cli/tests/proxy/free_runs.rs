//! Recovery through the app, for a purchase that is paid and has no response.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use e2e::{
    market::Network,
    process::eventually,
    shop::Shop,
    wire::{assert_problem, assert_replays, assert_served, identifier, json, transaction},
};
use http::Response;
use serde_json::Value;
use x402_idempotency_testkit::Fault;

use crate::support::{Proxied, command};

/// Makes a purchase that is paid and owed, and returns its failed response.
async fn owed(shop: &Shop<Proxied>, id: Option<&str>) -> Response<Bytes> {
    let failed = shop.buy_as(id, &[("x-test-first", "1"), ("x-test-status", "503")]).await;
    assert_eq!((failed.status().as_u16(), shop.settlements()), (503, 1));
    shop.app.take_events();
    failed
}

async fn after_the_pause(shop: &Shop<Proxied>, id: Option<&str>) -> Response<Bytes> {
    eventually("a free run", async || Some(shop.buy_as(id, &[]).await).filter(|it| it.status() != 503)).await
}

#[tokio::test]
async fn a_free_run_has_each_call_answered_once_and_reaches_no_facilitator() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    let failed = owed(&shop, Some(&id)).await;
    let retry = shop.buy_as(Some(&id), &[("x-test-twice", "1")]).await;
    assert_served(&retry, "MISS");
    assert_eq!(shop.app.take_events(), ["verify 200", "verify 409", "handler", "settle 200", "settle 409"]);
    assert_eq!((transaction(&retry), &json(&retry)["key"]), (transaction(&failed), &json(&failed)["key"]));
    assert_eq!((shop.mock.verify_calls(), shop.mock.settle_calls()), (1, 1));
    assert_replays(&shop.buy_as(Some(&id), &[]).await, &retry);
}

#[tokio::test]
async fn a_hand_over_refuses_the_first_visit_and_runs_the_handler_once() {
    let shop = Proxied::start(&[]).await;
    let failed = owed(&shop, None).await;
    let retry = shop.buy_as(None, &[]).await;
    assert_served(&retry, "MISS");
    assert_eq!(shop.app.take_events(), ["verify 409", "verify 200", "handler", "settle 200"]);
    assert_eq!((&json(&retry)["key"], shop.settlements()), (&json(&failed)["key"], 1));
}

#[tokio::test]
async fn an_error_that_the_paywall_would_not_charge_for_leaves_the_purchase_owed() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    owed(&shop, Some(&id)).await;
    assert_eq!(shop.buy_as(Some(&id), &[("x-test-status", "404")]).await.status(), 404);
    assert_served(&after_the_pause(&shop, Some(&id)).await, "MISS");
    assert_eq!(shop.settlements(), 1);
}

#[tokio::test]
async fn a_challenged_free_run_gives_410_with_the_receipt_and_stays_undelivered() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    let (failed, at_the_old_price) = (owed(&shop, Some(&id)).await, shop.sign(Some(&id)).await);
    shop.app.price.store(2000, Relaxed);
    let gone = shop.start_paying(&at_the_old_price, &[]).await.unwrap();
    assert_problem(&gone, 410, "response_unavailable", "settled");
    assert_eq!(transaction(&gone), transaction(&failed));
    assert_eq!(shop.proxy.sales(|sales| sales.len() == 1).await[0]["delivered"], false);

    shop.app.price.store(1000, Relaxed);
    assert_served(&after_the_pause(&shop, Some(&id)).await, "MISS");
    assert_eq!(shop.settlements(), 1);
}

#[tokio::test]
async fn a_paywall_that_goes_round_the_proxy_is_given_no_free_run() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    owed(&shop, Some(&id)).await;
    shop.app.point_at(shop.market.facilitator_url());
    assert_eq!(shop.buy_as(Some(&identifier()), &[]).await.status(), 200);
    shop.proxy.reports("proxy_bypasses_total 1").await;
    assert_problem(&shop.buy_as(Some(&id), &[]).await, 502, "upstream_misconfigured", "settled");
    assert_eq!(shop.settlements(), 2);

    shop.app.point_at(&shop.proxy.inner);
    assert_served(&after_the_pause(&shop, Some(&id)).await, "MISS");
    assert_eq!(shop.settlements(), 2);
}

#[tokio::test]
async fn a_retry_that_is_charged_behind_the_proxys_back_is_booked_as_an_orphan() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    let first = shop.buy_as(Some(&id), &[]).await;
    shop.app.point_at(shop.market.facilitator_url());
    let second = shop.buy_as(Some(&id), &[]).await;
    let sales = shop.proxy.sales(|sales| sales.len() == 2).await;
    let orphans: Vec<_> =
        sales.iter().filter(|it| it["orphaned"] == true).map(|it| &it["transaction"]).collect();
    assert_eq!(orphans, [&Value::from(transaction(&second))]);
    shop.app.point_at(&shop.proxy.inner);
    assert_replays(&shop.buy_as(Some(&id), &[]).await, &first);
}

#[tokio::test]
async fn a_free_run_of_a_retry_that_asks_for_a_part_visits_the_app_once() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    owed(&shop, Some(&id)).await;
    assert_served(&shop.buy_as(Some(&id), &[("last-event-id", "3"), ("if-none-match", "*")]).await, "MISS");
    assert_eq!(shop.app.take_events(), ["verify 200", "handler", "settle 200"]);
}

#[tokio::test]
async fn a_lost_answer_behind_the_proxys_back_is_never_a_402() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    shop.app.point_at(shop.market.facilitator_url());
    shop.mock.fail_settle(Fault::LoseAnswer);
    for _try in 0..2 {
        assert_problem(&shop.buy_as(Some(&id), &[]).await, 503, "payment_unresolved", "unknown");
    }

    shop.app.point_at(&shop.proxy.inner);
    let operator = |flags: &[&str]| {
        command(&shop.proxy.folder).args(flags).args(["--store", "sqlite://x402.db"]).output()
    };
    let listed: Value = serde_json::from_slice(&operator(&["list", "--json"]).unwrap().stdout).unwrap();
    let (key, paid) = (listed["unresolved"][0]["key"].as_str().unwrap(), &shop.mock.settlements()[0]);
    assert!(operator(&["resolve", key, "--settled", paid.transaction()]).unwrap().status.success());
    // Nothing bound that payment to this purchase, so it earns no free run.
    assert_problem(&shop.buy_as(Some(&id), &[]).await, 410, "response_unavailable", "settled");
    assert_eq!(shop.settlements(), 1);
}

#[tokio::test]
async fn a_free_run_buys_nothing_dearer_than_was_paid_for() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    owed(&shop, Some(&id)).await;
    let dearer = shop.buy_as(Some(&id), &[("x-test-price", "1001")]).await;
    assert_problem(&dearer, 410, "response_unavailable", "settled");
    assert_eq!((shop.app.take_events(), shop.settlements()), (vec!["verify 409".to_owned(); 2], 1));
}

#[tokio::test]
async fn a_proxy_that_is_killed_in_a_free_run_still_owes_it() {
    let (mut shop, id) = (Proxied::start(&["--lease", "600ms"]).await, identifier());
    owed(&shop, Some(&id)).await;
    let buyer = shop.start_paying(&shop.sign(Some(&id)).await, &[("x-test-gate", "1")]);
    shop.app.reaches("handler").await;
    shop.proxy.restart().await;
    buyer.abort();
    assert_served(&after_the_pause(&shop, Some(&id)).await, "MISS");
    assert_eq!(shop.settlements(), 1);
}

#[tokio::test]
async fn a_free_run_whose_receipt_went_elsewhere_counts() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    owed(&shop, Some(&id)).await;
    for _run in 0..3 {
        assert_problem(
            &shop.buy_as(Some(&id), &[("x-test-other", "1")]).await,
            503,
            "in_progress",
            "settled",
        );
    }
    assert_problem(&shop.buy_as(Some(&id), &[]).await, 410, "response_unavailable", "settled");
}

#[tokio::test]
async fn a_free_run_counts_when_another_request_has_taken_the_call_of_a_paywall_that_settles_first() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    owed(&shop, Some(&id)).await;
    for _run in 0..3 {
        let robbed = shop
            .buy_as(Some(&id), &[("x-test-first", "1"), ("x-test-twice", "1"), ("x-test-other", "1")])
            .await;
        assert_problem(&robbed, 503, "in_progress", "settled");
    }
    assert_problem(&shop.buy_as(Some(&id), &[]).await, 410, "response_unavailable", "settled");
}

#[tokio::test]
async fn a_free_run_whose_app_dies_after_its_calls_does_not_count() {
    let (shop, id) = (Proxied::start(&[]).await, identifier());
    owed(&shop, Some(&id)).await;
    for _run in 0..3 {
        let run = async || {
            Some(shop.buy_as(Some(&id), &[("x-test-dies", "1")]).await).filter(|it| it.status() != 503)
        };
        assert_problem(&eventually("a free run", run).await, 502, "upstream_unavailable", "settled");
    }
    assert_served(&after_the_pause(&shop, Some(&id)).await, "MISS");
    assert_eq!(shop.settlements(), 1);
}
