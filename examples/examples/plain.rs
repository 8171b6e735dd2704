//! The plain layer: one line outside the paywall that you have.
//!
//! `FACILITATOR_URL=… PAY_TO=0x… cargo run -p examples --example plain`

use std::env;

use axum::{Router, routing::get};
use x402_axum::X402Middleware;
use x402_chain_eip155::{KnownNetworkEip155, V2Eip155Exact, chain::ChecksummedAddress};
use x402_idempotency::{Idempotency, store::MemoryStore};
use x402_types::networks::USDC;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pay_to: ChecksummedAddress = env::var("PAY_TO")?.parse()?;
    let price = V2Eip155Exact::price_tag(pay_to, USDC::base_sepolia().amount(1000u64));
    let paywall = X402Middleware::try_new(&env::var("FACILITATOR_URL")?)?.with_price_tag(price);

    let idempotency = Idempotency::new(MemoryStore::default());
    let weather = get(|| async { "sunny" }).layer(paywall).layer(idempotency.layer());

    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    Ok(axum::serve(listener, Router::new().route("/weather", weather)).await?)
}
