//! Sellers to pay, and authorizations to ask a resolver about.

use std::time::SystemTime;

use bytes::Bytes;
use e2e::{
    market::{Market, Solana},
    seller::Seller,
    solana::{Cluster, TOKEN},
    wire,
};
use http::Response;
use serde_json::Value;
use x402_idempotency::{Authorization, Resolution, Resolver};
use x402_idempotency_solana::SolanaResolver;

/// A `test-seller` that takes `mint`.
pub async fn start_seller(market: &Market<Solana>, mint: &str, more: &[&str]) -> Seller {
    market.seller(&[&["--solana", mint], more].concat()).await
}

pub async fn send(seller: &Seller, payment: &Value) -> Response<Bytes> {
    seller.buyer().send(wire::get("/paid", &[]), Some(payment)).await.unwrap()
}

#[track_caller]
pub fn assert_unresolved(response: &Response<Bytes>) {
    wire::assert_problem(response, 503, "payment_unresolved", "unknown");
}

/// A payment by a new wallet, pinned just now.
pub struct Pinned {
    pub wallet: String,
    pub payment: Value,
    pub authorization: Authorization,
}

impl Pinned {
    pub async fn new(cluster: &Cluster, form: &str) -> Self {
        Self::of(cluster, cluster.wallet().await, TOKEN, form).await
    }

    pub async fn of(cluster: &Cluster, wallet: String, mint: &str, form: &str) -> Self {
        let payment = cluster.build(&wallet, mint, form).await;
        let authorization = Authorization::new(payment.clone(), Value::Null).unwrap();
        Self { wallet, payment, authorization: authorization.with_pinned_at(SystemTime::now()) }
    }

    /// What a resolver that has seen nothing before makes of it, once it has stopped searching.
    pub async fn ask(&self, url: &str) -> Result<Resolution, String> {
        self.put_to(&SolanaResolver::from_url(url).unwrap()).await
    }

    pub async fn put_to(&self, resolver: &SolanaResolver) -> Result<Resolution, String> {
        loop {
            let answer = resolver.resolve(&self.authorization).await;
            if !resolver.is_searching(&self.authorization) {
                return answer.map_err(|error| error.to_string());
            }
        }
    }
}

#[track_caller]
pub fn assert_fails(answer: Result<Resolution, String>, says: &str) {
    assert!(answer.as_ref().is_err_and(|error| error.contains(says)), "expected {says:?}: {answer:?}");
}
