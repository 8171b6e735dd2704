//! The guard stands between a paywall and its facilitator.
//!
//! Sellers on `x402-axum` or `r402-http` get theirs from `x402-idempotency-x402rs` or
//! `x402-idempotency-r402`. This module is for a paywall of your own: start with [`Guard`].

mod binding;
mod checkpoint;
mod facilitator;
mod layer;
mod unidentified;
mod watched;

use std::{fmt, sync::Arc};

use serde_json::Value;

use self::unidentified::Unidentified;
pub use self::{checkpoint::Checkpoint, facilitator::Facilitator, layer::GuardLayer};
pub(crate) use self::{
    layer::Protection,
    unidentified::pass_unidentified,
    watched::{Progress, Watched},
};
use crate::{
    BoxError, Guarded, Idempotency, Resolver, Route,
    protocol::{Identifier, Payment, Term},
    shared::Shared,
    time::within,
};

/// Writes a purchase's record before its money can move, and recovers it when an answer is lost.
///
/// For `x402-axum` and `r402-http`, use the guard of `x402-idempotency-x402rs` or
/// `x402-idempotency-r402`. This one is for a paywall of your own, which must:
///
/// - call [`verify`](Self::verify) and [`settle`](Self::settle) in place of the facilitator's, on
///   the request's task, and before it answers;
/// - be added to routes through [`protect`](Self::protect). Outside it, both calls are refused.
#[derive(Clone)]
pub struct Guard(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    facilitator: Box<dyn Facilitator>,
    resolver: Box<dyn Resolver>,
}

/// Why a guard has no answer from the facilitator. The paywall should fail the request in its
/// usual way, and the layer then replaces that response where it must.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GuardError {
    /// The paywall is not inside this guard's [`protect`](Guard::protect), or called from another task.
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

tokio::task_local! {
    /// The request whose paywall is running on this task.
    static CURRENT: Current;
}

#[derive(Clone)]
enum Current {
    Purchase(Watched),
    Unidentified(Arc<Unidentified>),
}

impl Guard {
    /// Guards `facilitator`. Pass [`ByHand`](crate::ByHand) to go without a resolver.
    pub fn new(idempotency: Idempotency, facilitator: impl Facilitator, resolver: impl Resolver) -> Self {
        Self(Arc::new(Inner {
            shared: idempotency.0,
            facilitator: Box::new(facilitator),
            resolver: Box::new(resolver),
        }))
    }

    /// The one layer to add to a route, in place of `paywall`, with the default [`Route`].
    pub fn protect<P>(&self, paywall: P) -> GuardLayer<P> {
        self.protect_with(paywall, Route::new())
    }

    /// The same, with a route's own settings.
    pub fn protect_with<P>(&self, paywall: P, route: Route<Guarded>) -> GuardLayer<P> {
        GuardLayer::new(self.clone(), paywall, route.0)
    }

    /// Verifies a payment, and binds its authorization to the purchase.
    pub async fn verify(&self, request: &str) -> Result<Value, GuardError> {
        match self.current()? {
            Current::Purchase(watched) => watched.verify(request).await,
            Current::Unidentified(unidentified) => unidentified.verify(request).await,
        }
    }

    /// Settles a payment, once its record says that it may have been.
    pub async fn settle(&self, request: &str) -> Result<Value, GuardError> {
        match self.current()? {
            Current::Purchase(watched) => watched.settle(request).await,
            Current::Unidentified(unidentified) => unidentified.settle(request).await,
        }
    }

    fn current(&self) -> Result<Current, GuardError> {
        let is_ours = |current: &Current| match current {
            Current::Purchase(watched) => Arc::ptr_eq(&watched.guard().0, &self.0),
            Current::Unidentified(unidentified) => Arc::ptr_eq(&unidentified.guard().0, &self.0),
        };
        CURRENT.try_with(Current::clone).ok().filter(is_ours).ok_or_else(|| {
            tracing::error!("{}", GuardError::Unprotected);
            GuardError::Unprotected
        })
    }

    pub(crate) fn facilitator(&self) -> &dyn Facilitator {
        &*self.0.facilitator
    }

    pub(crate) fn resolver(&self) -> &dyn Resolver {
        &*self.0.resolver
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
        let answer = within(self.0.shared.settings.facilitator_timeout, call).await;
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

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}

/// `Some` if a verify answer says that the payment is valid, with its payer where one is known.
pub(crate) fn verified_payer(answer: &Value, payment: &Payment<'_>) -> Option<Option<String>> {
    let named = answer["payer"].as_str().filter(|payer| (1..=256).contains(&payer.len()));
    (answer["isValid"] == true)
        .then(|| named.map(String::from).or_else(|| payment.term(Term::Payer).map(String::from)))
}

/// What a paywall that settles first is told about a payment that failed the guard's own verify.
fn refused_settlement(verify_answer: &Value, payment: &Payment<'_>) -> Value {
    let reason = verify_answer["invalidReason"].as_str().unwrap_or("invalid_payload");
    serde_json::json!({ "success": false, "errorReason": reason, "transaction": "", "network": payment.network() })
}
