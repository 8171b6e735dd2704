#![doc = include_str!("../README.md")]
//!
//! A paywall that is built on any other facilitator does not compile:
//!
//! ```compile_fail,E0308
//! # use std::sync::Arc;
//! # use x402_axum::{X402Middleware, facilitator_client::FacilitatorClient};
//! # fn seller(guard: x402_idempotency_x402rs::Guard<Arc<FacilitatorClient>>, price: x402_types::proto::v2::PriceTag) {
//! guard.protect(X402Middleware::new("http://127.0.0.1:8080").with_price_tag(price));
//! # }
//! ```

mod facilitator;

use std::sync::Arc;

use x402_axum::X402LayerBuilder;
use x402_idempotency::{Guarded, Idempotency, Resolver, Route, guard::GuardLayer};
use x402_types::facilitator::Facilitator;

pub use self::facilitator::GuardedFacilitator;
use self::facilitator::Upstream;

/// Guards `x402-axum` paywalls that share a facilitator.
#[derive(derive_more::Debug)]
#[debug("Guard {{ .. }}")]
pub struct Guard<F>(GuardedFacilitator<F>);

/// A paywall that is built on a guard's facilitator.
type Paywall<Prices, F> = X402LayerBuilder<Prices, GuardedFacilitator<F>>;

impl<F> Guard<F>
where
    F: Facilitator<Error: 'static> + Send + Sync + 'static,
{
    /// Guards `facilitator`. Pass [`ByHand`](x402_idempotency::ByHand) to go without a resolver.
    ///
    /// `facilitator` must not retry `settle`. The guard takes the refusal of a first presentation as proof
    /// that nothing was charged, so a hidden retry can charge a buyer twice.
    pub fn new(idempotency: Idempotency, facilitator: F, resolver: impl Resolver) -> Self {
        let upstream = Arc::new(facilitator);
        let guard = x402_idempotency::guard::Guard::new(idempotency, Upstream(upstream.clone()), resolver);
        Self(GuardedFacilitator { guard, upstream })
    }

    /// The facilitator to give to `X402Middleware::from_facilitator`. It refuses to verify or settle
    /// outside this guard's [`protect`](Self::protect).
    pub fn facilitator(&self) -> GuardedFacilitator<F> {
        self.0.clone()
    }

    /// The one layer to add to a route, in place of `paywall`, with the default [`Route`].
    pub fn protect<Prices>(&self, paywall: Paywall<Prices, F>) -> GuardLayer<Paywall<Prices, F>> {
        self.0.guard.protect(paywall)
    }

    /// The same, with a route's own settings.
    pub fn protect_with<Prices>(
        &self,
        paywall: Paywall<Prices, F>,
        route: Route<Guarded>,
    ) -> GuardLayer<Paywall<Prices, F>> {
        self.0.guard.protect_with(paywall, route)
    }
}

impl<F> Clone for Guard<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
