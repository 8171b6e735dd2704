//! Reads transactions, tokens and an account's credits, for comparing the books with the chain.

mod listing;
mod transaction;

use std::{collections::HashMap, ops::RangeInclusive};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use tokio::sync::Mutex;
use x402_idempotency::{Authorization, BoxError, async_trait, solana::Address};
use x402_idempotency_rpc::{
    Client, Endpoint, Family,
    reading::{Account, Cursor, Listing, Lookup, Reader, Stretch, Tip, Token, Transaction, Transfer, U256},
};

use self::transaction::Fetched;
use crate::{
    associated::associated,
    error::Error,
    history::is_id_of,
    rpc::{At, Commitment, Rpc, base58, from_base58},
};

/// Where a mint has its decimals, and a token account its amount, under both token programs.
const DECIMALS_AT: usize = 44;
const AMOUNT_AT: usize = 64;

/// A Solana node as `x402-idempotency-reconcile` reads it. Use it through that crate.
pub struct SolanaReader {
    client: Client,
    network: String,
    /// The token program of each mint that was asked about.
    programs: Mutex<HashMap<Address, Address>>,
}

#[derive(Deserialize)]
struct Stored {
    owner: String,
    /// The data, and the name of its encoding.
    data: (String, IgnoredAny),
}

impl Stored {
    fn bytes<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        BASE64_STANDARD.decode(&self.data.0).ok()?.get(at..at + N)?.try_into().ok()
    }
}

impl SolanaReader {
    /// Asks the node for its cluster.
    ///
    /// # Errors
    ///
    /// If it names none.
    pub async fn connect(endpoint: &Endpoint) -> Result<Self, BoxError> {
        let client = endpoint.patient_client(Family::SOLANA);
        Ok(Self { network: Rpc(&client).network().await?, client, programs: Mutex::default() })
    }

    fn rpc(&self) -> Rpc<'_> {
        Rpc(&self.client)
    }

    /// An account at a final slot, which is `slot` or a later one.
    async fn stored(&self, address: &Address, slot: u64) -> Result<At<Option<Stored>>, Error> {
        let config =
            json!({ "commitment": Commitment::Finalized, "encoding": "base64", "minContextSlot": slot });
        self.rpc().call("getAccountInfo", json!([base58(address), config])).await
    }

    async fn mint(&self, asset: &str) -> Result<Stored, Error> {
        self.stored(&address(asset)?, 0).await?.value.ok_or_else(|| Error::NoToken(asset.to_owned()))
    }

    async fn token_account(&self, account: &Account) -> Result<Address, Error> {
        let (mint, mut programs) = (address(&account.asset)?, self.programs.lock().await);
        let program = match programs.get(&mint) {
            Some(program) => *program,
            None => address(&self.mint(&account.asset).await?.owner)?,
        };
        programs.insert(mint, program);
        associated(&address(&account.recipient)?, &program, &mint)
            .ok_or_else(|| Error::NoAddress(account.recipient.clone()))
    }

    async fn slot(&self, commitment: Commitment) -> Result<u64, Error> {
        let config = json!([{ "commitment": commitment }]);
        Ok(self.rpc().call::<At<IgnoredAny>>("getLatestBlockhash", config).await?.context.slot)
    }

    async fn time(&self, slot: u64) -> Result<u64, Error> {
        let time = match self.rpc().call("getBlockTime", json!([slot])).await {
            Ok(Some(time)) => Some(time),
            _ => self.rpc().block(slot).await?.block_time,
        };
        seconds(time).ok_or(Error::Inconsistent("getBlock"))
    }
}

#[async_trait]
impl Reader for SolanaReader {
    fn network(&self) -> &str {
        &self.network
    }

    async fn tip(&self) -> Result<Tip, BoxError> {
        let final_block = self.slot(Commitment::Finalized).await?;
        let final_time = self.time(final_block).await?;
        let latest_block = self.slot(Commitment::Confirmed).await?;
        // Not every node dates a block before it is final.
        let latest_time = self.time(latest_block).await.unwrap_or(final_time);
        Ok(Tip { final_block, final_time, latest_block, latest_time })
    }

    async fn transaction(&self, hash: &str) -> Result<Lookup, BoxError> {
        let id = hash.trim();
        let status = if from_base58::<64>(id).is_some() { self.rpc().status(id).await? } else { None };
        let Some(status) = status.filter(|it| it.confirmation_status >= Some(Commitment::Confirmed)) else {
            return Ok(Lookup::Missing);
        };
        let is_final = status.confirmation_status == Some(Commitment::Finalized);
        if !status.err.is_null() {
            return Ok(Lookup::Failed { is_final });
        }
        let fetched = Fetched::ask(self.rpc(), id).await?.ok_or(Error::Inconsistent("getTransaction"))?;
        let time = match seconds(fetched.block_time) {
            Some(time) => time,
            None => self.time(status.slot).await?,
        };
        Ok(Lookup::Succeeded(Transaction {
            block: status.slot,
            time,
            is_final,
            transfers: fetched.transfers()?,
        }))
    }

    async fn token(&self, asset: &str) -> Result<Token, BoxError> {
        let [decimals] =
            self.mint(asset).await?.bytes(DECIMALS_AT).ok_or_else(|| Error::NoToken(asset.into()))?;
        Ok(Token { decimals, symbol: None })
    }

    fn spends(&self, hash: &str, _: &Transfer, authorization: &Authorization) -> Option<bool> {
        authorization.solana_message().map(|message| is_id_of(hash, message))
    }

    async fn plan(
        &self,
        account: &Account,
        _: &RangeInclusive<u64>,
        tip: &Tip,
    ) -> Result<(Cursor, u64), BoxError> {
        // A node has no old balances, so the listing starts at the slot of this one.
        let At { context, value } = self.stored(&self.token_account(account).await?, tip.final_block).await?;
        let balance = value.and_then(|stored| stored.bytes(AMOUNT_AT)).map_or(0, u64::from_le_bytes);
        let balance = Some(U256::from(balance));
        Ok((Cursor { block: context.slot, time: tip.final_time, balance, after: None }, 0))
    }

    async fn list(&self, listing: &Listing<'_>) -> Result<Stretch, BoxError> {
        Ok(listing::stretch(self, listing).await?)
    }
}

fn address(text: &str) -> Result<Address, Error> {
    from_base58(text.trim()).ok_or_else(|| Error::NoAddress(text.to_owned()))
}

fn seconds(time: Option<i64>) -> Option<u64> {
    time?.try_into().ok()
}
