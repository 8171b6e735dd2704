//! Buyers who pay through the Machine Payments Protocol.

mod kills;
mod official;
mod scripted;

use std::process::Command;

use bytes::Bytes;
use e2e::{
    chain::{Wallet, node_build},
    market::{Evm, Market},
    process::{Process, eventually},
    shop::Headers,
    wire::header,
};
use http::Response;
use serde_json::json;
use tokio::task::JoinHandle;

use crate::support::{
    client,
    replica::{Framework, Replica},
    whole,
};

/// An `mppx` seller behind a proxy, and the `mppx` client.
struct Stall {
    market: Market<Evm>,
    replica: Replica,
    _buyer: Process,
    orders: String,
}

impl Stall {
    async fn open(framework: Framework) -> Self {
        let mut buyer = Process::spawn(Command::new("node").arg(node_build("mpp-buyer.js")));
        let market = Market::evm().await;
        let replica = Replica::start(&market, framework).await;
        Self { market, replica, orders: buyer.line_after("listening ").await, _buyer: buyer }
    }

    /// One call of the client's `fetch`. To abort it is to time out.
    fn order(
        &self,
        wallet: &Wallet,
        headers: Headers<'_>,
        body: Option<&str>,
    ) -> JoinHandle<Response<Bytes>> {
        let url = format!("{}/paid", self.replica.proxy.url);
        let order = json!({ "key": wallet.key(), "url": url, "headers": headers, "body": body });
        tokio::spawn(whole(client().post(&self.orders).json(&order)))
    }

    async fn buy(&self, wallet: &Wallet, headers: Headers<'_>) -> Response<Bytes> {
        self.order(wallet, headers, None).await.unwrap()
    }

    /// Calls again for as long as it is told to come back.
    async fn insist(&self, wallet: &Wallet, headers: Headers<'_>) -> Response<Bytes> {
        eventually("a final answer", async || {
            Some(self.buy(wallet, headers).await).filter(|it| it.status() != 503)
        })
        .await
    }

    /// Each response is goods for one signature, and their receipts are all of the wallet's transfers.
    async fn assert_paid_for(&self, wallet: &Wallet, responses: &[&Response<Bytes>], case: &str) {
        for response in responses {
            assert!(response.status() == 200 && signatures(response) == 1, "{case}: {response:?}");
            assert!(!response.headers().contains_key("payment-response"), "{case}");
        }
        let mut receipts: Vec<_> = responses.iter().map(|it| header(it, "x-test-reference")).collect();
        let mut transfers = self.market.transactions(wallet).await;
        receipts.sort_unstable();
        transfers.sort_unstable();
        assert_eq!(receipts, transfers, "{case}");
    }
}

/// The client signs again for each 402.
fn signatures(response: &Response<Bytes>) -> usize {
    header(response, "x-test-credentials").matches("Payment ").count()
}

fn assert_asks_for_nothing(response: &Response<Bytes>) {
    let has_challenge =
        ["www-authenticate", "payment-required"].iter().any(|it| response.headers().contains_key(*it));
    assert!(response.status() != 402 && !has_challenge && signatures(response) == 1, "{response:?}");
}
