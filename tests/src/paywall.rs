//! Puts a real paywall, with or without the layer, in front of a handler.

use std::sync::Arc;

use axum::routing::MethodRouter;
use x402_axum::{
    X402LayerBuilder, X402Middleware, facilitator_client::FacilitatorClient, paygate::StaticPriceTags,
};
use x402_idempotency::{BoxError, Guarded, Idempotency, Plain, Resolver, Route};
use x402_idempotency_testkit::price_tag;
use x402_types::proto::v2;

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

/// How a seller is set up. Its terms are those of [`price_tag`].
#[derive(Clone)]
pub struct Wiring {
    /// Which paywall.
    pub paywall: Paywall,
    /// The facilitator's URL.
    pub facilitator: String,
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
}

impl Wiring {
    /// Makes `handler` a paid route.
    pub fn wrap(&self, handler: MethodRouter, layering: Layering) -> Result<MethodRouter, BoxError> {
        self.wrap_offering(handler, layering, None)
    }

    /// The same, with an `other` way to pay after the usual one.
    pub fn wrap_offering(
        &self,
        handler: MethodRouter,
        layering: Layering,
        other: Option<v2::PriceTag>,
    ) -> Result<MethodRouter, BoxError> {
        match self.paywall {
            Paywall::R402 if other.is_some() => Err("only x402-axum is set up for a second offer".into()),
            Paywall::X402Axum if self.upto => {
                Err("x402-axum has no way to charge less than the price".into())
            }
            Paywall::X402Axum => self.x402_axum(handler, layering, other),
            Paywall::R402 => crate::r402::wrap(self, handler, layering),
        }
    }

    fn x402_axum(
        &self,
        handler: MethodRouter,
        layering: Layering,
        other: Option<v2::PriceTag>,
    ) -> Result<MethodRouter, BoxError> {
        let client = Arc::new(FacilitatorClient::try_from(self.facilitator.as_str())?);
        Ok(match layering {
            Layering::Bare => handler.layer(self.priced(client, other)),
            Layering::Plain(route) => {
                let paid: MethodRouter = handler.layer(self.priced(client, other));
                paid.layer(self.idempotency.layer_with(route))
            }
            Layering::Guarded(route) => {
                let guard = x402_idempotency_x402rs::Guard::new(
                    self.idempotency.clone(),
                    client,
                    self.resolver.clone(),
                );
                handler.layer(guard.protect_with(self.priced(guard.facilitator(), other), route))
            }
        })
    }

    fn priced<F: Clone>(
        &self,
        facilitator: F,
        other: Option<v2::PriceTag>,
    ) -> X402LayerBuilder<StaticPriceTags<v2::PriceTag>, F> {
        let x402 = X402Middleware::from_facilitator(facilitator);
        let x402 = if self.settle_first { x402.settle_before_execution() } else { x402 };
        let mut usual = price_tag(self.price);
        usual.requirements.pay_to = self.recipient.clone().unwrap_or(usual.requirements.pay_to);
        other.into_iter().fold(x402.with_price_tag(usual), |it, tag| it.with_price_tag(tag))
    }
}
