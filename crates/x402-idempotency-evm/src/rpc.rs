//! The JSON-RPC calls that the resolver makes.
//!
//! Answers are read into types with only the fields that are needed. alloy's own types refuse the extra kinds of
//! transaction that rollups such as Base put in every block.

use std::fmt::Debug;

use alloy_primitives::{Address, B256, Bytes, U64};
use alloy_provider::transport::{TransportError, TransportErrorKind};
use alloy_provider::{DynProvider, Provider};
use alloy_rpc_types_eth::{BlockId, BlockNumberOrTag, Filter};
use alloy_sol_types::{SolCall, SolEvent};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::error::Error;

#[derive(Debug, Deserialize)]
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

#[derive(Clone)]
pub(crate) struct Rpc(DynProvider);

impl Rpc {
    pub fn new(provider: DynProvider) -> Self {
        Self(provider)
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
        let answer = self.0.client().request(method, params).await;
        answer.map_err(|error| Error::Rpc { method, reason: describe(error) })
    }
}

/// Errors get logged, so this leaves out the URL, which may hold an API key.
fn describe(error: TransportError) -> String {
    let TransportError::Transport(TransportErrorKind::Custom(error)) = error else {
        return error.to_string();
    };
    match error.downcast::<reqwest::Error>() {
        Ok(error) => {
            let error = error.without_url();
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
        }
        Err(error) => error.to_string(),
    }
}

fn quantity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Ok(U64::deserialize(deserializer)?.to())
}
