//! `kill -9`, with a purchase held at each step.

use std::time::Duration;

use bytes::Bytes;
use e2e::{
    chain::{Fault, Wallet},
    process::eventually,
    wire::assert_problem,
};
use http::Response;
use tokio::task::JoinHandle;

use super::{Stall, assert_asks_for_nothing};

/// With no fault it is held in the handler, which runs after settle.
const STEPS: [Option<Fault>; 3] = [Some(Fault::HoldRequest), Some(Fault::HoldAnswer), None];

async fn hold_purchases(stall: &Stall) -> (Vec<Wallet>, Vec<JoinHandle<Response<Bytes>>>) {
    let (facilitator, mut held) = (&stall.market.facilitator, (Vec::new(), Vec::new()));
    for fault in STEPS {
        let (wallet, before) = (stall.market.chain.wallet().await, facilitator.calls().await.held);
        let tag = wallet.address().to_string();
        facilitator.inject(fault.as_slice()).await;
        let order = stall.order(&wallet, &[("x-test-hold", "1"), ("x-test-tag", &tag)], None);
        match fault {
            Some(_) => {
                eventually("a held call", async || (facilitator.calls().await.held > before).then_some(()))
                    .await
            }
            None => stall.replica.handler_starts(&tag).await,
        }
        held.extend([(wallet, order)]);
    }
    held
}

/// Freezes the facilitator, so that a purchase gets no further than verify.
async fn hold_in_verify(stall: &Stall) -> (Wallet, JoinHandle<Response<Bytes>>) {
    let paid_requests = async || {
        let metrics = stall.replica.proxy.page("metrics").await.1;
        metrics.lines().find(|line| line.contains(r#"payment="present""#)).map(String::from)
    };
    let (wallet, before) = (stall.market.chain.wallet().await, paid_requests().await);
    stall.market.facilitator.set_frozen(true);
    let order = stall.order(&wallet, &[], None);
    eventually("the payment", async || (paid_requests().await != before).then_some(())).await;
    // Nothing shows when the call has left. Any moment before settle will do.
    tokio::time::sleep(Duration::from_millis(200)).await;
    (wallet, order)
}

pub(super) async fn the_proxy_is_killed_at_each_step(stall: &mut Stall) {
    let (wallets, orders) = hold_purchases(stall).await;
    let (unverified, _) = hold_in_verify(stall).await;
    stall.replica.proxy.restart().await;
    stall.market.facilitator.set_frozen(false);
    stall
        .assert_paid_for(&unverified, &[&stall.insist(&unverified, &[]).await], "the proxy died in verify")
        .await;
    let mut retries = Vec::new();
    for (wallet, order) in wallets.iter().zip(orders) {
        assert_eq!(order.await.unwrap().status(), 599);
        retries.push(stall.insist(wallet, &[]).await);
    }
    // The dead proxy's calls reach the chain only now.
    stall.market.facilitator.release().await;
    for ((wallet, retry), step) in wallets.iter().zip(&retries).zip(STEPS) {
        stall.assert_paid_for(wallet, &[retry], &format!("the proxy died at {step:?}")).await;
    }
}

pub(super) async fn the_app_is_killed_at_each_step(stall: &mut Stall) {
    let ((wallets, orders), inner) = (hold_purchases(stall).await, stall.replica.proxy.inner.clone());
    let (unverified, order) = hold_in_verify(stall).await;
    stall.replica.app.kill();
    stall.market.facilitator.set_frozen(false);
    assert_problem(&order.await.unwrap(), 502, "upstream_unavailable", "none");
    stall.replica.restart_app(&inner).await;
    stall
        .assert_paid_for(&unverified, &[&stall.insist(&unverified, &[]).await], "the app died in verify")
        .await;
    stall.market.facilitator.release().await;
    for ((wallet, order), step) in wallets.iter().zip(orders).zip(STEPS) {
        let answer = order.await.unwrap();
        assert_problem(&answer, 502, "upstream_unavailable", "settled");
        assert_asks_for_nothing(&answer);
        stall
            .assert_paid_for(
                wallet,
                &[&stall.insist(wallet, &[]).await],
                &format!("the app died at {step:?}"),
            )
            .await;
    }
}
