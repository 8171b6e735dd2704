//! The JSON-RPC calls that the resolver makes.
//!
//! Answers are read into types with only the fields that are needed. alloy's own types refuse the extra kinds of
//! transaction that rollups such as Base put in every block.

use alloy_primitives::{Address, B256, Bytes, U64};
use alloy_rpc_types_eth::{BlockId, BlockNumberOrTag, Filter};
use alloy_sol_types::{SolCall, SolEvent};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use x402_idempotency_rpc::Client;
use x402_idempotency_rpc::Error::Failed;

use crate::error::Error;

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

/// A transaction that reverted has no logs, so no proof rests on its status.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Receipt {
    pub transaction_hash: B256,
    pub block_hash: B256,
    #[serde(deserialize_with = "quantity")]
    pub block_number: u64,
    pub status: Option<U64>,
    pub logs: Vec<Log>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Log {
    pub address: Address,
    pub transaction_hash: B256,
    pub block_number: Option<U64>,
    pub log_index: Option<U64>,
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

pub(crate) struct Rpc(pub Client);

impl Rpc {
    pub async fn chain_id(&self) -> Result<u64, Error> {
        let id = self.0.identity().await?.parse::<U64>();
        Ok(id.map_err(|error| Failed("eth_chainId", error.to_string()))?.to())
    }

    pub async fn block(&self, block: impl Into<BlockNumberOrTag>) -> Result<Block, Error> {
        self.require("eth_getBlockByNumber", json!([block.into(), false])).await
    }

    pub async fn receipt(&self, transaction: B256) -> Result<Option<Receipt>, Error> {
        Ok(self.0.call("eth_getTransactionReceipt", json!([transaction])).await?)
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
        C::abi_decode_returns_validate(&self.output(to, call, at).await?)
            .map_err(|_| Failed("eth_call", format!("{to} gave no answer to {}", C::SIGNATURE)).into())
    }

    /// It is empty where there is no contract.
    pub async fn output(&self, to: Address, call: impl SolCall, at: BlockId) -> Result<Bytes, Error> {
        self.require("eth_call", json!([{ "to": to, "data": Bytes::from(call.abi_encode()) }, at])).await
    }

    /// For calls where `null` means that the node lags.
    async fn require<T: DeserializeOwned>(&self, method: &'static str, params: Value) -> Result<T, Error> {
        let answer: Option<T> = self.0.call(method, params).await?;
        Ok(answer.ok_or_else(|| Failed(method, "the node has no such data".to_owned()))?)
    }
}

fn quantity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Ok(U64::deserialize(deserializer)?.to())
}
