//! The JSON-RPC calls that the resolver makes.
//!
//! Answers are read into types with only the fields that are needed. alloy's own types refuse the extra kinds of
//! transaction that rollups such as Base put in every block.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{Address, B256, Bytes, U64};
use alloy_provider::{DynProvider, Provider};
use alloy_rpc_types_eth::{BlockId, BlockNumberOrTag, Filter};
use alloy_sol_types::{SolCall, SolEvent};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::time::{Instant, timeout};

use crate::error::Error;
use crate::pace::Pace;
use crate::transport::{describe, rate_limit};

/// How long a node that made a call wait in vain counts as stalled.
const STALLED_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Block {
    #[serde(deserialize_with = "quantity")]
    pub number: u64,
    #[serde(deserialize_with = "quantity")]
    pub timestamp: u64,
    pub hash: B256,
    pub parent_hash: B256,
    pub transactions: Vec<B256>,
}

/// A transaction that reverted has no logs, so its status is not needed.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Receipt {
    pub transaction_hash: B256,
    pub block_hash: B256,
    #[serde(deserialize_with = "quantity")]
    pub block_number: u64,
    pub logs: Vec<Log>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Log {
    pub address: Address,
    pub transaction_hash: B256,
    topics: Vec<B256>,
    data: Bytes,
}

impl Log {
    pub fn event<E: SolEvent>(&self) -> Option<E> {
        let is_event = self.topics.first() == Some(&E::SIGNATURE_HASH);
        is_event.then(|| E::decode_raw_log(self.topics.iter().copied(), &self.data).ok()).flatten()
    }
}

/// A transaction's own call, or one that it led to.
#[derive(Debug, Deserialize)]
pub(crate) struct Call {
    pub to: Option<Address>,
    #[serde(default)]
    pub input: Bytes,
}

/// A call in a trace, with the calls that it made.
#[derive(Debug, Deserialize)]
pub(crate) struct Frame {
    #[serde(flatten)]
    pub call: Call,
    #[serde(rename = "type")]
    pub opcode: String,
    pub error: Option<String>,
    pub calls: Option<Vec<Frame>>,
}

/// The way to one node, which all calls share.
pub(crate) struct Link {
    provider: DynProvider,
    pace: Pace,
    stalled_at: watch::Sender<Option<Instant>>,
}

impl Link {
    pub fn new(provider: DynProvider) -> Self {
        Self { provider, pace: Pace::new(), stalled_at: watch::Sender::new(None) }
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled_at.borrow().is_some_and(|at| at.elapsed() < STALLED_FOR)
    }
}

/// A run of requests, for which the node has `limit` in all. Waiting out a rate limit is not counted, but no
/// request waits longer than that either.
pub(crate) struct Rpc {
    link: Arc<Link>,
    limit: Duration,
    used: watch::Sender<Duration>,
}

impl Rpc {
    pub fn new(link: Arc<Link>, limit: Duration) -> Self {
        Self { link, limit, used: watch::Sender::new(Duration::ZERO) }
    }

    /// Takes a lock that another call may hold while it asks this node.
    pub async fn share<'a, T>(&self, answer: &'a Mutex<T>) -> Result<MutexGuard<'a, T>, Error> {
        timeout(self.limit, answer.lock()).await.map_err(|_| Error::Timeout(self.limit))
    }

    pub async fn chain_id(&self) -> Result<u64, Error> {
        Ok(self.require::<U64>("eth_chainId", json!([])).await?.to())
    }

    pub async fn block(&self, block: impl Into<BlockNumberOrTag>) -> Result<Block, Error> {
        self.require("eth_getBlockByNumber", json!([block.into(), false])).await
    }

    pub async fn receipt(&self, transaction: B256) -> Result<Option<Receipt>, Error> {
        self.request("eth_getTransactionReceipt", json!([transaction])).await
    }

    /// Every receipt of `block`. A list that leaves a transaction out is an error.
    pub async fn receipts(&self, block: &Block) -> Result<Vec<Receipt>, Error> {
        let receipts: Vec<Receipt> = self.require("eth_getBlockReceipts", json!([block.hash])).await?;
        let is_listed = |transaction: &B256| {
            receipts.iter().any(|r| r.transaction_hash == *transaction && r.block_hash == block.hash)
        };
        if receipts.is_empty() || !block.transactions.iter().all(is_listed) {
            return Err(Error::Inconsistent(block.hash));
        }
        Ok(receipts)
    }

    pub async fn transaction(&self, transaction: B256) -> Result<Call, Error> {
        self.require("eth_getTransactionByHash", json!([transaction])).await
    }

    pub async fn trace(&self, transaction: B256) -> Result<Frame, Error> {
        self.require("debug_traceTransaction", json!([transaction, { "tracer": "callTracer" }])).await
    }

    pub async fn logs(&self, filter: &Filter) -> Result<Vec<Log>, Error> {
        self.require("eth_getLogs", json!([filter])).await
    }

    pub async fn call<C: SolCall>(&self, to: Address, call: C, at: BlockId) -> Result<C::Return, Error> {
        let method = "eth_call";
        let data = Bytes::from(call.abi_encode());
        let output: Bytes = self.require(method, json!([{ "to": to, "data": data }, at])).await?;
        C::abi_decode_returns_validate(&output)
            .map_err(|_| Error::Rpc { method, reason: format!("{to} gave no answer to {}", C::SIGNATURE) })
    }

    /// For calls where `null` means that the node lags.
    async fn require<T>(&self, method: &'static str, params: Value) -> Result<T, Error>
    where
        T: DeserializeOwned + Debug + Send + Sync + Unpin + 'static,
    {
        let answer = self.request(method, params).await?;
        answer.ok_or_else(|| Error::Rpc { method, reason: "the node has no such data".to_owned() })
    }

    async fn request<T>(&self, method: &'static str, params: Value) -> Result<Option<T>, Error>
    where
        T: DeserializeOwned + Debug + Send + Sync + Unpin + 'static,
    {
        let Link { provider, pace, stalled_at } = &*self.link;
        let asked = Instant::now();
        while let Some(sent) = pace.turn(self.limit.saturating_sub(asked.elapsed())).await {
            let left = self.limit.saturating_sub(*self.used.borrow());
            let answer = timeout(left, provider.client().request(method, params.clone())).await;
            self.used.send_modify(|used| *used += sent.elapsed());
            let Ok(answer) = answer else {
                // With little time left, a busy node is no stalled one.
                if left > self.limit / 2 {
                    stalled_at.send_replace(Some(Instant::now()));
                }
                return Err(Error::Timeout(self.limit));
            };
            if let Some(pause) = answer.as_ref().err().and_then(rate_limit) {
                pace.refused(sent, pause);
                continue;
            }
            pace.answered();
            stalled_at.send_replace(None);
            return answer.map_err(|error| Error::Rpc { method, reason: describe(error) });
        }
        stalled_at.send_replace(Some(Instant::now()));
        Err(Error::RateLimited(method))
    }
}

fn quantity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Ok(U64::deserialize(deserializer)?.to())
}
