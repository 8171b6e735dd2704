//! A guard's calls to its facilitator.

use std::sync::Arc;

use serde_json::Value;
use tokio::time::timeout;

use super::{context::Context, facilitator::Facilitator, resolver::Resolver};
use crate::{base::BoxError, payment::Identifier, x402::without_identifier};

/// What a [`Guard`](crate::guard::Guard) holds.
pub(crate) struct GuardCore {
    pub(crate) context: Arc<Context>,
    pub(crate) facilitator: Box<dyn Facilitator>,
    pub(crate) resolver: Box<dyn Resolver>,
}

/// Why a guard has no answer from the facilitator. The paywall should fail the request in its
/// usual way, and the layer then replaces that response where it must.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GuardError {
    /// The paywall is not inside this guard's [`protect`](crate::guard::Guard::protect), or called from another task.
    #[error(
        "the guard was called outside its own `protect`; add the paywall to the route with `guard.protect(paywall)`"
    )]
    Unprotected,
    /// The guard did not pass the call on.
    #[error("the guard refused the call")]
    Refused,
    /// The facilitator did not answer in time.
    #[error("the facilitator did not answer in time")]
    Timeout,
    /// The facilitator failed.
    #[error(transparent)]
    Facilitator(BoxError),
}

impl GuardCore {
    pub(crate) async fn call_verify(
        &self,
        request: &str,
        identifier: Option<&Identifier>,
    ) -> Result<Value, GuardError> {
        self.call("verify", self.facilitator.verify(&without_identifier(request)), identifier).await
    }

    pub(crate) async fn call_settle(
        &self,
        request: &str,
        identifier: Option<&Identifier>,
    ) -> Result<Value, GuardError> {
        self.call("settle", self.facilitator.settle(&without_identifier(request)), identifier).await
    }

    async fn call(
        &self,
        operation: &'static str,
        call: impl Future<Output = Result<Value, BoxError>>,
        identifier: Option<&Identifier>,
    ) -> Result<Value, GuardError> {
        let call = tracing::Instrument::instrument(call, tracing::debug_span!("facilitator", operation));
        let answer = timeout(self.context.settings.facilitator_timeout, call).await;
        answer
            .map_err(|_| GuardError::Timeout)
            .and_then(|answer| answer.map_err(GuardError::Facilitator))
            .inspect_err(|error| {
                let error = error.to_string();
                let error = identifier.map(|identifier| identifier.redact(&error)).unwrap_or(error);
                tracing::warn!(operation, ?error, "a facilitator call failed");
            })
    }
}
