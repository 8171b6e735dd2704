use std::sync::Arc;

use http::{HeaderMap, Uri};
use r402_facilitator::{DynFacilitator, Facilitator};
use r402_http::server::{BuildError, DynamicPriceTags, StaticPriceTags, X402Middleware};
use r402_protocol::{extension::Extension, network::ChainIdPattern, payment::PriceTag};
use r402_server::{ResourceServer, ResourceServerHooks, SchemeNetworkServer};
use url::Url;
use x402_idempotency::{Idempotency, Resolver};

use crate::{
    facilitator::{Guarded, Upstream},
    layer::ProtectedPaywall,
};

/// Writes a purchase's record before its money can move, and recovers it when an answer is lost.
#[derive(Clone, derive_more::Debug)]
#[debug("Guard {{ .. }}")]
pub struct Guard {
    guard: x402_idempotency::guard::Guard,
    upstream: Arc<dyn DynFacilitator>,
}

impl Guard {
    /// Guards `facilitator`. Pass [`ByHand`](x402_idempotency::ByHand) to go without a resolver.
    ///
    /// The facilitator must not retry `settle`: only a refusal of the first presentation proves that nothing
    /// was charged.
    pub fn new(
        idempotency: Idempotency,
        facilitator: impl Facilitator + 'static,
        resolver: impl Resolver,
    ) -> Self {
        let upstream: Arc<dyn DynFacilitator> = Arc::new(facilitator);
        Self {
            guard: x402_idempotency::guard::Guard::new(idempotency, Upstream(upstream.clone()), resolver),
            upstream,
        }
    }

    /// Starts a paywall. `base_url` is the public origin that its challenges name.
    pub fn paywall(&self, base_url: Url) -> Paywall {
        let facilitator = Guarded { guard: self.guard.clone(), upstream: self.upstream.clone() };
        Paywall { guard: self.guard.clone(), server: ResourceServer::new(Arc::new(facilitator)), base_url }
    }
}

/// What a seller's paid routes share. It stands in for [`X402Middleware`], and a price makes it a layer.
#[derive(Clone, Debug)]
pub struct Paywall {
    pub(crate) guard: x402_idempotency::guard::Guard,
    pub(crate) server: ResourceServer,
    base_url: Url,
}

impl Paywall {
    /// Accepts `scheme` on the networks that match.
    #[must_use]
    pub fn with_scheme(
        mut self,
        network: ChainIdPattern,
        scheme: impl SchemeNetworkServer + 'static,
    ) -> Self {
        self.server.register_scheme(network, scheme);
        self
    }

    /// Declares a protocol extension in challenges. The payment identifier is declared without this.
    #[must_use]
    pub fn with_extension(mut self, extension: impl Extension + 'static) -> Self {
        self.server = self.server.with_extension(extension);
        self
    }

    /// Adds hooks around verify and settle. They do not fire for a replay or a recovery.
    #[must_use]
    pub fn with_hook(mut self, hook: impl ResourceServerHooks + 'static) -> Self {
        self.server.add_hook(hook);
        self
    }

    /// The layer for a route with one price.
    ///
    /// # Errors
    ///
    /// If no scheme was added for the price, or the scheme lacks its payment flow.
    pub fn with_price_tag(&self, price: PriceTag) -> Result<ProtectedPaywall<StaticPriceTags>, BuildError> {
        self.with_price_tags(vec![price])
    }

    /// The layer for a route with several ways to pay.
    ///
    /// # Errors
    ///
    /// As for [`with_price_tag`](Self::with_price_tag), and if `prices` is empty.
    pub fn with_price_tags(
        &self,
        prices: Vec<PriceTag>,
    ) -> Result<ProtectedPaywall<StaticPriceTags>, BuildError> {
        Ok(ProtectedPaywall::new(self.guard.clone(), self.middleware().with_price_tags(prices)?))
    }

    /// The layer for a route that is priced from each request's headers and URI, and the base URL.
    ///
    /// # Errors
    ///
    /// Those of [`X402Middleware::with_dynamic_price`].
    pub fn with_dynamic_price<F, Fut>(
        &self,
        prices: F,
    ) -> Result<ProtectedPaywall<DynamicPriceTags>, BuildError>
    where
        F: Fn(&HeaderMap, &Uri, &Url) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Vec<PriceTag>> + Send + 'static,
    {
        Ok(ProtectedPaywall::new(self.guard.clone(), self.middleware().with_dynamic_price(prices)?))
    }

    /// Its layers start in sequential mode, and are never handed out, so nothing can change that.
    fn middleware(&self) -> X402Middleware {
        X402Middleware::from_resource_server(self.server.clone()).with_base_url(self.base_url.clone())
    }
}
