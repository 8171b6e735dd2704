//! `x402-idempotency-r402`.

use std::fmt::Debug;

use axum::{Router, routing::get};
use http::{HeaderMap, Uri};
use r402_facilitator::Facilitator;
use r402_http::server::{BuildError, DynamicPriceTags, GateHooks, StaticPriceTags};
use r402_protocol::{extension::Extension, network::ChainIdPattern, payment::PriceTag};
use r402_server::{ResourceServerHooks, SchemeNetworkServer};
use url::Url;
use x402_idempotency::{Guarded, Idempotency, Route};
use x402_idempotency_r402::{Guard, Paywall, ProtectedPaywall};

use crate::{any, engine::OwnResolver};

has!(Guard, Paywall, ProtectedPaywall<StaticPriceTags>, ProtectedPaywall<DynamicPriceTags>: Clone + Debug);

fn set_up(
    facilitator: impl Facilitator + 'static,
    scheme: impl SchemeNetworkServer + 'static,
    extension: impl Extension + 'static,
    hook: impl ResourceServerHooks + 'static,
    gate: impl GateHooks + 'static,
) -> Result<Router, BuildError> {
    let guard: Guard = Guard::new(any::<Idempotency>(), facilitator, OwnResolver);
    let paywall = guard.paywall(any::<Url>()).with_scheme(any::<ChainIdPattern>(), scheme);
    let paywall: Paywall = paywall.with_extension(extension).with_hook(hook);
    let _: fn(&Paywall, PriceTag) -> Result<ProtectedPaywall<StaticPriceTags>, BuildError> =
        Paywall::with_price_tag;
    let fixed: ProtectedPaywall<StaticPriceTags> = paywall
        .with_price_tags(Vec::<PriceTag>::new())?
        .with_route(Route::<Guarded>::new())
        .with_description("")
        .with_description(String::new())
        .with_mime_type("")
        .with_mime_type(String::new())
        .with_resource(any::<Url>())
        .with_hooks(gate);
    let dynamic: Result<ProtectedPaywall<DynamicPriceTags>, BuildError> =
        paywall.with_dynamic_price(|_: &HeaderMap, _: &Uri, _: &Url| async { Vec::<PriceTag>::new() });
    Ok(Router::new().route("/a", get(async || "").layer(fixed)).route("/b", get(async || "").layer(dynamic?)))
}
