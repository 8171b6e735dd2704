mod chain;
mod server;
#[cfg(feature = "x402rs")]
pub(crate) mod x402rs;

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::sync::watch;
use x402_idempotency::{
    Authorization, BoxError, Resolution, Resolver,
    guard::{Facilitator, read_json},
};

use self::chain::Chain;
pub use self::{chain::Settlement, server::MockServer};

/// A facilitator with a mock chain, which settles each nonce once. It is also a [`Resolver`] over that chain.
///
/// It takes any signature but one of all zeros, on any scheme and network. Clones share one chain.
#[derive(Clone, Debug, Default)]
pub struct MockFacilitator(Arc<Inner>);

#[derive(Debug, Default)]
struct Inner {
    state: Mutex<State>,
    stalled: watch::Sender<usize>,
    resumed: watch::Sender<()>,
}

#[derive(Debug, Default)]
struct State {
    chain: Chain,
    verify: Calls,
    settle: Calls,
}

#[derive(Debug, Default)]
struct Calls {
    count: usize,
    faults: VecDeque<Fault>,
}

impl Calls {
    fn next(&mut self) -> Option<Fault> {
        self.count += 1;
        self.faults.pop_front()
    }
}

/// What goes wrong with one call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The call fails, and has no effect.
    LoseRequest,
    /// The call has its effect, and then fails.
    LoseAnswer,
    /// The payment is refused for this reason.
    Refuse(&'static str),
    /// Settle answers `settlement_pending` with a hash, and the money moves at [`mine`](MockFacilitator::mine).
    Pending,
    /// The call has no effect until [`resume`](MockFacilitator::resume).
    StallRequest,
    /// The call has its effect, and does not answer until [`resume`](MockFacilitator::resume).
    StallAnswer,
}

impl MockFacilitator {
    /// With an empty chain.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a fault for the first verify call that has none yet.
    pub fn fail_verify(&self, fault: Fault) {
        self.state().verify.faults.push_back(fault);
    }

    /// Adds a fault for the first settle call that has none yet.
    pub fn fail_settle(&self, fault: Fault) {
        self.state().settle.faults.push_back(fault);
    }

    /// Waits until a call is stalled.
    pub async fn stalled(&self) {
        _ = self.0.stalled.subscribe().wait_for(|calls| *calls > 0).await;
    }

    /// Lets every stalled call go on.
    pub fn resume(&self) {
        self.0.stalled.send_replace(0);
        self.0.resumed.send_replace(());
    }

    /// Settles every pending payment.
    pub fn mine(&self) {
        self.state().chain.mine();
    }

    /// Makes every authorization that it has seen, and not settled, expire.
    pub fn expire(&self) {
        self.state().chain.expire();
    }

    /// Every payment that moved money, in order.
    pub fn settlements(&self) -> Vec<Settlement> {
        self.state().chain.settlements.clone()
    }

    /// How many verify calls it has had.
    pub fn verify_calls(&self) -> usize {
        self.state().verify.count
    }

    /// How many settle calls it has had.
    pub fn settle_calls(&self) -> usize {
        self.state().settle.count
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn call(
        &self,
        fault: Option<&Fault>,
        effect: impl FnOnce(&mut Chain) -> Value,
    ) -> Result<Value, BoxError> {
        match fault {
            Some(Fault::LoseRequest) => return Err("the request was lost".into()),
            Some(Fault::StallRequest) => self.stall().await,
            _ => {}
        }
        let answer = effect(&mut self.state().chain);
        match fault {
            Some(Fault::LoseAnswer) => return Err("the answer was lost".into()),
            Some(Fault::StallAnswer) => self.stall().await,
            _ => {}
        }
        Ok(answer)
    }

    async fn stall(&self) {
        let mut resumed = self.0.resumed.subscribe();
        self.0.stalled.send_modify(|calls| *calls += 1);
        _ = resumed.changed().await;
    }

    fn take_in(&self, request: &str) -> Result<Authorization, BoxError> {
        let request = read_json(request.as_bytes()).ok_or("the request is not JSON")?;
        let authorization =
            Authorization::new(request["paymentPayload"].clone(), request["paymentRequirements"].clone())?;
        self.state().chain.see(&authorization);
        Ok(authorization)
    }

    fn supported() -> Value {
        json!({
            "kinds": [
                { "x402Version": 2, "scheme": "exact", "network": "eip155:84532" },
                { "x402Version": 1, "scheme": "exact", "network": "base-sepolia" },
            ],
            "extensions": [],
            "signers": {},
        })
    }
}

#[async_trait]
impl Facilitator for MockFacilitator {
    async fn verify(&self, request: &str) -> Result<Value, BoxError> {
        let fault = self.state().verify.next();
        let authorization = self.take_in(request)?;
        self.call(fault.as_ref(), |chain| {
            let payer = chain::payer(&authorization);
            match refusal(fault.as_ref()).or(chain.objection(&authorization)) {
                None => json!({ "isValid": true, "payer": payer }),
                Some(reason) => json!({ "isValid": false, "invalidReason": reason, "payer": payer }),
            }
        })
        .await
    }

    async fn settle(&self, request: &str) -> Result<Value, BoxError> {
        let fault = self.state().settle.next();
        let authorization = self.take_in(request)?;
        self.call(fault.as_ref(), |chain| {
            let (reason, transaction) = match refusal(fault.as_ref()).or(chain.objection(&authorization)) {
                Some(reason) => (Some(reason), String::new()),
                None => match chain.broadcast(&authorization, fault == Some(Fault::Pending)) {
                    Ok(transaction) => (None, transaction),
                    Err(pending) => (Some("settlement_pending"), pending),
                },
            };
            let mut answer = json!({
                "success": reason.is_none(),
                "transaction": transaction,
                "network": authorization.network(),
                "payer": chain::payer(&authorization),
            });
            if let Some(reason) = reason {
                answer["errorReason"] = reason.into();
            }
            answer
        })
        .await
    }

    fn finish_response(&self, _: &mut http::HeaderMap) {}
}

#[async_trait]
impl Resolver for MockFacilitator {
    async fn resolve(&self, authorization: &Authorization) -> Result<Resolution, BoxError> {
        Ok(self.state().chain.resolve(authorization))
    }
}

fn refusal(fault: Option<&Fault>) -> Option<&'static str> {
    match fault {
        Some(Fault::Refuse(reason)) => Some(reason),
        _ => None,
    }
}
