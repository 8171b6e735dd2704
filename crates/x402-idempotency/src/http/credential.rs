//! Serves a request that pays through the Machine Payments Protocol.
//!
//! The engine sees it without its credential, which is a payment and says nothing of the caller.

use std::sync::Arc;

use async_trait::async_trait;
use axum::extract::Request;
use http::HeaderMap;

use crate::{
    engine::{Answer, FreeRun, Outcome, Paywall},
    mpp::{Credential, from_x402, to_x402},
    payment::Protocol,
};

/// Gives a paywall the credential back, and reads its receipts.
pub(super) struct CredentialPaywall {
    paywall: Arc<dyn Paywall>,
    pub(super) credential: Credential,
    removed: HeaderMap,
}

impl CredentialPaywall {
    pub(super) fn new(paywall: Arc<dyn Paywall>, credential: Credential, request: &mut HeaderMap) -> Self {
        Self { paywall, credential, removed: Credential::remove(request) }
    }

    fn restore(&self, mut request: Request) -> Request {
        request.headers_mut().extend(self.removed.clone());
        request
    }

    fn read_receipt(&self, outcome: Outcome) -> Outcome {
        outcome.map(|mut response| {
            to_x402(response.headers_mut(), &self.credential);
            response
        })
    }
}

#[async_trait]
impl Paywall for CredentialPaywall {
    async fn sell(&self, request: Request) -> Outcome {
        self.read_receipt(self.paywall.sell(self.restore(request)).await)
    }

    async fn pass(&self, request: Request) -> Outcome {
        self.read_receipt(self.paywall.pass(self.restore(request)).await)
    }

    async fn run_free(&self, request: Request) -> FreeRun {
        self.paywall.run_free(self.restore(request)).await
    }

    fn is_inside_app(&self) -> bool {
        self.paywall.is_inside_app()
    }

    fn delivers_elsewhere(&self) -> bool {
        self.paywall.delivers_elsewhere()
    }
}

/// The engine's answer, with the receipt that this buyer reads.
pub(super) fn with_own_receipt(mut answer: Answer) -> Answer {
    match &mut answer {
        Ok(served) => from_x402(served.response.headers_mut()),
        Err(problem) => problem.receipt.iter_mut().for_each(|receipt| receipt.protocol = Protocol::Mpp),
    }
    answer
}
