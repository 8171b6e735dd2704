use r402_http::server::{GateHooks, X402Layer};
use tower::Layer;
use url::Url;
use x402_idempotency::{
    Guarded, Route,
    guard::{Guard, GuardLayer},
};

/// The one layer to add to a paid route: an `r402-http` paywall inside its guard. `P` is its source of prices.
#[derive(Clone, Debug)]
pub struct ProtectedPaywall<P> {
    guard: Guard,
    paywall: X402Layer<P>,
    route: Route<Guarded>,
}

impl<P> ProtectedPaywall<P> {
    pub(crate) fn new(guard: Guard, paywall: X402Layer<P>) -> Self {
        Self { guard, paywall, route: Route::new() }
    }

    /// Replaces the default settings of the route.
    #[must_use]
    pub fn with_route(self, route: Route<Guarded>) -> Self {
        Self { route, ..self }
    }

    /// Describes the resource in challenges.
    #[must_use]
    pub fn with_description(self, description: impl Into<String>) -> Self {
        Self { paywall: self.paywall.with_description(description.into()), ..self }
    }

    /// Names the resource's media type in challenges. The default is `application/json`.
    #[must_use]
    pub fn with_mime_type(self, mime_type: impl Into<String>) -> Self {
        Self { paywall: self.paywall.with_mime_type(mime_type.into()), ..self }
    }

    /// Names the resource's URL in challenges. The default is the base URL with the request's path and query.
    #[must_use]
    pub fn with_resource(self, resource: Url) -> Self {
        Self { paywall: self.paywall.with_resource(resource), ..self }
    }

    /// Sets the paywall's HTTP hooks. A replay skips them, so they are no place for authentication.
    #[must_use]
    pub fn with_hooks(self, hooks: impl GateHooks + 'static) -> Self {
        Self { paywall: self.paywall.with_hooks(hooks), ..self }
    }
}

impl<P: Clone, S> Layer<S> for ProtectedPaywall<P>
where
    GuardLayer<X402Layer<P>>: Layer<S>,
{
    type Service = <GuardLayer<X402Layer<P>> as Layer<S>>::Service;

    fn layer(&self, handler: S) -> Self::Service {
        self.guard.protect_with(self.paywall.clone(), self.route.clone()).layer(handler)
    }
}
