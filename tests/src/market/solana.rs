use bytes::Bytes;
use http::Response;
use serde_json::Value;
use x402_idempotency_testkit::TestBuyer;

use super::{Market, Network};
use crate::{
    solana::{Cluster, Transfer},
    wire,
};

/// The official facilitator and client on LiteSVM. Payments are counted in the token accounts.
pub struct Solana {
    /// The chain and its facilitator.
    pub cluster: Cluster,
}

impl Network for Solana {
    fn facilitator_url(&self) -> &str {
        self.cluster.facilitator()
    }

    fn node_url(&self) -> Option<String> {
        Some(self.cluster.rpc())
    }
}

/// One wallet's purchase of one path.
pub struct SolanaPurchase {
    /// The wallet's address.
    pub wallet: String,
    /// What it buys.
    pub path: String,
    /// The payment identifier.
    pub identifier: String,
}

impl Market<Solana> {
    /// Starts a cluster.
    pub async fn solana() -> Self {
        Self::on(Solana { cluster: Cluster::start().await })
    }

    /// A new purchase by a new wallet.
    pub async fn purchase(&self, path: &str) -> SolanaPurchase {
        SolanaPurchase {
            wallet: self.cluster.wallet().await,
            path: path.into(),
            identifier: wire::identifier(),
        }
    }

    /// The official client's payment for the seller at `origin`.
    pub async fn sign(&self, origin: &str, purchase: &SolanaPurchase) -> Value {
        let url = format!("{origin}{}", purchase.path);
        self.cluster.sign(&purchase.wallet, &url, Some(&purchase.identifier)).await
    }

    /// Makes or retries a purchase as a client does, by signing anew.
    pub async fn buy(&self, origin: &str, purchase: &SolanaPurchase) -> Response<Bytes> {
        let (buyer, payment) = (TestBuyer::over_http(origin).unwrap(), self.sign(origin, purchase).await);
        buyer.send(wire::get(&purchase.path, &[]), Some(&payment)).await.unwrap()
    }

    /// Asserts that the wallet made one transfer, and that `response` is a 200 with a receipt that names it.
    pub async fn assert_paid_for(&self, wallet: &str, response: &Response<Bytes>) {
        assert_eq!(response.status(), 200, "{response:?}");
        let transfer = Transfer { transaction: wire::transaction(response), amount: 1000 };
        assert_eq!(self.cluster.transfers(wallet).await, [transfer]);
    }

    /// The same, and that the body is that of the steered handler.
    pub async fn assert_paid_once(&self, wallet: &str, response: &Response<Bytes>) {
        self.assert_paid_for(wallet, response).await;
        assert_eq!(response.body().len(), 32, "{response:?}");
    }
}
