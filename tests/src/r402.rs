//! The `r402-http` side of [`Wiring`].

use axum::routing::MethodRouter;
use r402_evm::{Eip155Exact, Eip155Upto};
use r402_http::server::{FacilitatorClient, X402Middleware};
use r402_mcp::PaymentWrapperConfig;
use r402_protocol::{network::ChainIdPattern, payment::PriceTag};
use serde_json::json;
use url::Url;
use x402_idempotency::{BoxError, Guarded, Route};
use x402_idempotency_r402::{Guard, PaidTool};

use crate::{
    chain::{CHAIN_ID, SELLER, TOKEN},
    paywall::{Facilitator, Layering, Wiring},
};

pub(crate) fn wrap(
    wiring: &Wiring,
    handler: MethodRouter,
    layering: Layering,
) -> Result<MethodRouter, BoxError> {
    let client = client(wiring)?;
    let base_url: Url = "http://127.0.0.1".parse()?;
    let evm = || ChainIdPattern::wildcard("eip155");

    if let Layering::Guarded(route) = layering {
        let guard = Guard::new(wiring.idempotency.clone(), client, wiring.resolver.clone());
        let x402 = guard.paywall(base_url).with_scheme(evm(), Eip155Exact).with_scheme(evm(), Eip155Upto);
        return Ok(handler.layer(x402.with_price_tag(price_tag(wiring)?)?.with_route(route)));
    }
    let x402 = X402Middleware::from_facilitator(client).with_base_url(base_url);
    let x402 = x402.with_scheme(evm(), Eip155Exact).with_scheme(evm(), Eip155Upto);
    let paid: MethodRouter = handler.layer(x402.with_price_tag(price_tag(wiring)?)?);
    Ok(match layering {
        Layering::Plain(route) => paid.layer(wiring.idempotency.layer_with(route)),
        _ => paid,
    })
}

pub(crate) async fn tool(wiring: &Wiring, route: Route<Guarded>) -> Result<PaidTool, BoxError> {
    let client = client(wiring)?;
    let guard = Guard::new(wiring.idempotency.clone(), client, wiring.resolver.clone());
    let x402 = guard
        .paywall("http://127.0.0.1".parse()?)
        .with_scheme(ChainIdPattern::wildcard("eip155"), Eip155Exact);
    let config = PaymentWrapperConfig::try_new(vec![price_tag(wiring)?.requirements], None)?;
    Ok(x402.tool(config, route).await?)
}

fn client(wiring: &Wiring) -> Result<FacilitatorClient, BoxError> {
    match &wiring.facilitator {
        Facilitator::Http(remote) => remote.r402(),
        Facilitator::Direct(_) => Err("r402 reaches its facilitator over HTTP".into()),
    }
}

fn price_tag(wiring: &Wiring) -> Result<PriceTag, BoxError> {
    let mut extra = json!({ "name": "USDC", "version": "2" });
    if wiring.settle_first {
        extra["paymentFlow"] = json!("upfront");
    }
    Ok(PriceTag::new(serde_json::from_value(json!({
        "scheme": if wiring.upto { "upto" } else { "exact" },
        "network": format!("eip155:{CHAIN_ID}"),
        "asset": TOKEN.to_string(),
        "amount": wiring.price.to_string(),
        "payTo": wiring.recipient.clone().unwrap_or_else(|| SELLER.to_string()),
        "maxTimeoutSeconds": 300,
        "extra": extra,
    }))?))
}
