//! A guarded `x402-axum` seller on Redis, as it would run in production. Start as many as you like.
//!
//! `FACILITATOR_URL=… PAY_TO=0x… REDIS_URL=… RPC_URL=… cargo run -p examples --example guarded`

use std::{env, sync::Arc, time::Duration};

use axum::{Router, routing::get};
use x402_axum::{X402Middleware, facilitator_client::FacilitatorClient};
use x402_chain_eip155::{KnownNetworkEip155, V2Eip155Exact, chain::ChecksummedAddress};
use x402_idempotency::{Event, Idempotency, Purchase, Route};
use x402_idempotency_evm::EvmResolver;
use x402_idempotency_redis::RedisStore;
use x402_idempotency_x402rs::Guard;
use x402_types::networks::USDC;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let store = RedisStore::connect(&env::var("REDIS_URL")?).await?;
    let idempotency = Idempotency::builder(store).on_event(book).build();

    let resolver = Arc::new(EvmResolver::from_url(&env::var("RPC_URL")?)?);
    tokio::spawn(idempotency.operator().sweep_every(Duration::from_secs(60), resolver.clone()));

    let facilitator = FacilitatorClient::try_from(env::var("FACILITATOR_URL")?.as_str())?;
    let guard = Guard::new(idempotency.clone(), facilitator, resolver);
    let pay_to: ChecksummedAddress = env::var("PAY_TO")?.parse()?;
    let price = V2Eip155Exact::price_tag(pay_to, USDC::base_sepolia().amount(1000u64));
    let paywall = X402Middleware::from_facilitator(guard.facilitator()).with_price_tag(price);

    let app = Router::new()
        .route("/weather", get(weather).layer(guard.protect_with(paywall, Route::new().any_buyer())))
        .route_service("/outcome", idempotency.outcome_lookup());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    axum::serve(listener, app).with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await }).await?;
    idempotency.shutdown().await;
    Ok(())
}

async fn weather(purchase: Purchase) -> String {
    format!("sunny, for {}", purchase.payer().unwrap_or("you"))
}

fn book(event: Event) {
    if let Event::Settled { key, receipt, .. } = event {
        println!("purchase {key} was paid in {:?}", receipt.transaction());
    }
}
