//! A guard's calls to its facilitator.

use std::sync::Arc;

use serde_json::Value;

use super::{context::Context, facilitator::Facilitator, resolver::Resolver};
use crate::{
    base::{BoxError, within},
    protocol::{Identifier, Payment, Term},
};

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
    pub(crate) fn facilitator(&self) -> &dyn Facilitator {
        &*self.facilitator
    }

    pub(crate) fn resolver(&self) -> &dyn Resolver {
        &*self.resolver
    }

    pub(crate) async fn call_verify(
        &self,
        request: &str,
        identifier: Option<&Identifier>,
    ) -> Result<Value, GuardError> {
        self.call("verify", self.facilitator().verify(request), identifier).await
    }

    pub(crate) async fn call_settle(
        &self,
        request: &str,
        identifier: Option<&Identifier>,
    ) -> Result<Value, GuardError> {
        self.call("settle", self.facilitator().settle(request), identifier).await
    }

    async fn call(
        &self,
        operation: &'static str,
        call: impl Future<Output = Result<Value, BoxError>>,
        identifier: Option<&Identifier>,
    ) -> Result<Value, GuardError> {
        let call = tracing::Instrument::instrument(call, tracing::debug_span!("facilitator", operation));
        let answer = within(self.context.settings.facilitator_timeout, call).await;
        answer
            .ok_or(GuardError::Timeout)
            .and_then(|answer| answer.map_err(GuardError::Facilitator))
            .inspect_err(|error| {
                let error = error.to_string();
                let error = identifier.map(|identifier| identifier.redact(&error)).unwrap_or(error);
                tracing::warn!(operation, ?error, "a facilitator call failed");
            })
    }
}

/// `Some` if a verify answer says that the payment is valid, with its payer where one is known.
pub(crate) fn verified_payer(answer: &Value, payment: &Payment<'_>) -> Option<Option<String>> {
    let named = answer["payer"].as_str().filter(|payer| (1..=256).contains(&payer.len()));
    (answer["isValid"] == true)
        .then(|| named.map(String::from).or_else(|| payment.term(Term::Payer).map(String::from)))
}

/// What a paywall that settles first is told about a payment that failed the guard's own verify.
pub(crate) fn refused_settlement(verify_answer: &Value, payment: &Payment<'_>) -> Value {
    let reason = verify_answer["invalidReason"].as_str().unwrap_or("invalid_payload");
    serde_json::json!({ "success": false, "errorReason": reason, "transaction": "", "network": payment.network() })
}
