//! How a shop in this process is set up.

use axum::routing::MethodRouter;
use x402_idempotency::{Guarded, Idempotency, IdempotencyBuilder, Plain, Route};

use crate::{
    handler,
    paywall::{Facilitator, Layering, Offers, Paywall},
};

/// Which paywall a shop has, and what goes round it.
#[derive(Clone, Copy, Debug)]
pub struct Mode {
    /// Which paywall.
    pub paywall: Paywall,
    /// Whether it has the guard, and not the plain layer.
    pub guarded: bool,
    /// Whether the paywall settles before the handler.
    pub settle_first: bool,
}

/// x402-axum, guarded, settling after the handler.
pub const USUAL: Mode = Mode { paywall: Paywall::X402Axum, guarded: true, settle_first: false };

/// Every combination. Each is printed as it is reached, so that a failure shows its mode.
pub fn modes(wanted: impl Fn(&Mode) -> bool) -> impl Iterator<Item = Mode> {
    let both = [false, true];
    [Paywall::X402Axum, Paywall::R402]
        .into_iter()
        .flat_map(move |paywall| {
            both.map(|guarded| both.map(|settle_first| Mode { paywall, guarded, settle_first }))
        })
        .flatten()
        .filter(wanted)
        .inspect(|mode| println!("{mode:?}"))
}

/// For [`modes`].
pub fn all(_: &Mode) -> bool {
    true
}

/// For [`modes`].
pub fn guarded(mode: &Mode) -> bool {
    mode.guarded
}

/// For [`modes`].
pub fn plain(mode: &Mode) -> bool {
    !mode.guarded
}

/// What differs from the defaults.
#[derive(Clone)]
pub struct Options {
    /// Changes the market's settings.
    pub settings: fn(IdempotencyBuilder) -> IdempotencyBuilder,
    /// Takes the place of those settings, and so of the market's store, ledger and events.
    pub idempotency: Option<Idempotency>,
    /// The route in a plain mode.
    pub plain: Route<Plain>,
    /// The route in a guarded mode. By default it requires an identifier, as the plain one does.
    pub guarded: Route<Guarded>,
    /// The paths that it sells, as the router and the ledger name them. By default, all.
    pub pattern: &'static str,
    /// By default, [`handler::steered`].
    pub handler: MethodRouter,
    /// Whether it has no resolver.
    pub by_hand: bool,
    /// The amount of the usual offer.
    pub price: u64,
    /// Takes the place of the usual offer.
    pub offers: Option<Offers>,
    /// Takes the place of the market's facilitator.
    pub facilitator: Option<Facilitator>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            settings: |builder| builder,
            idempotency: None,
            plain: Route::new(),
            guarded: Route::new().require_identifier(),
            pattern: "/{*path}",
            handler: handler::steered(|| ()),
            by_hand: false,
            price: 1000,
            offers: None,
            facilitator: None,
        }
    }
}

impl Options {
    /// The guard takes buyers that send no identifier.
    pub fn for_any_buyer() -> Self {
        Self { guarded: Route::new(), ..Self::default() }
    }

    /// The shop has a store and settings of its own.
    pub fn on(idempotency: Idempotency) -> Self {
        Self { idempotency: Some(idempotency), ..Self::default() }
    }

    pub(super) fn layering(&self, mode: Mode) -> Layering {
        if mode.guarded {
            Layering::Guarded(self.guarded.clone())
        } else {
            Layering::Plain(self.plain.clone())
        }
    }
}

/// [`Options`] with these calls made on the route, whichever the mode.
#[macro_export]
macro_rules! routed {
    ($($settings:tt)+) => {
        $crate::shop::Options {
            plain: x402_idempotency::Route::new().$($settings)+,
            guarded: x402_idempotency::Route::new().$($settings)+,
            ..Default::default()
        }
    };
}
