//! Puts a real paywall, with or without the layer, in front of a handler.

use std::sync::{Arc, OnceLock};

use axum::routing::MethodRouter;
use x402_axum::{
    X402LayerBuilder, X402Middleware,
    facilitator_client::FacilitatorClient,
    paygate::{PaygateProtocol, StaticPriceTags},
};
use x402_idempotency::{BoxError, Guarded, Idempotency, Plain, Resolver, Route};
use x402_idempotency_testkit::price_tag;
use x402_idempotency_x402rs::Guard;
use x402_types::proto::{v1, v2};

use crate::meddler::Meddler;

/// The paywalls that have a guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Paywall {
    /// `x402-axum`
    #[value(name = "x402-axum")]
    X402Axum,
    /// `r402-http`
    R402,
}

/// What goes round the paywall.
#[derive(Clone, Debug)]
pub enum Layering {
    /// Nothing.
    Bare,
    /// The plain layer.
    Plain(Route<Plain>),
    /// The guard.
    Guarded(Route<Guarded>),
}

/// How a paywall reaches its facilitator.
#[derive(Clone)]
pub enum Facilitator {
    /// Over HTTP.
    Http(Arc<Remote>),
    /// By plain calls, which work on a paused clock. Only x402-axum is set up for it.
    Direct(Meddler),
}

impl From<&str> for Facilitator {
    fn from(url: &str) -> Self {
        Self::Http(Arc::new(Remote {
            url: url.to_owned(),
            x402_axum: OnceLock::new(),
            r402: OnceLock::new(),
        }))
    }
}

/// A facilitator's clients. A seller's routes share them, because each new one loads the system's certificates.
pub struct Remote {
    url: String,
    x402_axum: OnceLock<Arc<FacilitatorClient>>,
    r402: OnceLock<r402_http::server::FacilitatorClient>,
}

impl Remote {
    fn x402_axum(&self) -> Result<Arc<FacilitatorClient>, BoxError> {
        shared(&self.x402_axum, || Ok(Arc::new(self.url.as_str().try_into()?)))
    }

    pub(crate) fn r402(&self) -> Result<r402_http::server::FacilitatorClient, BoxError> {
        shared(&self.r402, || Ok(self.url.as_str().try_into()?))
    }
}

fn shared<T: Clone>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T, BoxError>) -> Result<T, BoxError> {
    let client = cell.get().cloned().map_or_else(make, Ok)?;
    Ok(cell.get_or_init(|| client).clone())
}

/// The ways to pay that a challenge lists.
#[derive(Clone)]
pub enum Offers {
    /// One, under x402 v1.
    V1(Box<v1::PriceTag>),
    /// One or more, under x402 v2.
    V2(Vec<v2::PriceTag>),
}

impl From<v1::PriceTag> for Offers {
    fn from(tag: v1::PriceTag) -> Self {
        Self::V1(Box::new(tag))
    }
}

impl From<v2::PriceTag> for Offers {
    fn from(tag: v2::PriceTag) -> Self {
        Self::V2(vec![tag])
    }
}

/// How a seller is set up. Its terms are those of [`price_tag`].
#[derive(Clone)]
pub struct Wiring {
    /// Which paywall.
    pub paywall: Paywall,
    /// Who verifies and settles.
    pub facilitator: Facilitator,
    /// The store and its settings.
    pub idempotency: Idempotency,
    /// For a guard.
    pub resolver: Arc<dyn Resolver>,
    /// Whether the paywall settles before the handler.
    pub settle_first: bool,
    /// The price, or the ceiling under `upto`.
    pub price: u64,
    /// Who is paid, if not the usual seller.
    pub recipient: Option<String>,
    /// Whether the scheme is `upto`, which only r402 can charge by.
    pub upto: bool,
    /// Takes the place of the usual offer. Only x402-axum is set up for it.
    pub offers: Option<Offers>,
}

impl Wiring {
    /// The usual offer, of 1000 units, settled after the handler.
    pub fn new(
        paywall: Paywall,
        facilitator: impl Into<Facilitator>,
        idempotency: Idempotency,
        resolver: Arc<dyn Resolver>,
    ) -> Self {
        Self {
            paywall,
            facilitator: facilitator.into(),
            idempotency,
            resolver,
            settle_first: false,
            price: 1000,
            recipient: None,
            upto: false,
            offers: None,
        }
    }

    /// Makes `handler` a paid route.
    pub fn wrap(&self, handler: MethodRouter, layering: Layering) -> Result<MethodRouter, BoxError> {
        match (self.paywall, &self.facilitator) {
            (Paywall::R402, _) if self.offers.is_some() => {
                Err("only x402-axum is set up for other offers".into())
            }
            (Paywall::R402, _) => crate::r402::wrap(self, handler, layering),
            (Paywall::X402Axum, _) if self.upto => {
                Err("x402-axum has no way to charge less than the price".into())
            }
            (Paywall::X402Axum, Facilitator::Http(remote)) => {
                Ok(self.x402_axum(remote.x402_axum()?, handler, layering))
            }
            (Paywall::X402Axum, Facilitator::Direct(mock)) => {
                Ok(self.x402_axum(mock.clone(), handler, layering))
            }
        }
    }

    fn x402_axum<F>(&self, facilitator: F, handler: MethodRouter, layering: Layering) -> MethodRouter
    where
        F: x402_types::facilitator::Facilitator<Error: Send> + Clone + Send + Sync + 'static,
    {
        let mut usual = price_tag(self.price);
        usual.requirements.pay_to = self.recipient.clone().unwrap_or(usual.requirements.pay_to);
        match self.offers.clone().unwrap_or_else(|| usual.into()) {
            Offers::V1(tag) => self.layered(facilitator, vec![*tag], handler, layering),
            Offers::V2(tags) => self.layered(facilitator, tags, handler, layering),
        }
    }

    fn layered<F, T>(
        &self,
        facilitator: F,
        tags: Vec<T>,
        handler: MethodRouter,
        layering: Layering,
    ) -> MethodRouter
    where
        F: x402_types::facilitator::Facilitator<Error: Send> + Clone + Send + Sync + 'static,
        T: PaygateProtocol,
    {
        match layering {
            Layering::Bare => handler.layer(self.priced(facilitator, tags)),
            Layering::Plain(route) => {
                let paid: MethodRouter = handler.layer(self.priced(facilitator, tags));
                paid.layer(self.idempotency.layer_with(route))
            }
            Layering::Guarded(route) => {
                let guard = Guard::new(self.idempotency.clone(), facilitator, self.resolver.clone());
                handler.layer(guard.protect_with(self.priced(guard.facilitator(), tags), route))
            }
        }
    }

    fn priced<F: Clone, T: Clone>(
        &self,
        facilitator: F,
        mut tags: Vec<T>,
    ) -> X402LayerBuilder<StaticPriceTags<T>, F> {
        let x402 = X402Middleware::from_facilitator(facilitator);
        let x402 = if self.settle_first { x402.settle_before_execution() } else { x402 };
        let first = x402.with_price_tag(tags.remove(0));
        tags.into_iter().fold(first, |paywall, tag| paywall.with_price_tag(tag))
    }
}
