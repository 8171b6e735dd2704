//! A guarded `x402-axum` seller for a fleet, with its purchases on Redis and its books in SQL. Start as many as you like.
//!
//! `FACILITATOR_URL=… PAY_TO=0x… REDIS_URL=… LEDGER_URL=… RPC_URL=… cargo run -p examples --example guarded`

use std::env::var;

use axum::{Router, routing::get};
use x402_axum::{X402Middleware, facilitator_client::FacilitatorClient};
use x402_chain_eip155::{KnownNetworkEip155, V2Eip155Exact, chain::ChecksummedAddress};
use x402_idempotency_seller::{BoxError, Purchase, Seller};
use x402_types::networks::USDC;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt::init();
    let seller = Seller::builder().store_url(var("REDIS_URL")?).ledger_url(var("LEDGER_URL")?);
    let seller = seller.rpc_url(var("RPC_URL")?).open().await?;
    let guard = seller.guard(FacilitatorClient::try_from(var("FACILITATOR_URL")?)?);

    let pay_to: ChecksummedAddress = var("PAY_TO")?.parse()?;
    let price = V2Eip155Exact::price_tag(pay_to, USDC::base_sepolia().amount(1000u64));
    let paywall = X402Middleware::from_facilitator(guard.facilitator()).with_price_tag(price);
    let app = Router::new().route("/weather", get(weather).layer(guard.protect(paywall)));

    Ok(seller.serve(tokio::net::TcpListener::bind("127.0.0.1:3000").await?, app).await?)
}

async fn weather(purchase: Purchase) -> String {
    format!("sunny, for {}", purchase.payer().unwrap_or("you"))
}
