//! Makes or resumes one `GET` purchase, for black-box tests. It uses only the public API.
//!
//! Within 15 seconds its last line is `delivered`, `settled`, `not_settled` or `unresolved`.

use std::{
    process::ExitCode,
    sync::{Arc, Mutex},
    time::Duration,
};

use alloy_signer_local::PrivateKeySigner;
use async_trait::async_trait;
use clap::{Parser, ValueEnum};
use reqwest::{Client, Method, Request, Url};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;
use x402_chain_eip155::{V1Eip155ExactClient, V2Eip155ExactClient};
use x402_idempotency::{
    BoxError,
    store::{DurableStore, Entry, Fetch, Key, Store, StoreError, Version, Write},
};
use x402_idempotency_evm::EvmResolver;
use x402_idempotency_reqwest::{Buyer, Error, Journal, Outcome, Standing};
use x402_idempotency_sql::SqlStore;

const PATIENCE: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(12);
const LAST_MOMENT: Duration = Duration::from_secs(14);

#[derive(Parser)]
struct Flags {
    url: Url,
    /// A SQLite file, or the URL of a Redis or PostgreSQL store.
    #[arg(long)]
    journal: String,
    /// The purchase's name.
    #[arg(long)]
    purchase: String,
    /// An EVM node for the resolver.
    #[arg(long)]
    rpc: Option<String>,
    #[arg(long, default_value_t = 3000)]
    lease_ms: u64,
    /// The most that the purchase may cost, in the token's smallest unit.
    #[arg(long, value_name = "UNITS")]
    max_amount: Option<u128>,
    /// Print `stalled` at this step, and do nothing more until `SIGUSR1`.
    #[arg(long, env = "BUYER_STALL")]
    stall: Option<Step>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Step {
    /// The claim is written.
    Claimed,
    /// A payment is signed, and not yet written.
    Signed,
    /// The payment is written, and not yet sent.
    Saved,
}

#[tokio::main]
async fn main() -> Result<ExitCode, BoxError> {
    let flags = Flags::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_writer(std::io::stderr).init();

    match tokio::time::timeout(LAST_MOMENT, flags.buy()).await.unwrap_or(Ok("unresolved")) {
        Ok(word) => {
            println!("{word}");
            Ok(ExitCode::SUCCESS)
        }
        Err(error) => {
            eprintln!("{error}");
            if let Some(Error::Journal { .. } | Error::Unreadable { .. }) = error.downcast_ref() {
                println!("unresolved");
            }
            Ok(ExitCode::FAILURE)
        }
    }
}

impl Flags {
    async fn buy(&self) -> Result<&'static str, BoxError> {
        let request = Request::new(Method::GET, self.url.clone());
        let outcome = self.buyer().await?.purchase(&self.purchase, request).await?;
        println!("{outcome}");
        Ok(match outcome {
            Outcome::Delivered { purchase, response, .. } => match response.bytes().await {
                Ok(body) => {
                    println!("body {}", body.escape_ascii());
                    "delivered"
                }
                Err(_) if purchase.standing() == Standing::Settled => "settled",
                Err(_) => "unresolved",
            },
            Outcome::Settled(_) => "settled",
            Outcome::NotSettled(_) => "not_settled",
            _ => "unresolved",
        })
    }

    async fn buyer(&self) -> Result<Buyer, BoxError> {
        let key: PrivateKeySigner = std::env::var("BUYER_KEY").map_err(|_| "set BUYER_KEY")?.parse()?;
        let store: Arc<dyn Store> = match self.journal.contains("://") {
            true => e2e::stores::open(&self.journal).await?,
            false => Arc::new(SqlStore::connect(&format!("sqlite://{}", self.journal)).await?),
        };
        let mut buyer = Buyer::builder(Journal::new(Stalling { store, at: Mutex::new(self.stall) }))
            .register(V2Eip155ExactClient::new(key.clone()))
            .register(V1Eip155ExactClient::new(key))
            .client(Client::builder().no_proxy())
            .lease(Duration::from_millis(self.lease_ms))
            .patience(PATIENCE)
            .timeout(TIMEOUT);
        if let Some(units) = self.max_amount {
            buyer = buyer.max_amount(units);
        }
        if let Some(url) = &self.rpc {
            buyer = buyer.resolver(EvmResolver::from_url(url)?);
        }
        Ok(buyer.build()?)
    }
}

/// Tells the steps of a purchase by the writes that it sees.
struct Stalling {
    store: Arc<dyn Store>,
    at: Mutex<Option<Step>>,
}

impl Stalling {
    /// Blocks the thread, so that the lease is not renewed either.
    fn reach(&self, step: Step) {
        if self.at.lock().unwrap().take_if(|at| *at == step).is_some() {
            let mut resume = signal(SignalKind::user_defined1()).unwrap();
            println!("stalled");
            tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(resume.recv()));
        }
    }
}

impl DurableStore for Stalling {}

#[async_trait]
impl Store for Stalling {
    async fn insert(&self, key: &Key, write: Write) -> Result<Option<Entry>, StoreError> {
        self.store.insert(key, write).await.inspect(|_| self.reach(Step::Claimed))
    }

    async fn swap(&self, key: &Key, expected: Version, write: Write) -> Result<bool, StoreError> {
        if !String::from_utf8_lossy(write.record()).contains(r#""signature""#) {
            return self.store.swap(key, expected, write).await;
        }
        self.reach(Step::Signed);
        let swapped = self.store.swap(key, expected, write).await?;
        if swapped {
            self.reach(Step::Saved);
        }
        Ok(swapped)
    }

    async fn get(&self, key: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError> {
        self.store.get(key, fetch).await
    }

    async fn remove(&self, key: &Key, expected: Version) -> Result<bool, StoreError> {
        self.store.remove(key, expected).await
    }

    async fn list_open(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>, StoreError> {
        self.store.list_open(after, limit).await
    }

    async fn age(&self) -> Result<Duration, StoreError> {
        self.store.age().await
    }
}
