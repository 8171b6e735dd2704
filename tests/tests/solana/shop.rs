//! A cluster, replicas of `test-seller` on one store, and authorizations to ask a resolver about.

use std::time::SystemTime;

use bytes::Bytes;
use e2e::{
    seller::Seller,
    solana::{Cluster, TOKEN, Transfer},
    wire,
};
use http::Response;
use serde_json::Value;
use tempfile::TempDir;
use x402_idempotency::{Authorization, Resolution, Resolver};
use x402_idempotency_solana::SolanaResolver;

pub struct Shop {
    pub cluster: Cluster,
    folder: TempDir,
}

pub struct Purchase {
    pub wallet: String,
    pub identifier: String,
}

impl Shop {
    pub async fn open() -> Self {
        Self { cluster: Cluster::start().await, folder: tempfile::tempdir().unwrap() }
    }

    pub async fn seller(&self, mint: &str, more: &[&str]) -> Seller {
        let store = format!("sqlite://{}/store.db", self.folder.path().display());
        let shared = ["--store", &store, "--rpc", &self.cluster.rpc(), "--solana", mint];
        Seller::start(self.cluster.facilitator(), &[&shared, more].concat()).await
    }

    pub async fn purchase(&self) -> Purchase {
        Purchase { wallet: self.cluster.wallet().await, identifier: wire::identifier() }
    }

    pub async fn sign(&self, seller: &Seller, purchase: &Purchase) -> Value {
        let url = format!("{}/paid", seller.url);
        self.cluster.sign(&purchase.wallet, &url, Some(&purchase.identifier)).await
    }

    /// What a client does to retry: it signs anew.
    pub async fn buy(&self, seller: &Seller, purchase: &Purchase) -> Response<Bytes> {
        send(seller, &self.sign(seller, purchase).await).await
    }

    /// Asserts that the wallet made one transfer, and that `response` delivers with a receipt that names it.
    pub async fn assert_paid_once(&self, wallet: &str, response: &Response<Bytes>) {
        assert_eq!((response.status().as_u16(), response.body().len()), (200, 32), "{response:?}");
        let transfer = Transfer { transaction: wire::transaction(response), amount: 1000 };
        assert_eq!(self.cluster.transfers(wallet).await, [transfer]);
    }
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
