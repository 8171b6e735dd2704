//! A facilitator, and the network between it and a replica.

use std::{future::pending, sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::timeout;
use x402_idempotency::{BoxError, async_trait, guard::Facilitator};

use super::Process;
use crate::{
    fault::{Fault, Touch},
    history::Presentation,
    wire,
    world::World,
};

#[derive(Clone)]
pub(super) struct RemoteFacilitator(pub(super) Arc<Process>);

impl RemoteFacilitator {
    fn read(&self, request: &str) -> (Option<usize>, usize) {
        let world = &self.0.world;
        let has_leaked = world.plan.is_guarded() && request.contains("payment-identifier");
        world.state().history.aftermath.leaked_identifiers += usize::from(has_leaked);
        wire::read_request(request).expect("a facilitator's request")
    }
}

#[async_trait]
impl Facilitator for RemoteFacilitator {
    async fn verify(&self, request: &str) -> Result<Value, BoxError> {
        let (_, authorization) = self.read(request);
        let world = &self.0.world;
        let verifying = async {
            let (objection, payer) = {
                let mut state = world.state();
                let objection = state.objection(authorization);
                state.note(|| {
                    format!("{} verifies a{authorization}: {}", self.0, objection.unwrap_or("valid"))
                });
                (objection, wire::address(state.history.authorizations[authorization].payer))
            };
            world.travel().await;
            if world.strikes(Fault::VerifyFails) {
                return Err("the facilitator cannot be reached".into());
            }
            Ok(json!({ "isValid": objection.is_none(), "invalidReason": objection, "payer": payer }))
        };
        self.0.touch(Touch::Verify, verifying).await
    }

    async fn settle(&self, request: &str) -> Result<Value, BoxError> {
        let (purchase, authorization) = self.read(request);
        let world = &self.0.world;
        let settling = async {
            let presentation = {
                let mut state = world.state();
                let (at, presentation) = (state.moment(), state.history.presentations.len());
                let first = state.history.exchanges.iter().find(|sent| sent.authorization == authorization);
                let purchase = purchase.or(first.map(|exchange| exchange.purchase)).expect("it was sent");
                state.history.presentations.push(Presentation {
                    at,
                    purchase,
                    authorization,
                    was_broadcast: false,
                });
                state.note(|| {
                    format!("{} presents a{authorization} for p{purchase}, as t{presentation}", self.0)
                });
                presentation
            };
            if world.strikes(Fault::SettleUnreachable) {
                world.travel().await;
                return Err("the facilitator cannot be reached".into());
            }
            // A task of its own, because a facilitator goes on when its caller has gone.
            let answer = tokio::spawn(process(world.clone(), presentation));
            if world.strikes(Fault::SettleAnswerLost) {
                world.pause(0..1).await;
                return Err("the connection broke".into());
            }
            if world.strikes(Fault::SettleHangs) {
                pending::<()>().await;
            }
            Ok(answer.await?)
        };
        self.0.touch(Touch::Settle, settling).await
    }

    fn finish_response(&self, _: &mut http::HeaderMap) {}
}

async fn process(world: Arc<World>, presentation: usize) -> Value {
    match world.strikes(Fault::SettleArrivesLate) {
        true => world.pause(0..8).await,
        false => world.travel().await,
    }
    let (failure, transaction) = settle(&world, presentation).await;
    let mut state = world.state();
    state.tally.count("settle", failure.unwrap_or("success"));
    state.note(|| format!("facilitator: t{presentation} gets {}", failure.unwrap_or("success")));
    let payer = state.history.authorizations[state.history.presentations[presentation].authorization].payer;
    json!({
        "success": failure.is_none(),
        "errorReason": failure,
        "transaction": transaction.map(wire::word).unwrap_or_default(),
        "network": wire::NETWORK,
        "payer": wire::address(payer),
    })
}

/// The reason for a failure, and the transaction that the answer names.
async fn settle(world: &Arc<World>, presentation: usize) -> (Option<&'static str>, Option<usize>) {
    let Presentation { authorization, purchase, .. } = world.state().history.presentations[presentation];
    let remembers = world.chance(0.3);
    {
        let mut state = world.state();
        let history = &state.history;
        let earlier = history.transfers.iter().find(|transfer| {
            transfer.purchase == purchase
                && history.presentations[transfer.presentation].authorization == authorization
        });
        match (earlier.map(|transfer| transfer.presentation), state.objection(authorization)) {
            (Some(transaction), _) if remembers => return (None, Some(transaction)),
            (Some(_), Some(reason)) if !reason.contains("nonce") => {
                state.tally.count("path", "a settled authorization reads as expired or unfunded");
                return (Some(reason), None);
            }
            (_, Some(reason)) => return (Some(reason), None),
            (_, None) => state.history.presentations[presentation].was_broadcast = true,
        }
    }
    if world.strikes(Fault::FrontRun) {
        world.state().mine(presentation);
        return (Some("invalid_exact_evm_nonce_already_used"), None);
    }
    let mining = tokio::spawn(mine(world.clone(), presentation));
    let failure = match timeout(Duration::from_millis(world.plan.settings.lease), mining).await {
        Ok(Ok(true)) => None,
        Ok(_) => Some("invalid_exact_evm_transaction_failed"),
        Err(_) => Some("settlement_pending"),
    };
    (failure, Some(presentation))
}

async fn mine(world: Arc<World>, presentation: usize) -> bool {
    if world.strikes(Fault::NeverMined) {
        pending::<()>().await;
    }
    match world.strikes(Fault::MinedLate) {
        true => world.pause(0..8).await,
        false => world.travel().await,
    }
    world.state().mine(presentation)
}
