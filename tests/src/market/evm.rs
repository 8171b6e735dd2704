use bytes::Bytes;
use http::Response;

use super::{Market, Network};
use crate::{
    chain::{Chain, OfficialFacilitator, Wallet},
    wire::transaction,
};

/// The official facilitator code on a local chain. Payments are counted on the chain.
pub struct Evm {
    /// The chain.
    pub chain: Chain,
    /// The facilitator.
    pub facilitator: OfficialFacilitator,
}

impl Network for Evm {
    fn facilitator_url(&self) -> &str {
        self.facilitator.url()
    }

    fn node_url(&self) -> Option<String> {
        Some(self.chain.url().to_owned())
    }
}

impl Market<Evm> {
    /// Starts a chain and its facilitator.
    pub async fn evm() -> Self {
        let chain = Chain::start().await;
        Self::on(Evm { facilitator: OfficialFacilitator::start(&chain).await, chain })
    }

    /// The transaction of each transfer out of a wallet, oldest first.
    pub async fn transactions(&self, wallet: &Wallet) -> Vec<String> {
        self.chain.transfers(wallet.address()).await.into_iter().map(|it| it.transaction).collect()
    }

    /// Asserts that each response is goods, and that their receipts are all of the wallet's transfers.
    pub async fn assert_paid_for(&self, wallet: &Wallet, responses: &[&Response<Bytes>], case: &str) {
        assert!(responses.iter().all(|response| response.status() == 200), "{case}: {responses:?}");
        let receipts: Vec<_> = responses.iter().map(|response| transaction(response)).collect();
        assert_eq!(receipts, self.transactions(wallet).await, "{case}");
    }
}
