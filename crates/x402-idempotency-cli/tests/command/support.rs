//! A seller on a SQLite file, and a way to run the command on that file.

use std::{
    io::Write,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, SystemTime},
};

use e2e::{
    chain,
    market::Market,
    paywall::{Layering, Offers},
    process::{PATIENCE, Process},
    seller::PAYER,
    shop::{Options, Shop},
    solana::{self, Cluster},
};
use serde_json::Value;
use x402_idempotency::{
    Guarded, Idempotency, Route,
    ledger::{Ledger, Sale},
    store::Key,
};
use x402_idempotency_objects::ObjectBodies;
use x402_idempotency_sql::SqlStore;
use x402_idempotency_testkit::price_tag;

pub const NAMESPACE: &str = "shop";

pub async fn open() -> Shop {
    open_with(Layering::Guarded(Route::new())).await
}

pub async fn open_with(layering: Layering) -> Shop {
    on_sqlite(layering, false, Options::default()).await
}

pub async fn keeping_books(route: Route<Guarded>) -> Shop {
    on_sqlite(Layering::Guarded(route), true, Options::default()).await
}

/// It keeps books, and settles through the cluster's facilitator in place of the mock.
pub async fn on_solana(cluster: &Cluster) -> Shop {
    let offers = Some(Offers::V2(vec![price_tag(1000), solana::price_tag(solana::TOKEN, 1000)]));
    let options = Options { offers, facilitator: Some(cluster.facilitator().into()), ..Options::default() };
    on_sqlite(Layering::Guarded(Route::new()), true, options).await
}

async fn on_sqlite(layering: Layering, has_ledger: bool, options: Options) -> Shop {
    let market = Market::served().await;
    let store = sql_store(&market).await;
    let settings = Idempotency::builder(store.clone())
        .namespace(NAMESPACE)
        .body_store(ObjectBodies::open(&bodies(&market)).unwrap());
    let settings = if has_ledger { settings.ledger(store.ledger().await.unwrap()) } else { settings };
    let mut shop = market.shop_from(
        layering,
        Options { idempotency: Some(settings.build()), by_hand: true, pattern: "/paid", ..options },
    );
    // The command prints addresses in lower case.
    shop.buyer = shop.buyer.with_payer(PAYER.to_lowercase());
    shop
}

pub async fn sql_store(market: &Market) -> SqlStore {
    SqlStore::builder().timeout(PATIENCE).connect(market.store_url()).await.unwrap()
}

/// Books a delivered sale of 1000 units of USDC from an hour ago, with a `change`.
pub async fn book(shop: &Shop, change: impl FnOnce(&mut Sale)) -> Sale {
    static MADE: AtomicU32 = AtomicU32::new(1);
    let number = MADE.fetch_add(1, Ordering::Relaxed);
    let [id, key] = [1, 2].map(|kind| format!("{kind}{number:063x}").parse::<Key>().unwrap());
    let mut sale = Sale::new(id, key, SystemTime::now() - Duration::from_hours(1));
    [sale.network, sale.asset, sale.amount, sale.payer, sale.route, sale.transaction] =
        ["eip155:84532", &chain::TOKEN.to_string(), "1000", PAYER, "/paid", &format!("0x3{number:063x}")]
            .map(|text| Some(text.to_owned()));
    sale.delivered = Some(true);
    change(&mut sale);
    sql_store(&shop.market).await.ledger().await.unwrap().append(&sale).await.unwrap();
    sale
}

/// The dashboard of a store, and its URL.
pub async fn dashboard(store: &str) -> (Process, String) {
    let mut process =
        Process::spawn(command().args(["dashboard", "--listen", "127.0.0.1:0", "--store", store]));
    let url = process.line_after("listening ").await;
    (process, url)
}

/// The URL of the body store.
pub fn bodies(market: &Market) -> String {
    format!("file://{}/bodies", market.folder().path().display())
}

pub trait RunCommand {
    /// Runs the command on this shop's store, with `input` typed at it.
    async fn run(&self, arguments: &[&str], input: &str) -> Ran;
}

impl RunCommand for Shop {
    async fn run(&self, arguments: &[&str], input: &str) -> Ran {
        finish(start(&[arguments, &["--store", self.market.store_url()]].concat()), input).await
    }
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn json(&self, status: i32) -> Value {
        assert_eq!(self.status, status, "{self:?}");
        serde_json::from_str(&self.stdout).unwrap()
    }

    #[track_caller]
    pub fn assert(&self, status: i32, says: &str) {
        assert!(
            self.status == status && self.everything().contains(says),
            "expected {status} and {says:?}: {self:?}"
        );
    }

    pub fn everything(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

pub fn command() -> Command {
    isolated(Command::new(env!("CARGO_BIN_EXE_x402-idempotency")))
}

/// With pipes, and with no store from the caller's environment.
pub fn isolated(mut command: Command) -> Command {
    for part in ["STORE", "LEDGER", "BODIES", "RPC", "DASHBOARD_PASSWORD"] {
        command.env_remove(format!("X402_IDEMPOTENCY_{part}"));
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn start(arguments: &[&str]) -> Child {
    command().args(arguments).spawn().unwrap()
}

pub async fn finish(mut child: Child, input: &str) -> Ran {
    // It may have ended without reading.
    _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = tokio::task::spawn_blocking(|| child.wait_with_output()).await.unwrap().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { status: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}
