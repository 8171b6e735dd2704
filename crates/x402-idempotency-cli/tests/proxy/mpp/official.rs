//! The `mppx` client and sellers, unchanged, on a chain.

use std::{collections::HashSet, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use e2e::{
    chain::Fault,
    process::eventually,
    wire::{assert_problem, header, identifier, json},
};
use serde_json::Value;

use super::{Stall, assert_asks_for_nothing, kills};
use crate::support::{client, replica::Framework, whole};

async fn a_slow_block_is_paid_once(stall: &Stall) {
    let (market, wallet) = (&stall.market, stall.market.chain.wallet().await);
    market.facilitator.set_receipt_timeout(Duration::from_millis(300)).await;
    market.chain.set_automine(false).await;
    let slow = stall.buy(&wallet, &[]).await;
    assert_problem(&slow, 503, "payment_unresolved", "unknown");
    assert_asks_for_nothing(&slow);
    assert_asks_for_nothing(&stall.buy(&wallet, &[]).await);

    market.chain.mine(1).await;
    market.chain.set_automine(true).await;
    market.facilitator.set_receipt_timeout(Duration::from_secs(60)).await;
    stall.assert_paid_for(&wallet, &[&stall.insist(&wallet, &[]).await], "a slow block").await;
}

async fn a_retry_is_served_from_the_first_payment(stall: &Stall) {
    let (market, text) = (&stall.market, ("x-test-text", "1"));
    for (case, fault, headers, status) in [
        ("a lost answer", Some(Fault::DropAnswer), &[][..], 503),
        ("a lost call", Some(Fault::DropRequest), &[], 503),
        ("a 500", None, &[("x-test-status", "500")], 500),
        ("a 500 with no receipt", None, &[("x-test-status", "500"), text], 500),
    ] {
        let wallet = market.chain.wallet().await;
        market.facilitator.inject(fault.as_slice()).await;
        let first = stall.buy(&wallet, headers).await;
        assert_eq!(first.status(), status, "{case}");
        assert_asks_for_nothing(&first);
        let retry = stall.insist(&wallet, &[text]).await;
        stall.assert_paid_for(&wallet, &[&retry], case).await;
        // Once it is delivered, the same request is a new sale.
        stall.assert_paid_for(&wallet, &[&retry, &stall.buy(&wallet, &[text]).await], case).await;
    }

    let wallet = market.chain.wallet().await;
    market.facilitator.inject(&[Fault::HoldAnswer]).await;
    let timed_out = stall.order(&wallet, &[], None);
    market.facilitator.holding().await;
    timed_out.abort();
    let retry = stall.order(&wallet, &[("x-test-tag", "after a timeout")], None);
    let calls = market.facilitator.calls().await.verify;
    eventually("the retry", async || (market.facilitator.calls().await.verify > calls).then_some(())).await;
    market.facilitator.release().await;
    stall.assert_paid_for(&wallet, &[&retry.await.unwrap()], "a timeout").await;
}

async fn a_key_names_one_purchase_and_the_books_have_it(stall: &Stall) {
    let (wallet, key) = (stall.market.chain.wallet().await, identifier());
    let first = stall.buy(&wallet, &[("idempotency-key", &key)]).await;
    let again = stall.buy(&wallet, &[("idempotency-key", &key)]).await;
    assert_eq!((again.body(), header(&again, "x-payment-identifier-cache")), (first.body(), "HIT"));
    stall.assert_paid_for(&wallet, &[&again], "a key").await;
    let changed = stall.order(&wallet, &[("idempotency-key", &key)], Some("other")).await.unwrap();
    assert_problem(&changed, 409, "identifier_conflict", "settled");

    let is_it = |sale: &&Value| sale["key"] == json(&first)["key"] && sale["retried"] == true;
    let sales = stall.replica.proxy.sales(|sales| sales.iter().any(|sale| is_it(&sale))).await;
    let sale = sales.iter().find(is_it).unwrap();
    assert_eq!((&sale["amount"], &sale["unprotected"]), (&"1000".into(), &false.into()));
    assert_eq!(sale["transaction"], header(&first, "x-test-reference"));
    assert!(sale["payer"].as_str().unwrap().eq_ignore_ascii_case(&wallet.address().to_string()));

    // The handler's own refusal is what was bought, with a receipt or without.
    let missing = stall.buy(&wallet, &[("x-test-status", "404"), ("x-test-text", "1")]).await;
    assert_eq!(missing.status(), 404);
    assert_eq!(header(&missing, "x-test-reference"), stall.market.transactions(&wallet).await[1]);
    let mut payment = stall.replica.sign(&wallet, "/paid", None).await;
    if stall.replica.framework == Framework::Mppx {
        // Stock clients repeat the challenge's extensions.
        payment["extensions"] = serde_json::json!({ "mppx": { "info": {}, "schema": {} } });
    }
    let missing = stall.replica.send(&payment, "/paid", &[("x-test-status", "404"), ("x-test-text", "1")]);
    assert_eq!(missing.await.unwrap().unwrap().status(), 404);
}

async fn a_retry_may_come_by_the_other_protocol(stall: &Stall) {
    let (market, replica) = (&stall.market, &stall.replica);
    let wallet = market.chain.wallet().await;
    market.facilitator.inject(&[Fault::DropAnswer]).await;
    assert_eq!(stall.buy(&wallet, &[]).await.status(), 503);
    market.assert_paid_for(&wallet, &[&replica.insist(&wallet, "/paid", None).await], "x402 after MPP").await;

    let wallet = market.chain.wallet().await;
    market.facilitator.inject(&[Fault::DropAnswer]).await;
    assert_eq!(replica.buy(&wallet, "/paid", None).await.status(), 503);
    stall.assert_paid_for(&wallet, &[&stall.insist(&wallet, &[]).await], "MPP after x402").await;
}

async fn an_authorization_buys_once_in_either_protocol(stall: &Stall) {
    let (replica, wallet) = (&stall.replica, stall.market.chain.wallet().await);
    let first = stall.buy(&wallet, &[]).await;
    let credential = header(&first, "x-test-credentials");
    let resent =
        whole(client().get(format!("{}/paid", replica.proxy.url)).header("authorization", credential)).await;
    assert_problem(&resent, 410, "response_unavailable", "settled");
    assert!(
        resent.headers().contains_key("payment-receipt")
            && !resent.headers().contains_key("payment-response")
    );

    let sent = BASE64_URL_SAFE_NO_PAD.decode(&credential["Payment ".len()..]).unwrap();
    let mut flat = serde_json::from_slice::<Value>(&sent).unwrap()["payload"].take();
    let fields = flat.as_object_mut().unwrap();
    let (signature, _) = (fields.remove("signature"), fields.remove("type"));
    let mut payment = replica.sign(&wallet, "/paid?other", None).await;
    payment["payload"] = serde_json::json!({ "signature": signature, "authorization": flat });
    let reused = replica.send(&payment, "/paid?other", &[]).await.unwrap().unwrap();
    assert_eq!((reused.status().as_u16(), &json(&reused)["code"]), (409, &"authorization_reused".into()));
    stall.assert_paid_for(&wallet, &[&first], "reuse").await;
}

async fn twenty_purchases_at_once_are_twenty_sales(stall: &Stall) {
    let wallet = stall.market.chain.wallet().await;
    let orders: Vec<_> =
        (0..20).map(|index| stall.order(&wallet, &[], (index % 2 == 0).then_some("a body"))).collect();
    let responses: Vec<_> = futures_util::future::try_join_all(orders).await.unwrap();
    stall.assert_paid_for(&wallet, &responses.iter().collect::<Vec<_>>(), "twenty").await;
    assert_eq!(responses.iter().map(|response| response.body()).collect::<HashSet<_>>().len(), 20);
}

async fn a_paywall_that_goes_round_the_proxy_sells_once_until_it_is_mended(stall: &mut Stall) {
    let (wallet, inner) = (stall.market.chain.wallet().await, stall.replica.proxy.inner.clone());
    stall.replica.restart_app(stall.market.facilitator.url()).await;
    let first = stall.buy(&wallet, &[]).await;
    assert_problem(&stall.buy(&wallet, &[]).await, 502, "upstream_misconfigured", "none");
    stall.replica.check(&stall.market).await.assert(1, "its call did not come back");

    stall.replica.restart_app(&inner).await;
    stall.assert_paid_for(&wallet, &[&first, &stall.buy(&wallet, &[]).await], "mended").await;
    stall
        .replica
        .check(&stall.market)
        .await
        .assert(0, "call for MPP's `evm/charge` on eip155:84532 came back");
}

/// One test for each seller, since an app and a chain take seconds to start.
async fn keeps_the_promises(framework: Framework) {
    let mut stall = Stall::open(framework).await;
    a_slow_block_is_paid_once(&stall).await;
    a_retry_is_served_from_the_first_payment(&stall).await;
    a_key_names_one_purchase_and_the_books_have_it(&stall).await;
    a_retry_may_come_by_the_other_protocol(&stall).await;
    an_authorization_buys_once_in_either_protocol(&stall).await;
    twenty_purchases_at_once_are_twenty_sales(&stall).await;
    kills::the_proxy_is_killed_at_each_step(&mut stall).await;
    kills::the_app_is_killed_at_each_step(&mut stall).await;
    a_paywall_that_goes_round_the_proxy_sells_once_until_it_is_mended(&mut stall).await;
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn an_mppx_seller_keeps_the_promises() {
    keeps_the_promises(Framework::Mppx).await;
}

#[tokio::test]
#[ignore = "needs anvil and Node.js"]
async fn a_seller_of_both_protocols_keeps_the_promises() {
    keeps_the_promises(Framework::MppAndX402).await;
}
