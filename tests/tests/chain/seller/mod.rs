//! Replicas of `test-seller` on Redis, with the official facilitator code. Payments are counted on the chain.

mod binding;
mod crashes;
mod look_alikes;
mod lost_answers;
mod terms;

use bytes::Bytes;
use e2e::{
    chain::{Rail, Signed, Terms, Transfer, Wallet},
    market::{Evm, Market},
    seller::Seller,
    wire,
};
use http::Response;
use serde_json::Value;
use tokio::task::JoinHandle;
use x402_idempotency::BoxError;

/// The flags of a seller.
type Setup = &'static [&'static str];

const SETTLING_LAST: [Setup; 2] = [&["--paywall", "x402-axum"], &["--paywall", "r402"]];
const SETUPS: [Setup; 4] = [
    SETTLING_LAST[0],
    SETTLING_LAST[1],
    &["--paywall", "x402-axum", "--settle-first"],
    &["--paywall", "r402", "--settle-first"],
];

/// For a replica that is going to be killed or paused, so that the next need not wait long.
const SHORT_LEASE: [&str; 2] = ["--lease-ms", "3000"];

async fn open() -> Market<Evm> {
    Market::evm().await.with_redis()
}

struct Purchase {
    wallet: Wallet,
    identifier: String,
}

impl Purchase {
    /// A new purchase by a new buyer.
    async fn new(market: &Market<Evm>) -> Self {
        Self { wallet: market.chain.wallet().await, identifier: wire::identifier() }
    }

    async fn transfers(&self, market: &Market<Evm>) -> Vec<Transfer> {
        market.chain.transfers(self.wallet.address()).await
    }

    /// Asserts that the buyer made one transfer, and that `response` delivers with a receipt that names it.
    async fn assert_paid_once(&self, market: &Market<Evm>, response: &Response<Bytes>, amount: u64) {
        assert_eq!((response.status().as_u16(), response.body().len()), (200, 32), "{response:?}");
        let transfer = Transfer { transaction: wire::transaction(response), amount };
        assert_eq!(self.transfers(market).await, [transfer]);
    }

    /// Asks `seller` for its price, and signs a new authorization for it that outlasts the test.
    async fn sign(&self, seller: &Seller) -> Payment {
        self.sign_for(seller, 1800).await
    }

    async fn sign_for(&self, seller: &Seller, seconds: u64) -> Payment {
        let mut json = seller.buyer().sign(&wire::get("/paid", &[]), Some(&self.identifier)).await.unwrap();
        let rail = if json["accepted"]["scheme"] == "upto" { Rail::Upto } else { Rail::Eip3009 };
        let amount = json["accepted"]["amount"].as_str().unwrap().parse().unwrap();
        let signed = self.wallet.sign(Terms { amount, ..Terms::new(rail, seconds) });
        json["payload"] = signed.payment()["payload"].take();
        Payment { signed, json }
    }

    /// What a stock client does to retry: it signs anew.
    async fn buy(&self, seller: &Seller) -> Response<Bytes> {
        self.sign(seller).await.send(seller).await
    }
}

#[derive(Clone)]
struct Payment {
    signed: Signed,
    json: Value,
}

impl Payment {
    /// Asserts that the transaction in a response's receipt used this EIP-3009 authorization.
    async fn assert_paid_for(&self, market: &Market<Evm>, response: &Response<Bytes>) {
        let transaction = wire::transaction(response);
        let receipt: Value = market.chain.rpc("eth_getTransactionReceipt", [transaction].into()).await;
        assert_eq!(receipt["logs"][0]["topics"][2], self.signed.terms.nonce.to_string());
    }

    async fn send(&self, seller: &Seller) -> Response<Bytes> {
        self.start(seller, &[]).await.unwrap().unwrap()
    }

    /// Sends it in the background, with headers that steer the handler.
    fn start(
        &self,
        seller: &Seller,
        headers: &[(&str, &str)],
    ) -> JoinHandle<Result<Response<Bytes>, BoxError>> {
        let (buyer, json) = (seller.buyer(), self.json.clone());
        let request = wire::get("/paid", headers);
        tokio::spawn(async move { buyer.send(request, Some(&json)).await })
    }
}

/// Stops the sellers, so that the count is complete.
async fn handler_runs(sellers: impl IntoIterator<Item = Seller>) -> usize {
    let mut runs = 0;
    for mut seller in sellers {
        seller.process.kill();
        seller.process.wait().await;
        runs += seller.handler_runs();
    }
    runs
}

#[track_caller]
fn assert_unresolved(response: &Response<Bytes>) {
    wire::assert_problem(response, 503, "payment_unresolved", "unknown");
}
