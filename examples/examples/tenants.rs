//! Settings for each route, and a scope for each tenant.
//!
//! `FACILITATOR_URL=… PAY_TO=0x… API_KEYS=north:key1,south:key2 cargo run -p examples --example tenants`

use std::{collections::HashMap, env, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, header, request::Parts},
    middleware::map_request_with_state,
    routing::{get, post},
};
use x402_axum::X402Middleware;
use x402_chain_eip155::{KnownNetworkEip155, V2Eip155Exact, chain::ChecksummedAddress};
use x402_idempotency::{Idempotency, Route};
use x402_idempotency_sql::SqlStore;
use x402_types::networks::USDC;

#[derive(Clone)]
struct Tenant(String);

fn tenant(request: &Parts) -> Option<String> {
    request.extensions.get::<Tenant>().map(|tenant| tenant.0.clone())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pay_to: ChecksummedAddress = env::var("PAY_TO")?.parse()?;
    let price = V2Eip155Exact::price_tag(pay_to, USDC::base_sepolia().amount(1000u64));
    let paywall = X402Middleware::try_new(&env::var("FACILITATOR_URL")?)?.with_price_tag(price);
    let idempotency =
        Idempotency::builder(SqlStore::connect("sqlite://purchases.db").await?).namespace("reports").build();

    // A report in another language is another purchase, and reports are large.
    let reports =
        Route::new().scope(tenant).fingerprint_header(header::ACCEPT_LANGUAGE).max_response_bytes(8 << 20);
    // Quotes go stale quickly, and older clients send no identifier.
    let quotes = Route::new().scope(tenant).optional().response_ttl(Duration::from_secs(300));

    let keys = env::var("API_KEYS")?;
    let tenants = keys.split(',').filter_map(|pair| pair.split_once(':'));
    let tenants = tenants.map(|(name, key)| (format!("Bearer {key}"), Tenant(name.to_owned())));
    let app = Router::new()
        .route(
            "/report",
            post(|| async { "a report" }).layer(paywall.clone()).layer(idempotency.layer_with(reports)),
        )
        .route("/quote", get(|| async { "a quote" }).layer(paywall).layer(idempotency.layer_with(quotes)))
        .route_service("/outcome", idempotency.outcome_lookup().scope(tenant))
        // Outside the layer, because a replay skips all that is inside it.
        .layer(map_request_with_state(Arc::new(tenants.collect()), authenticate));

    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    Ok(axum::serve(listener, app).await?)
}

async fn authenticate(
    State(tenants): State<Arc<HashMap<String, Tenant>>>,
    mut request: Request,
) -> Result<Request, StatusCode> {
    let credentials = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let tenant =
        credentials.and_then(|credentials| tenants.get(credentials)).ok_or(StatusCode::UNAUTHORIZED)?;
    request.extensions_mut().insert(tenant.clone());
    Ok(request)
}
