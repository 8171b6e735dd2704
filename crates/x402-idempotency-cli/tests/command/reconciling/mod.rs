//! `reconcile`, on real local chains and through nodes with each kind of flaw.

mod bad_nodes;
mod evm;
mod mpp;
mod networks;
mod periods;
mod printing;
mod solana;

use std::{
    path::PathBuf,
    process::Child,
    time::{Duration, SystemTime},
};

use e2e::{
    chain::{CHAIN_ID, Chain, Rail, SELLER, TOKEN, Terms, Wallet},
    shop::Shop,
};
use serde_json::Value;
use x402_idempotency::{
    Route,
    ledger::{Filter, Ledger, Sale},
    store::Key,
};
use x402_idempotency_sql::SqlLedger;

use crate::support::{self, Ran, finish};

/// A seller whose ledger a test can also write to.
struct Books {
    shop: Shop,
    ledger: SqlLedger,
}

impl Books {
    async fn open() -> Self {
        Self::of(support::keeping_books(Route::new()).await).await
    }

    async fn of(shop: Shop) -> Self {
        Self { ledger: support::sql_store(&shop.market).await.ledger().await.unwrap(), shop }
    }

    /// Books a sale at `test-seller`'s terms, as `alter` changes them.
    async fn add(&self, payer: impl ToString, hash: impl ToString, alter: impl FnOnce(&mut Sale)) -> Sale {
        let key = || Key::from_bytes(*Terms::new(Rail::Eip3009, 0).nonce);
        let mut sale = Sale::new(key(), key(), ago(10));
        (sale.scheme, sale.network) = (Some("exact".into()), Some(format!("eip155:{CHAIN_ID}")));
        (sale.asset, sale.recipient) = (Some(TOKEN.to_string()), Some(SELLER.to_string()));
        (sale.payer, sale.transaction) = (Some(payer.to_string()), Some(hash.to_string()));
        sale.amount = Some("1000".into());
        alter(&mut sale);
        self.ledger.append(&sale).await.unwrap();
        sale
    }

    /// Pays on the chain, and books that.
    async fn sell(&self, chain: &Chain, wallet: &Wallet) -> String {
        let hash = pay(chain, wallet, Rail::Eip3009, 1000).await;
        self.add(wallet.address(), &hash, |_| ()).await;
        hash
    }

    async fn sales(&self) -> Vec<Sale> {
        self.ledger.sales(&Filter::default(), None, 999).await.unwrap()
    }

    fn cache(&self) -> PathBuf {
        self.shop.market.folder().path().join("cache")
    }

    fn start(&self, flags: &[&str]) -> Child {
        let mut command = support::command();
        command.args(["reconcile", "--store", self.shop.market.store_url()]).args(flags);
        command.env("XDG_CACHE_HOME", self.cache()).spawn().unwrap()
    }

    async fn run(&self, flags: &[&str]) -> Ran {
        finish(self.start(flags), "").await
    }

    /// The report that one node gives, which must come with this exit status.
    async fn report(&self, url: &str, status: i32) -> Value {
        self.run(&["--json", "--rpc", url]).await.json(status)
    }
}

async fn pay(chain: &Chain, wallet: &Wallet, rail: Rail, amount: u64) -> String {
    chain.settle(&wallet.sign(Terms { amount, ..Terms::new(rail, 99_999) })).await.to_string()
}

fn made_up_hash() -> String {
    Terms::new(Rail::Eip3009, 0).nonce.to_string()
}

fn ago(seconds: u64) -> SystemTime {
    SystemTime::now() - Duration::from_secs(seconds)
}

/// Unix seconds, this many hours from now.
fn in_hours(hours: u64) -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + hours * 3600
}

/// Makes all that is on the chain final, and older than any sale takes to settle.
async fn age(chain: &Chain) {
    chain.mine_at(in_hours(5)).await;
    chain.finalize().await;
}

/// The kind and the transaction of each entry of a list.
fn entries(list: &Value) -> Vec<(&str, &str)> {
    let entries = list.as_array().unwrap().iter();
    entries.map(|it| (it["kind"].as_str().unwrap(), it["transaction"].as_str().unwrap_or_default())).collect()
}

/// Asserts that nothing is called a difference, and that something is unchecked for a reason with these words.
#[track_caller]
fn assert_unchecked(report: &Value, words: &str) {
    let is_named = report["unchecked"].to_string().contains(words);
    assert!(is_named && entries(&report["differences"]).is_empty(), "expected {words:?}: {report:#}");
}
