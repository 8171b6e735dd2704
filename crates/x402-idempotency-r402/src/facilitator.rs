//! The two sides of the guard: paywall -> [`Guarded`] -> guard -> [`Upstream`] -> facilitator.

use std::{cell::RefCell, sync::Arc};

use http::HeaderMap;
use r402_facilitator::{DynFacilitator, Facilitator};
use r402_http::server::{ensure_expose_headers, merge_private, settlement_overrides_header_name};
use r402_protocol::{
    error::{AsPaymentProblem, FacilitatorError, FacilitatorTransportKind},
    payment::{Extensions, SettleRequest, SettleResponse, SupportedResponse, VerifyRequest, VerifyResponse},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use x402_idempotency::{
    BoxError, async_trait,
    guard::{Guard, GuardError},
};

tokio::task_local! {
    /// The facilitator's private notes for the seller's hooks. They are no part of an answer's JSON, and must
    /// stay out of receipts, so they go round the guard.
    static EXTENSION_RESPONSES: RefCell<Extensions>;
}

/// The seller's facilitator, as the guard calls it.
pub(crate) struct Upstream(pub(crate) Arc<dyn DynFacilitator>);

#[async_trait]
impl x402_idempotency::guard::Facilitator for Upstream {
    async fn verify(&self, request: &str) -> Result<Value, BoxError> {
        match DynFacilitator::verify(&*self.0, serde_json::from_str(request)?).await {
            Ok(answer) => {
                pass_round(answer.extension_responses());
                Ok(serde_json::to_value(answer)?)
            }
            // A facilitator in the same process refuses with an error, which the guard would take for an outage.
            Err(FacilitatorError::Verification(refusal)) => Ok(json!({
                "isValid": false,
                "invalidReason": refusal.as_payment_problem().reason(),
                "invalidMessage": refusal.to_string(),
            })),
            Err(error) => Err(error.into()),
        }
    }

    async fn settle(&self, request: &str) -> Result<Value, BoxError> {
        let request: SettleRequest = serde_json::from_str(request)?;
        let network = request.network().to_owned();
        match DynFacilitator::settle(&*self.0, request).await {
            Ok(answer) => {
                pass_round(answer.extension_responses());
                Ok(serde_json::to_value(answer)?)
            }
            // A facilitator in the same process refuses with an error. Its code says whether that is definite.
            Err(FacilitatorError::Verification(refusal)) => Ok(json!({
                "success": false,
                "errorReason": refusal.as_payment_problem().reason(),
                "errorMessage": refusal.to_string(),
                "transaction": "",
                "network": network,
            })),
            Err(error) => Err(error.into()),
        }
    }

    fn finish_response(&self, headers: &mut HeaderMap) {
        headers.remove(settlement_overrides_header_name());
        ensure_expose_headers(headers);
        merge_private(headers);
    }
}

/// What the paywall takes for its facilitator.
pub(crate) struct Guarded {
    pub(crate) guard: Guard,
    pub(crate) upstream: Arc<dyn DynFacilitator>,
}

impl Facilitator for Guarded {
    async fn verify(&self, request: VerifyRequest) -> Result<VerifyResponse, FacilitatorError> {
        let request = request.into_json().to_string();
        ask(self.guard.verify(&request), VerifyResponse::set_extension_responses).await
    }

    async fn settle(&self, request: SettleRequest) -> Result<SettleResponse, FacilitatorError> {
        let request = request.into_json().to_string();
        ask(self.guard.settle(&request), SettleResponse::set_extension_responses).await
    }

    async fn supported(&self) -> Result<SupportedResponse, FacilitatorError> {
        DynFacilitator::supported(&*self.upstream).await
    }
}

async fn ask<A: DeserializeOwned>(
    guard: impl Future<Output = Result<Value, GuardError>>,
    attach: fn(&mut A, Extensions),
) -> Result<A, FacilitatorError> {
    let asking = async {
        let mut answer = serde_json::from_value(guard.await.map_err(for_paywall)?)
            .map_err(|_| FacilitatorTransportKind::MalformedSuccessBody)?;
        attach(&mut answer, EXTENSION_RESPONSES.with(RefCell::take));
        Ok(answer)
    };
    EXTENSION_RESPONSES.scope(RefCell::default(), asking).await
}

fn pass_round(responses: &Extensions) {
    // In a recovery no paywall is listening.
    let _ = EXTENSION_RESPONSES.try_with(|slot| slot.replace(responses.clone()));
}

/// The paywall answers 402 to every error but one of transport, so the guard's own errors are of that kind.
fn for_paywall(error: GuardError) -> FacilitatorError {
    match error {
        GuardError::Facilitator(error) => {
            error.downcast().map_or(FacilitatorTransportKind::Io.into(), |error| *error)
        }
        GuardError::Timeout => FacilitatorTransportKind::Timeout.into(),
        _ => FacilitatorTransportKind::Io.into(),
    }
}
