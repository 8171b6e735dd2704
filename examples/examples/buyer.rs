//! Buys one resource, and pays once however often it is run or killed.
//!
//! ```text
//! BUYER_KEY=0x… cargo run -p examples --example buyer -- URL NAME
//! ```
//!
//! The journal is `purchases.db`, in the current folder. With `RPC_URL` set, the chain is asked about
//! a payment whose answer was lost.

use std::env;

use alloy_signer_local::PrivateKeySigner;
use x402_chain_eip155::{V1Eip155ExactClient, V2Eip155ExactClient};
use x402_idempotency::BoxError;
use x402_idempotency_evm::EvmResolver;
use x402_idempotency_reqwest::{Buyer, Journal, Outcome};
use x402_idempotency_sql::SqlStore;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (Some(url), Some(name), Ok(key)) = (env::args().nth(1), env::args().nth(2), env::var("BUYER_KEY"))
    else {
        return Err("usage: BUYER_KEY=0x… buyer URL NAME".into());
    };
    let key: PrivateKeySigner = key.parse()?;

    // docs: start
    let journal = Journal::new(SqlStore::connect("sqlite://purchases.db").await?);
    let mut buyer = Buyer::builder(journal)
        .register(V2Eip155ExactClient::new(key.clone()))
        .register(V1Eip155ExactClient::new(key))
        .max_amount(100_000); // 0.10 USDC
    if let Ok(node) = env::var("RPC_URL") {
        buyer = buyer.resolver(EvmResolver::from_url(&node)?);
    }
    let buyer = buyer.build()?;

    for purchase in buyer.journal().open_purchases().await? {
        eprintln!("From an earlier run: {}", purchase?);
    }

    let request = reqwest::Client::new().get(url).build()?;
    match buyer.purchase(&name, request).await? {
        Outcome::Delivered { response, .. } => println!("{}", response.text().await?),
        undelivered => return Err(undelivered.to_string().into()),
    }
    // docs: end
    Ok(())
}
