//! The calls that the resolver makes. Behind a load balancer, each may reach another node.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use x402_idempotency::solana::Address;
use x402_idempotency_rpc::Client;

use crate::error::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Commitment {
    Processed,
    Confirmed,
    Finalized,
}

/// Where a transaction stands.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    pub slot: u64,
    /// It must be there: an answer that leaves it out is no success.
    #[serde(deserialize_with = "Value::deserialize")]
    pub err: Value,
    pub confirmation_status: Option<Commitment>,
}

/// A transaction in an account's history.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Entry {
    pub signature: String,
    pub block_time: Option<i64>,
    #[serde(flatten)]
    pub status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Block {
    pub blockhash: String,
    pub previous_blockhash: String,
    pub parent_slot: u64,
    pub block_time: Option<i64>,
}

/// An answer, with the slot that it holds for.
#[derive(Deserialize)]
pub(crate) struct At<T> {
    pub context: Context,
    pub value: T,
}

#[derive(Deserialize)]
pub(crate) struct Context {
    pub slot: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Balances {
    pub pre_token_balances: Vec<Balance>,
    pub post_token_balances: Vec<Balance>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Balance {
    pub account_index: Option<usize>,
    pub mint: String,
    pub owner: Option<String>,
    pub ui_token_amount: Amount,
}

#[derive(Deserialize)]
pub(crate) struct Amount {
    pub amount: String,
}

/// One node, for the length of one inquiry.
#[derive(Clone, Copy)]
pub(crate) struct Rpc<'a>(pub &'a Client);

impl Rpc<'_> {
    /// CAIP-2 names a cluster by the start of its genesis hash.
    pub async fn network(self) -> Result<String, Error> {
        Ok(format!("solana:{:.32}", self.0.identity().await?))
    }

    /// It is also `false` for a hash that is too new for the node.
    pub async fn is_blockhash_valid(self, hash: &str, commitment: Commitment) -> Result<At<bool>, Error> {
        self.call("isBlockhashValid", json!([hash, { "commitment": commitment }])).await
    }

    /// `None` proves nothing: a node also says it when its archive fails.
    pub async fn status(self, signature: &str) -> Result<Option<Status>, Error> {
        let params = json!([[signature], { "searchTransactionHistory": true }]);
        let At::<[_; 1]> { value: [status], .. } = self.call("getSignatureStatuses", params).await?;
        Ok(status)
    }

    /// A page of an account's transactions, newest first. With `final_at`, it lists final ones, and a node
    /// that has not finalized that slot refuses.
    pub async fn history(
        self,
        account: &Address,
        before: Option<&str>,
        final_at: Option<u64>,
    ) -> Result<Vec<Entry>, Error> {
        let mut config = match final_at {
            Some(slot) => json!({ "commitment": Commitment::Finalized, "minContextSlot": slot }),
            None => json!({ "commitment": Commitment::Confirmed }),
        };
        if let Some(signature) = before {
            config["before"] = signature.into();
        }
        self.call("getSignaturesForAddress", json!([base58(account), config])).await
    }

    /// The slots from `first` to `last` that have a final block.
    pub async fn blocks(self, first: u64, last: u64) -> Result<Vec<u64>, Error> {
        let config = json!({ "commitment": Commitment::Finalized });
        let slots: Vec<u64> = self.call("getBlocks", json!([first, last, config])).await?;
        let fits = slots.is_sorted_by(|a, b| a < b) && slots.iter().all(|it| (first..=last).contains(it));
        fits.then_some(slots).ok_or(Error::Inconsistent("getBlocks"))
    }

    /// A final block, without its transactions.
    pub async fn block(self, slot: u64) -> Result<Block, Error> {
        let config = json!({
            "commitment": Commitment::Finalized,
            "transactionDetails": "none",
            "rewards": false,
            "maxSupportedTransactionVersion": 0,
        });
        let block: Block = self.call("getBlock", json!([slot, config])).await?;
        (block.parent_slot < slot.max(1)).then_some(block).ok_or(Error::Inconsistent("getBlock"))
    }

    /// The token balances before and after a transaction.
    pub async fn balances(self, signature: &str) -> Result<Option<Balances>, Error> {
        #[derive(Deserialize)]
        struct Transaction {
            meta: Option<Balances>,
        }
        let config = json!({
            "commitment": Commitment::Confirmed,
            "encoding": "base64",
            "maxSupportedTransactionVersion": 0,
        });
        let found: Option<Transaction> = self.call("getTransaction", json!([signature, config])).await?;
        Ok(found.and_then(|transaction| transaction.meta))
    }

    pub async fn call<T: DeserializeOwned>(self, method: &'static str, params: Value) -> Result<T, Error> {
        Ok(self.0.call(method, params).await?)
    }
}

pub(crate) fn base58(bytes: &[u8]) -> String {
    bs58::encode(bytes).into_string()
}

pub(crate) fn from_base58<const N: usize>(text: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    (bs58::decode(text).onto(&mut bytes) == Ok(N)).then_some(bytes)
}
