use std::{fmt, sync::Arc};

use serde_json::Value;

use super::layer::GuardLayer;
use crate::{
    attempt::GuardSession,
    engine::{Facilitator, GuardCore, GuardError, Resolver},
    idempotency::Idempotency,
    route::{Guarded, Route},
};

/// Writes a purchase's record before its money can move, and recovers it when an answer is lost.
///
/// For `x402-axum` and `r402-http`, use the guard of `x402-idempotency-x402rs` or
/// `x402-idempotency-r402`. This one is for a paywall of your own, which must:
///
/// - call [`verify`](Self::verify) and [`settle`](Self::settle) in place of the facilitator's, on
///   the request's task, and before it answers;
/// - be added to routes through [`protect`](Self::protect). Outside it, both calls are refused.
///
/// A free run calls the service inside the paywall directly. If that can no longer make the response, it says so
/// with an error status and [`Refusal::ResponseUnavailable`](crate::Refusal::ResponseUnavailable) in its response's
/// extensions. The buyer then gets 410 with the receipt, and the purchase stays undelivered. With
/// [`Refusal::AuthorizationReused`](crate::Refusal::AuthorizationReused) it says that the goods may have gone to another
/// request, and the run counts as one that showed them.
#[derive(Clone)]
pub struct Guard(Arc<GuardCore>);

impl Guard {
    /// Guards `facilitator`. Pass [`ByHand`](crate::ByHand) to go without a resolver.
    pub fn new(idempotency: Idempotency, facilitator: impl Facilitator, resolver: impl Resolver) -> Self {
        Self(Arc::new(GuardCore {
            context: idempotency.0,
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
        GuardLayer { guard: self.0.clone(), paywall, route: route.0 }
    }

    /// Verifies a payment, and binds its authorization to the purchase.
    pub async fn verify(&self, request: &str) -> Result<Value, GuardError> {
        GuardSession::current(&self.0)?.verify(request).await
    }

    /// Settles a payment, once its record says that it may have been.
    pub async fn settle(&self, request: &str) -> Result<Value, GuardError> {
        GuardSession::current(&self.0)?.settle(request).await
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}
