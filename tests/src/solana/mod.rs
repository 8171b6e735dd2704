//! Solana on LiteSVM, with the official facilitator and client. The programs are real. Slots, history, finality
//! and the ageing of blockhashes are modelled, in `tests/solana`.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use x402_types::{chain::ChainId, proto::v2};

use crate::process::eventually;

/// Devnet's name, which every cluster here goes by.
pub const NETWORK: &str = "solana:EtWTRABZaYq6iMfeYKouRu166VU2xqa1";
/// A mint of the Token program, at the address of devnet's USDC.
pub const TOKEN: &str = "4zMMC9srt5Ri5X14GAgXhaHii3GnPAEERYPJgZJDncDU";
/// A mint of the Token-2022 program.
pub const TOKEN_2022: &str = "CXk2AMBfi3TwaEL2468s6zP8xq9NxTXjp9gjMgzeUynM";
/// Who is paid.
pub const SELLER: &str = "9hSR6S7WPtxmTojgo6GG3k4yDPecgJY292j7xrsUGWBu";
/// The facilitator's address.
pub const FEE_PAYER: &str = "AKnL4NNf3DGWZJS6cPknBuEGnVsV4A4m5tgebLHaRSZ9";
/// After this many slots a transaction is final.
pub const FINALITY: u64 = 40;
/// After this many slots a blockhash has expired, at a final slot.
pub const EXPIRY: u64 = 240;

/// A price of `amount` units of `mint`, for `x402-axum`.
pub fn price_tag(mint: &str, amount: u64) -> v2::PriceTag {
    let (namespace, reference) = NETWORK.split_once(':').unwrap();
    let requirements = v2::PaymentRequirements {
        scheme: "exact".into(),
        network: ChainId::new(namespace, reference),
        amount: amount.to_string(),
        pay_to: SELLER.into(),
        max_timeout_seconds: 300,
        asset: mint.into(),
        extra: Some(json!({ "feePayer": FEE_PAYER })),
    };
    v2::PriceTag { requirements, enricher: None }
}

/// One process holds all the clusters of a test program, and ends when its standard input closes.
static HOST: LazyLock<(Child, String)> = LazyLock::new(|| {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/solana/dist/main.js");
    let mut command = Command::new("node");
    let mut host = command.arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(host.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let url = line.trim().strip_prefix("listening ").expect("run `tests/run`, which builds tests/solana");
    (host, url.to_owned())
});

/// Tokens that left a wallet, as the token program's accounts show it.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct Transfer {
    /// The transaction's id.
    pub transaction: String,
    /// In the token's smallest unit.
    pub amount: u64,
}

/// A chain of its own, and its facilitator. No slot passes unless a transaction lands or a test says so.
#[derive(Clone, Debug)]
pub struct Cluster {
    url: String,
    http: reqwest::Client,
}

impl Cluster {
    /// Starts one.
    pub async fn start() -> Self {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
        Self { url: format!("{}/{:x}", HOST.1, rand::random::<u64>()), http: client.build().unwrap() }
    }

    /// The facilitator's URL.
    pub fn facilitator(&self) -> &str {
        &self.url
    }

    /// The URL of a node with nothing wrong.
    pub fn rpc(&self) -> String {
        format!("{}/rpc/0", self.url)
    }

    /// The URL of another node. `flaws` is a `Flaws` of `tests/solana/src/node.ts`.
    pub async fn node(&self, flaws: Value) -> String {
        format!("{}/rpc/{}", self.url, self.call::<usize>("node", flaws).await)
    }

    /// How often the node at `url` was called with `method`.
    pub async fn calls(&self, url: &str, method: &str) -> usize {
        let node: usize = url.rsplit('/').next().unwrap().parse().unwrap();
        self.call("calls", json!({ "node": node, "method": method })).await
    }

    /// The address of a new wallet, which got both tokens some time ago.
    pub async fn wallet(&self) -> String {
        self.call("wallet", json!({ "hasHistory": true })).await
    }

    /// Lets slots pass, and returns the latest.
    pub async fn advance(&self, slots: u64) -> u64 {
        self.call("advance", json!(slots)).await
    }

    /// The official client's payment for the Solana offer of the route at `url`.
    pub async fn sign(&self, wallet: &str, url: &str, identifier: Option<&str>) -> Value {
        let mut payment: Value = self.call("sign", json!({ "wallet": wallet, "url": url })).await;
        if let Some(identifier) = identifier {
            payment["extensions"]["payment-identifier"]["info"]["id"] = identifier.into();
        }
        payment
    }

    /// A payment of 1000 units of `mint`. `form` is a `Form` of `tests/solana/src/buyer.ts`.
    pub async fn build(&self, wallet: &str, mint: &str, form: &str) -> Value {
        let terms = price_tag(mint, 1000).requirements;
        let payload: Value =
            self.call("build", json!({ "wallet": wallet, "terms": terms, "form": form })).await;
        json!({ "x402Version": 2, "accepted": terms, "payload": payload })
    }

    /// Signs a payment as its fee payer, sends it, and returns its id.
    pub async fn submit(&self, payment: &Value) -> String {
        self.call("submit", payment["payload"]["transaction"].clone()).await
    }

    /// Makes these transfers of `mint`, each a sender, a recipient and an amount, in one transaction. Returns its id.
    pub async fn send(&self, fee_payer: &str, mint: &str, transfers: &[(&str, &str, u64)]) -> String {
        self.call("send", json!({ "feePayer": fee_payer, "mint": mint, "transfers": transfers })).await
    }

    /// Every transfer out of a wallet.
    pub async fn transfers(&self, wallet: &str) -> Vec<Transfer> {
        self.call("transfers", json!(wallet)).await
    }

    /// Queues a `Fault` of `tests/solana/src/facilitator.ts`, which the next call to settle uses up.
    pub async fn inject(&self, fault: &str) {
        self.call::<Value>("fault", json!(fault)).await;
    }

    /// How often the facilitator was asked to settle.
    pub async fn settle_calls(&self) -> usize {
        self.call("settles", Value::Null).await
    }

    /// Waits until the facilitator is holding a call.
    pub async fn holding(&self) {
        let held = async || self.call::<usize>("held", Value::Null).await;
        eventually("the facilitator to hold a call", async || (held().await > 0).then_some(())).await;
    }

    /// Lets every held call go on.
    pub async fn release(&self) {
        self.call::<Value>("release", Value::Null).await;
    }

    /// Any route of `tests/solana/src/main.ts`.
    pub async fn call<T: DeserializeOwned>(&self, route: &str, body: Value) -> T {
        let response = self.http.post(format!("{}/{route}", self.url)).json(&body).send().await.unwrap();
        let (status, text) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success(), "{route}: {text}");
        serde_json::from_str(&text).unwrap()
    }
}
