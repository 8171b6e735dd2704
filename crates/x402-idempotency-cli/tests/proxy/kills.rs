//! `kill -9`, with a purchase held at each step: in each settle order, with an identifier and without.

use bytes::Bytes;
use e2e::{
    chain::{Fault, Wallet},
    market::{Evm, Market},
    process::eventually,
    wire::{assert_problem, identifier},
};
use http::Response;
use tokio::task::JoinHandle;

use crate::support::replica::Replica;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Handler,
    BeforeTheTransfer,
    AfterTheTransfer,
}

#[derive(Debug)]
struct Held {
    step: Step,
    path: &'static str,
    wallet: Wallet,
    identifier: Option<String>,
    answer: JoinHandle<Option<Response<Bytes>>>,
}

async fn hold_purchases(market: &Market<Evm>, replica: &Replica) -> Vec<Held> {
    let mut held = Vec::new();
    for step in [Step::Handler, Step::BeforeTheTransfer, Step::AfterTheTransfer] {
        for path in replica.framework.paths() {
            for identifier in [Some(identifier()), None] {
                held.push(hold(market, replica, step, path, identifier).await);
            }
        }
    }
    held
}

async fn hold(
    market: &Market<Evm>,
    replica: &Replica,
    step: Step,
    path: &'static str,
    identifier: Option<String>,
) -> Held {
    let (wallet, facilitator) = (market.chain.wallet().await, &market.facilitator);
    let (payment, tag) =
        (replica.sign(&wallet, path, identifier.as_deref()).await, wallet.address().to_string());
    let fault = match step {
        Step::Handler => {
            let answer = replica.send(&payment, path, &[("x-test-hold", "1"), ("x-test-tag", &tag)]);
            replica.handler_starts(&tag).await;
            return Held { step, path, wallet, identifier, answer };
        }
        Step::BeforeTheTransfer => Fault::HoldRequest,
        Step::AfterTheTransfer => Fault::HoldAnswer,
    };
    let before = facilitator.calls().await.held;
    facilitator.inject(&[fault]).await;
    let answer = replica.send(&payment, path, &[]);
    eventually("a held call", async || (facilitator.calls().await.held > before).then_some(())).await;
    Held { step, path, wallet, identifier, answer }
}

async fn retry_each(market: &Market<Evm>, replica: &Replica, held: &[Held]) -> Vec<Response<Bytes>> {
    let mut responses = Vec::new();
    for purchase @ Held { wallet, path, identifier, .. } in held {
        let response = replica.insist(wallet, path, identifier.as_deref()).await;
        market.assert_paid_for(wallet, &[&response], &format!("{purchase:?}")).await;
        responses.push(response);
    }
    responses
}

pub async fn the_proxy_is_killed_at_each_step(market: &Market<Evm>, replica: &mut Replica) {
    let mut held = hold_purchases(market, replica).await;
    replica.proxy.restart().await;
    for purchase in &mut held {
        assert!((&mut purchase.answer).await.unwrap().is_none());
    }
    let responses = retry_each(market, replica, &held).await;

    // The dead proxy's calls reach the chain only now.
    market.facilitator.release().await;
    for (purchase, response) in held.iter().zip(&responses) {
        market.assert_paid_for(&purchase.wallet, &[response], &format!("{purchase:?}")).await;
    }
}

pub async fn the_app_is_killed_at_each_step(market: &Market<Evm>, replica: &mut Replica, other: &Replica) {
    let mut held = hold_purchases(market, replica).await;
    let (wallet, id) = (market.chain.wallet().await, identifier());
    let unsent = replica.sign(&wallet, "/last", Some(&id)).await;
    replica.app.kill();
    market.facilitator.release().await;
    for Held { step, path, wallet, answer, .. } in &mut held {
        let is_paid = (*step, *path) != (Step::Handler, "/last");
        let answer = answer.await.unwrap().expect("an answer");
        assert_problem(&answer, 502, "upstream_unavailable", if is_paid { "settled" } else { "none" });
        assert_eq!(market.chain.transfers(wallet.address()).await.len(), usize::from(is_paid));
    }
    let answer = replica.send(&unsent, "/last", &[]).await.unwrap().unwrap();
    assert_problem(&answer, 502, "upstream_unavailable", "none");

    retry_each(market, other, &held).await;
    market.assert_paid_for(&wallet, &[&other.buy(&wallet, "/last", Some(&id)).await], "app down").await;
}
