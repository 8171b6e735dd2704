//! The ways to open a shop in this process. Each is short for a call of [`Market::shop_in`].

use axum::routing::MethodRouter;
use x402_idempotency::{Guarded, Idempotency, IdempotencyBuilder, Route, store::MemoryStore};

use super::{Mode, Options, Shop, USUAL};
use crate::{
    handler,
    market::Market,
    paywall::{Layering, Offers},
};

impl Market {
    /// An `x402-axum` shop on the market's settings.
    pub fn shop(&self, layering: Layering) -> Shop {
        self.shop_from(layering, Options::default())
    }

    /// The same, on other settings.
    pub fn shop_with(&self, settings: IdempotencyBuilder, layering: Layering) -> Shop {
        self.shop_from(layering, Options::on(settings.build()))
    }

    /// An `x402-axum` shop whose mode and route are those of `layering`.
    pub fn shop_from(&self, layering: Layering, options: Options) -> Shop {
        match layering {
            Layering::Bare => panic!("a shop has no layer at `/bare`, and one everywhere else"),
            Layering::Plain(plain) => {
                self.shop_in(Mode { guarded: false, ..USUAL }, Options { plain, ..options })
            }
            Layering::Guarded(guarded) => self.shop_in(USUAL, Options { guarded, ..options }),
        }
    }

    /// A shop that takes buyers with no identifier.
    pub fn stock_shop(&self) -> Shop {
        self.shop_in(USUAL, Options::for_any_buyer())
    }

    /// The same, with another price and route.
    pub fn stock_shop_with(&self, price: u64, route: Route<Guarded>) -> Shop {
        self.shop_in(USUAL, Options { price, guarded: route.any_buyer(), ..Options::default() })
    }
}

/// Alone in a market whose facilitator is reached over HTTP.
impl Shop {
    /// With the default options.
    pub async fn open(mode: Mode) -> Self {
        Self::open_with(mode, Options::default()).await
    }

    /// With these.
    pub async fn open_with(mode: Mode, options: Options) -> Self {
        Market::served().await.shop_in(mode, options)
    }
}

/// Alone in a market that does no I/O. The store is not spied on, so it keeps only what the layer leaves there.
impl Shop {
    /// With the steered handler.
    pub fn new(layering: Layering) -> Self {
        Self::selling(handler::steered(|| ()), layering)
    }

    /// With another handler.
    pub fn selling(handler: MethodRouter, layering: Layering) -> Self {
        Self::with(Idempotency::builder(MemoryStore::default()), handler, layering)
    }

    /// Also with other settings.
    pub fn with(settings: IdempotencyBuilder, handler: MethodRouter, layering: Layering) -> Self {
        Market::default().shop_from(layering, Options { handler, ..Options::on(settings.build()) })
    }

    /// Also with another offer.
    pub fn priced(
        offers: impl Into<Offers>,
        idempotency: Idempotency,
        handler: MethodRouter,
        layering: Layering,
    ) -> Self {
        let options = Options { handler, offers: Some(offers.into()), ..Options::on(idempotency) };
        Market::default().shop_from(layering, options)
    }

    /// Guarded, with a paywall that settles before the handler.
    pub fn settling_first(settings: IdempotencyBuilder, guarded: Route<Guarded>) -> Self {
        let mode = Mode { settle_first: true, ..USUAL };
        Market::default().shop_in(mode, Options { guarded, ..Options::on(settings.build()) })
    }
}
