use std::sync::Arc;

use axum::extract::Request;
use bytes::Bytes;
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::{
    idempotency::Idempotency,
    request_body::read_message,
    route::{Guarded, Route},
    serve::{serve_paid, serve_unpaid},
    service::GuardLayer,
};
use crate::{
    base::Permit,
    engine::{
        Endpoint, Facilitator, GuardCore, GuardError, GuardSession, Outcome, Paywall, Resolver, Served,
    },
    mcp::{ToolCall, screen},
    payment::InvalidPayment,
    purchase::{Charged, Problem},
};

/// Writes a purchase's record before its money can move, and recovers it when an answer is lost.
///
/// For `x402-axum` and `r402-http`, use the guard of `x402-idempotency-x402rs` or
/// `x402-idempotency-r402`. This one is for a paywall of your own, which must:
///
/// - call [`verify`](Self::verify) and [`settle`](Self::settle) in place of the facilitator's, on
///   the request's task, and before it answers;
/// - be added to routes through [`protect`](Self::protect), or, if it is no tower layer, be given to a
///   [`route`](Self::route). Anywhere else, both calls are refused.
///
/// A call of a scheme or a flow that [passes](crate::guard::is_passed_call) goes straight to the facilitator, from anywhere but a
/// protected purchase's request.
#[derive(Clone, derive_more::Debug)]
#[debug("Guard {{ .. }}")]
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
        GuardLayer { endpoint: self.route(route).0, paywall }
    }

    /// A route for a [`Paywall`] that is no tower layer.
    pub fn route(&self, route: Route<Guarded>) -> GuardedRoute {
        GuardedRoute(Endpoint::new(self.0.context.clone(), route.0, Some(self.0.clone())))
    }

    /// Stops the oldest attempt whose buyer has left and that has presented nothing, for a paywall that has no room for
    /// a new one. Returns whether there was one.
    pub fn make_room(&self) -> bool {
        self.0.context.limits.stop_oldest_abandoned()
    }

    /// Verifies a payment, and binds its authorization to the purchase.
    pub async fn verify(&self, request: &str) -> Result<Value, GuardError> {
        match GuardSession::lets_pass(request) {
            true => self.0.facilitator.verify(request).await.map_err(GuardError::Facilitator),
            false => GuardSession::current(&self.0)?.verify(request).await,
        }
    }

    /// Settles a payment, once its record says that it may have been.
    pub async fn settle(&self, request: &str) -> Result<Value, GuardError> {
        match GuardSession::lets_pass(request) {
            true => self.0.facilitator.settle(request).await.map_err(GuardError::Facilitator),
            false => GuardSession::current(&self.0)?.settle(request).await,
        }
    }
}

/// The way in for a [`Paywall`] that is no tower layer, such as the proxy's or a paid tool's. Both kinds of answer
/// are [`IntoResponse`](axum::response::IntoResponse).
#[derive(Clone, Debug)]
pub struct GuardedRoute(Arc<Endpoint>);

/// A message to an MCP endpoint. It counts against a limit for as long as it is held.
pub struct McpMessage {
    /// All of it.
    pub bytes: Bytes,
    /// What it is, if it is a call of a tool.
    pub call: Option<ToolCall>,
    _permit: Option<Permit>,
}

impl GuardedRoute {
    /// Answers a request that has a payment, in its headers or in its `call`, or an [MPP credential](crate::mpp). To drop this is to hang up.
    pub async fn serve(
        &self,
        request: Request,
        call: Option<&ToolCall>,
        paywall: Arc<dyn Paywall>,
    ) -> Result<Served, Problem> {
        if call.is_some_and(|call| call.is_ambiguous) {
            let problem = Problem::from(InvalidPayment("its call has a key twice, or nests too deep"));
            return Err(problem.charged(Charged::Unknown));
        }
        serve_paid(self.0.clone(), paywall, request, call.and_then(|call| call.payment.clone())).await
    }

    /// The answer to a request with no payment, which the caller has run. A challenge declares the identifier.
    pub async fn pass(&self, outcome: Outcome) -> Result<Served, Problem> {
        serve_unpaid(&self.0, outcome).await
    }

    /// Reads a message to an MCP endpoint, and leaves it in the request. One that could hide a payment is refused.
    pub async fn read_message(&self, request: &mut Request) -> Result<McpMessage, Problem> {
        let (bytes, _permit) = read_message(&self.0, request.body_mut()).await?;
        let (headers, message) = (request.headers().clone(), bytes.clone());
        let call =
            spawn_blocking(move || screen(&headers, &message)).await.map_err(|_| Problem::overloaded())?;
        Ok(McpMessage { bytes, call: call.map_err(Problem::malformed_request)?, _permit })
    }
}
