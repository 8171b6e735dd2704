//! Translates between `x402_types`' facilitator and the guard's, in both directions.

use std::{any::Any, fmt, sync::Arc};

use http::{Extensions, HeaderMap, StatusCode};
use serde_json::{Value, value::RawValue};
use x402_axum::facilitator_client::FacilitatorClientError;
use x402_idempotency::{
    BoxError, Receipt, async_trait,
    guard::{GuardError, settle_refusal, verify_refusal},
};
use x402_types::{
    facilitator::Facilitator,
    proto::{SettleRequest, SettleResponse, SupportedResponse, VerifyRequest, VerifyResponse},
};

/// What a paywall calls in place of its facilitator. See [`Guard::facilitator`](crate::Guard::facilitator).
#[derive(derive_more::Debug)]
#[debug("GuardedFacilitator {{ .. }}")]
pub struct GuardedFacilitator<F> {
    pub(crate) guard: x402_idempotency::guard::Guard,
    pub(crate) upstream: Arc<F>,
}

impl<F> Clone for GuardedFacilitator<F> {
    fn clone(&self) -> Self {
        Self { guard: self.guard.clone(), upstream: self.upstream.clone() }
    }
}

impl<F: Facilitator + Send + Sync> Facilitator for GuardedFacilitator<F> {
    type Error = GuardError;

    async fn verify(&self, request: &VerifyRequest) -> Result<VerifyResponse, GuardError> {
        self.guard.verify(request.as_str()).await.map(VerifyResponse)
    }

    async fn settle(&self, request: &SettleRequest) -> Result<SettleResponse, GuardError> {
        self.guard.settle(request.as_str()).await.map(SettleResponse)
    }

    async fn supported(&self) -> Result<SupportedResponse, GuardError> {
        self.upstream.supported().await.map_err(|error| GuardError::Facilitator(error.to_string().into()))
    }
}

/// The seller's facilitator, as the guard calls it.
pub(crate) struct Upstream<F>(pub(crate) Arc<F>);

#[async_trait]
impl<F> x402_idempotency::guard::Facilitator for Upstream<F>
where
    F: Facilitator<Error: 'static> + Send + Sync + 'static,
{
    async fn verify(&self, request: &str) -> Result<Value, BoxError> {
        let request = VerifyRequest::from(RawValue::from_string(request.to_owned())?);
        self.0
            .verify(&request)
            .await
            .map(|answer| answer.0)
            .or_else(|error| refusal_in(&error, verify_refusal))
    }

    async fn settle(&self, request: &str) -> Result<Value, BoxError> {
        let request = SettleRequest::from(RawValue::from_string(request.to_owned())?);
        self.0
            .settle(&request)
            .await
            .map(|answer| answer.0)
            .or_else(|error| refusal_in(&error, settle_refusal))
    }

    fn prepare_request(&self, extensions: &mut Extensions, receipt: Option<&Receipt>) {
        extensions.insert(receipt.map(|receipt| SettleResponse(receipt.as_json().clone())));
    }

    /// `x402-axum` adds the receipt, and changes nothing else.
    fn finish_response(&self, _: &mut HeaderMap) {}
}

fn refusal_in(
    error: &(impl Any + fmt::Display),
    read: fn(StatusCode, &[u8]) -> Option<Value>,
) -> Result<Value, BoxError> {
    if let Some(FacilitatorClientError::HttpStatus { status, body, .. }) = (error as &dyn Any).downcast_ref()
        && let Some(answer) = read(*status, body.as_bytes())
    {
        return Ok(answer);
    }
    Err(error.to_string().into())
}
