//! The plain layer: one line outside the paywall that you have.
//!
//! `FACILITATOR_URL=… PAY_TO=0x… RPC_URL=… cargo run -p examples --example plain`

use std::{env, time::Duration};

use axum::{Router, routing::get};
use x402_axum::X402Middleware;
use x402_chain_eip155::{KnownNetworkEip155, V2Eip155Exact, chain::ChecksummedAddress};
use x402_idempotency::{Idempotency, store::MemoryStore};
use x402_idempotency_evm::EvmResolver;
use x402_types::networks::USDC;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pay_to: ChecksummedAddress = env::var("PAY_TO")?.parse()?;
    let price = V2Eip155Exact::price_tag(pay_to, USDC::base_sepolia().amount(1000u64));
    let paywall = X402Middleware::try_new(&env::var("FACILITATOR_URL")?)?.with_price_tag(price);

    let idempotency = Idempotency::new(MemoryStore::default());
    let weather = get(|| async { "sunny" }).layer(paywall).layer(idempotency.layer());

    // From outside the paywall, a handler's 503 looks like a lost settle answer. The sweeper asks the chain.
    let resolver = EvmResolver::from_url(&env::var("RPC_URL")?)?;
    tokio::spawn(idempotency.operator().sweep_every(Duration::from_secs(60), resolver));

    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    Ok(axum::serve(listener, Router::new().route("/weather", weather)).await?)
}
