//! What a transaction moved, going by its token balances. Those show a smart wallet's transfers too.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use x402_idempotency_rpc::reading::{Account, Transfer, U256};

use crate::{
    error::Error,
    rpc::{Balance, Balances, Commitment, Rpc},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Fetched {
    pub block_time: Option<i64>,
    meta: Meta,
    #[serde(default)]
    transaction: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta {
    #[serde(flatten)]
    balances: Balances,
    #[serde(default)]
    loaded_addresses: Value,
}

impl Fetched {
    /// `None` proves nothing: a node also says it when its archive fails.
    pub async fn ask(rpc: Rpc<'_>, id: &str) -> Result<Option<Self>, Error> {
        let config = json!({ "commitment": Commitment::Confirmed, "encoding": "json", "maxSupportedTransactionVersion": 1 });
        rpc.call("getTransaction", json!([id, config])).await
    }

    pub fn transfers(&self) -> Result<Vec<Transfer>, Error> {
        let Balances { pre_token_balances: before, post_token_balances: after } = &self.meta.balances;
        let mut gains = BTreeMap::<&str, BTreeMap<&str, i128>>::new();
        for (balances, sign) in [(before, -1), (after, 1)] {
            for balance in balances {
                let owner = balance.owner.as_deref().ok_or(Error::Inconsistent("getTransaction"))?;
                *gains.entry(&balance.mint).or_default().entry(owner).or_default() +=
                    sign * i128::from(amount(balance)?);
            }
        }
        let mut transfers = Vec::new();
        for (mint, gains) in gains {
            let side = |sign| -> Vec<_> {
                let owners = gains.iter().filter(|(_, gain)| gain.signum() == sign);
                owners.map(|(owner, gain)| (*owner, gain.unsigned_abs())).collect()
            };
            let (senders, recipients) = (side(-1), side(1));
            let is_sponsored = |sender: &str| self.has_signed_for_free(sender);
            let mut add = |sender: Option<&str>, recipient: &str, amount: u128| {
                transfers.push(Transfer {
                    asset: mint.to_owned(),
                    sender: sender.map(str::to_owned),
                    recipient: recipient.to_owned(),
                    amount: U256::from(amount),
                    is_authorized: sender.map_or(senders.iter().any(|it| is_sponsored(it.0)), is_sponsored),
                    nonce: None,
                });
            };
            let sent: u128 = senders.iter().map(|(_, amount)| amount).sum();
            match (&senders[..], &recipients[..]) {
                ([(sender, _)], _) => {
                    recipients.iter().for_each(|(to, amount)| add(Some(sender), to, *amount))
                }
                (_, [(to, received)]) if *received == sent => {
                    senders.iter().for_each(|(sender, amount)| add(Some(sender), to, *amount));
                }
                _ => recipients.iter().for_each(|(to, amount)| add(None, to, *amount)),
            }
        }
        Ok(transfers)
    }

    /// What the token account at `address` held before and after, if the transaction shows that.
    pub fn held(&self, account: &Account, address: &str) -> Result<Option<(U256, U256)>, Error> {
        let held = |balances: &[Balance]| {
            let is_it = |it: &&Balance| match it.account_index.and_then(|index| self.account(index)) {
                Some(named) => named == address,
                None => it.mint == account.asset && it.owner.as_ref() == Some(&account.recipient),
            };
            balances.iter().find(is_it).map(|it| amount(it).map(U256::from)).transpose()
        };
        let Balances { pre_token_balances, post_token_balances } = &self.meta.balances;
        // An account that the transaction opens or closes is on one side only.
        Ok(match (held(pre_token_balances)?, held(post_token_balances)?) {
            (None, None) => None,
            (before, after) => Some((before.unwrap_or_default(), after.unwrap_or_default())),
        })
    }

    /// The signers come first among the accounts, and the first of them pays the fee.
    fn has_signed_for_free(&self, owner: &str) -> bool {
        let signers = self.transaction["message"]["header"]["numRequiredSignatures"].as_u64().unwrap_or(0);
        (1..signers.min(u8::MAX.into()) as usize).any(|index| self.account(index) == Some(owner))
    }

    /// The accounts of lookup tables come after the message's own, the writable ones first.
    fn account(&self, index: usize) -> Option<&str> {
        let loaded = &self.meta.loaded_addresses;
        let lists = [&self.transaction["message"]["accountKeys"], &loaded["writable"], &loaded["readonly"]];
        lists.into_iter().filter_map(Value::as_array).flatten().nth(index)?.as_str()
    }
}

fn amount(balance: &Balance) -> Result<u64, Error> {
    balance.ui_token_amount.amount.parse().map_err(|_| Error::Inconsistent("getTransaction"))
}
