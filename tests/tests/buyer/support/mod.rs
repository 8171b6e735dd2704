pub mod store;
pub mod tap;

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use alloy_signer_local::PrivateKeySigner;
use axum::{
    Router,
    routing::{MethodRouter, any},
};
use e2e::{
    chain::node_build,
    market::{Market, Network},
    process::{PATIENCE, Process, eventually, program},
    seller::{Seller, serve},
    shop::Shop,
    spy::SpyStore,
};
use reqwest::{Method, Request};
use x402_axum::X402Middleware;
use x402_chain_eip155::{V1Eip155ExactClient, V2Eip155ExactClient};
use x402_idempotency::{Idempotency, store::MemoryStore};
use x402_idempotency_reqwest::{Buyer, BuyerBuilder, Journal, MayPayTwiceAfterRestart, Outcome, Purchase};
use x402_idempotency_sql::SqlStore;
use x402_idempotency_testkit::{MockFacilitator, price_tag};
use x402_idempotency_x402rs::Guard;
use x402_types::proto::v1;

use self::{store::journal_store, tap::Tap};

pub const NAME: &str = "order 7";
pub const ASSET: &str = "0x036CbD53842c5426634e7929541eC2318f3dCF7e";
/// For tests alone: anyone can read it here.
pub const KEY: &str = "0x0707070707070707070707070707070707070707070707070707070707070707";

/// A tap before the seller, and a journal in memory for the buyers that go through it.
pub struct Tapped {
    pub tap: Tap,
    pub store: SpyStore,
    market: Market,
    _program: Option<Process>,
}

impl Tapped {
    /// A seller in this process, with the routes of [`routes`].
    pub async fn open() -> Shop<Self> {
        Self::with(|_, routes| routes).await
    }

    pub async fn with(extend: impl FnOnce(&MockFacilitator, Router) -> Router) -> Shop<Self> {
        let market = Market::default();
        let url = serve(extend(&market.mock, routes(&market.mock))).await;
        Self::before(&url, market, None).await
    }

    /// `test-seller`.
    pub async fn ours() -> Shop<Self> {
        Self::run(|facilitator| Seller::command(facilitator, &[])).await
    }

    pub async fn express() -> Shop<Self> {
        Self::run(express_seller).await
    }

    async fn run(command: impl FnOnce(&str) -> Command) -> Shop<Self> {
        let market = Market::served().await;
        let mut process = Process::spawn(&mut command(market.facilitator_url()));
        Self::before(&process.line_after("listening ").await, market, Some(process)).await
    }

    async fn before(url: &str, market: Market, _program: Option<Process>) -> Shop<Self> {
        let tap = Tap::before(url).await;
        Shop::listening_at(url, market.clone(), Self { tap, store: journal_store(), market, _program })
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.tap.url)
    }

    pub fn get(&self, path: &str) -> Request {
        Request::new(Method::GET, self.url(path).parse().unwrap())
    }

    pub fn journal(&self) -> Journal {
        Journal::volatile(self.store.clone(), MayPayTwiceAfterRestart)
    }

    /// A buyer that makes one try. Each is as new as a restarted process, but for the journal.
    pub fn hasty(&self) -> BuyerBuilder {
        buyer(self.journal()).patience(Duration::ZERO)
    }

    /// A buyer that goes on for as long as there is any use in it.
    pub fn patient(&self) -> BuyerBuilder {
        buyer(self.journal())
    }

    pub async fn fetch(&self, buyer: BuyerBuilder, path: &str) -> Outcome {
        buyer.build().unwrap().purchase(NAME, self.get(path)).await.unwrap()
    }

    pub async fn purchase(&self) -> Purchase {
        self.journal().get(NAME).await.unwrap().unwrap()
    }

    /// Waits until the purchase's authorization is more than a second past its expiry.
    pub async fn authorization_expires(&self) {
        let expiry = self.purchase().await.authorization().unwrap().expires_at().unwrap();
        eventually("an expiry", async || expiry.elapsed().ok().filter(|since| since.as_millis() > 1100))
            .await;
    }

    /// Asserts how many different payments were sent, and how many settled.
    #[track_caller]
    pub fn assert_sent_and_settled(&self, authorizations: usize, settlements: usize) {
        assert_eq!((self.tap.authorizations(), self.market.settlements()), (authorizations, settlements));
    }
}

/// `/bare` and `/v1/bare` are `x402-axum` alone. `/guarded` and `/v1/guarded` have the guard, and so
/// has `/brief`, whose authorizations last three seconds.
fn routes(mock: &MockFacilitator) -> Router {
    let idempotency = Idempotency::new(MemoryStore::default());
    let guard = Guard::new(idempotency.clone(), mock.clone(), mock.clone());
    let bare = X402Middleware::from_facilitator(mock.clone());
    let guarded = X402Middleware::from_facilitator(guard.facilitator());
    let mut brief = price_tag(1000);
    brief.requirements.max_timeout_seconds = 3;
    Router::new()
        .route("/bare", goods().layer(bare.with_price_tag(price_tag(1000))))
        .route("/v1/bare", goods().layer(bare.with_price_tag(v1_price_tag(ASSET, 1000))))
        .route("/guarded", goods().layer(guard.protect(guarded.with_price_tag(price_tag(1000)))))
        .route("/v1/guarded", goods().layer(guard.protect(guarded.with_price_tag(v1_price_tag(ASSET, 1000)))))
        .route("/brief", goods().layer(guard.protect(guarded.with_price_tag(brief))))
        .route_service("/outcome", idempotency.outcome_lookup())
}

/// Answers with a random number, and then the request's body.
pub fn goods() -> MethodRouter {
    any(async |body: String| format!("{} {body}", rand::random::<u64>()))
}

pub fn v1_price_tag(asset: &str, amount: u64) -> v1::PriceTag {
    let terms = price_tag(amount).requirements;
    v1::PriceTag {
        scheme: terms.scheme,
        pay_to: terms.pay_to,
        asset: asset.into(),
        network: "base-sepolia".into(),
        amount: terms.amount,
        max_timeout_seconds: terms.max_timeout_seconds,
        extra: terms.extra,
        enricher: None,
    }
}

/// For loopback alone, so it skips the slow load of the system's certificates.
pub fn http() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

pub fn buyer(journal: Journal) -> BuyerBuilder {
    let key: PrivateKeySigner = KEY.parse().unwrap();
    Buyer::builder(journal)
        .register(V2Eip155ExactClient::new(key.clone()))
        .register(V1Eip155ExactClient::new(key))
        .client(http())
        .lease(PATIENCE)
        .patience(PATIENCE)
}

/// The word that `test-buyer` prints for an outcome.
pub fn word(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Delivered { .. } => "delivered",
        Outcome::Settled(_) => "settled",
        Outcome::NotSettled(_) => "not_settled",
        Outcome::Unresolved(_) => "unresolved",
        other => panic!("{other:?}"),
    }
}

#[track_caller]
pub fn assert_ends(outcome: &Outcome, expected: &str) {
    assert_eq!(word(outcome), expected, "{outcome}");
}

pub async fn body(outcome: Outcome) -> String {
    outcome.into_response().unwrap().text().await.unwrap()
}

/// A path in the repository.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn node(program: &str) -> Command {
    let mut command = Command::new("node");
    command.arg(node_build(&format!("{program}.js")));
    command
}

/// The official Express seller.
pub fn express_seller(facilitator: &str) -> Command {
    let mut command = node("express-seller");
    command.arg(facilitator);
    command
}

/// `test-buyer`, for the purchase [`NAME`].
pub fn test_buyer(url: &str, journal: &str) -> Command {
    let mut command = Command::new(program("test-buyer"));
    command.args([url, "--journal", journal, "--purchase", NAME, "--lease-ms", "1500"]).env("BUYER_KEY", KEY);
    command
}

/// A `test-buyer` that has ended.
#[derive(Debug)]
pub struct Ended {
    pub word: String,
    pub body: Option<String>,
}

impl Ended {
    pub async fn of(mut process: Process) -> Self {
        assert!(process.wait().await.success());
        let lines = process.stdout();
        let body = lines.iter().find_map(|line| line.strip_prefix("body ")).map(String::from);
        Self { word: lines.last().unwrap().clone(), body }
    }

    pub async fn run(command: &mut Command) -> Self {
        Self::of(Process::spawn(command)).await
    }
}

/// A journal's file, in a folder that goes with it.
pub fn journal_file() -> (tempfile::TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("purchases.db").to_str().unwrap().to_owned();
    (folder, path)
}

pub async fn reopen(file: &str) -> Journal {
    Journal::new(SqlStore::connect(&format!("sqlite://{file}")).await.unwrap())
}
