//! Refunds in bulk: the file for a wallet's batch tool, and the transaction that comes of it.

use std::{collections::BTreeMap, time::SystemTime};

use super::{
    actions::Operator,
    error::{Mismatch, OperatorError},
    refund::{Refund, credits, is_for, is_too_early, left_of},
};
use crate::{
    base::Key,
    books::{Amount, ChainReader, Credit, Filter, Tokens, search_form},
    purchase::Sale,
};

/// The refunds that are owed on one network.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Payout {
    /// The network, or an empty text for the sales that have none.
    pub network: String,
    /// One for each payer and asset.
    pub lines: Vec<PayoutLine>,
    /// The keys of the sales that are on no line, because their amount, payer or asset is unknown or malformed.
    pub left_out: Vec<Key>,
    /// The keys of the sales on the lines that are fulfilled, whose buyers have what the hook gave.
    pub fulfilled: Vec<Key>,
}

/// What one payer is owed in one asset.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PayoutLine {
    /// The token's address.
    pub asset: String,
    /// The payer's address.
    pub payer: String,
    /// The sum of its sales.
    pub amount: Amount,
    /// How many they are.
    pub sales: u64,
}

/// What one transaction refunds.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Batch {
    /// The refunds to [record](Operator::record_refund).
    pub refunds: Vec<Refund>,
    /// How many sales have it as their refund already.
    pub recorded: usize,
    /// What it paid beyond those. A sale may have been delivered since the payout file was written.
    pub unmatched: Vec<Credit>,
}

impl Payout {
    /// The file, with amounts in tokens. On an EVM chain it has the columns of Safe's CSV Airdrop, and elsewhere
    /// only `token_address,receiver,amount`.
    ///
    /// # Errors
    ///
    /// If the decimals of a token are not known, since a guess would send the wrong amount.
    pub async fn to_csv(&self, tokens: &Tokens) -> Result<String, OperatorError> {
        let is_evm = is_evm(&self.network);
        let [heading, kind, id_heading, id] =
            if is_evm { ["token_type,", "erc20,", ",id", ","] } else { [""; 4] };
        let mut csv = format!("{heading}token_address,receiver,amount{id_heading}\n");
        for PayoutLine { asset, payer, amount, .. } in &self.lines {
            let decimals = tokens.find(Some(&self.network), Some(asset)).await.decimals;
            let unknown = || OperatorError::Chain(format!("no node gave the decimals of {asset}").into());
            csv +=
                &format!("{kind}{asset},{payer},{}{id}\n", amount.in_tokens(decimals.ok_or_else(unknown)?));
        }
        Ok(csv)
    }
}

impl Operator {
    /// Adds up the refunds that are owed for the sales before `until`, for each network. It takes no other filter,
    /// because [`check_batch`](Self::check_batch) counts what was paid towards a payer's oldest sales.
    ///
    /// A response that is on its way counts as undelivered, so leave the last minutes out.
    pub async fn payouts(&self, until: SystemTime) -> Result<Vec<Payout>, OperatorError> {
        let mut networks = BTreeMap::<String, (Payout, BTreeMap<_, PayoutLine>)>::new();
        self.for_each_sale(&Filter { undelivered: true, until: Some(until), ..Filter::default() }, |sale| {
            let (payout, lines) = networks.entry(sale.network.clone().unwrap_or_default()).or_default();
            let Some(line) = line_of(&sale) else { return payout.left_out.push(sale.key) };
            if line.amount > Amount::ZERO {
                payout.fulfilled.extend(sale.fulfilled.then_some(sale.key));
                let name = (line.asset.clone(), line.payer.clone());
                let sum = lines.entry(name).or_insert(PayoutLine { amount: Amount::ZERO, sales: 0, ..line });
                sum.amount += line.amount;
                sum.sales += 1;
            }
        })
        .await?;
        let whole = |(network, (payout, lines)): (_, (_, BTreeMap<_, _>))| Payout {
            network,
            lines: lines.into_values().collect(),
            ..payout
        };
        Ok(networks.into_iter().map(whole).collect())
    }

    /// Finds the owed sales that `transaction` refunds, and changes nothing. What it paid to each payer goes to that
    /// payer's oldest sales first, and only to those that it covers in full.
    pub async fn check_batch(
        &self,
        transaction: &str,
        chain: &dyn ChainReader,
    ) -> Result<Batch, OperatorError> {
        let transaction = transaction.trim();
        let recorded = self.refunded_in(transaction).await?;
        let mut failure = OperatorError::from(Mismatch::NotFound);
        for network in chain.networks().await.map_err(OperatorError::Chain)? {
            let paid = match chain.paid(&network, transaction).await {
                Ok(Some(paid)) => paid,
                Ok(None) => continue,
                Err(error) => {
                    failure = OperatorError::Chain(error);
                    continue;
                }
            };
            let mut batch = Batch { recorded: recorded.len(), ..Batch::default() };
            for credit in credits(&paid) {
                let mut left = left_of(&credit, &network, &recorded);
                let owed =
                    Filter { payer: Some(credit.receiver.clone()), undelivered: true, ..Filter::default() };
                self.for_each_sale(&owed, |sale| {
                    let amount = Amount::of(&sale.amount).filter(|it| *it > Amount::ZERO && *it <= left);
                    if let Some(amount) = amount
                        && is_for(&credit, &network, &sale)
                        && !is_too_early(&paid, &sale)
                    {
                        left = left.saturating_sub(amount);
                        batch.refunds.push(Refund::new(sale, transaction, Some(amount), paid.time));
                    }
                })
                .await?;
                batch.unmatched.extend((left > Amount::ZERO).then_some(Credit { amount: left, ..credit }));
            }
            return Ok(batch);
        }
        Err(failure)
    }
}

fn line_of(sale: &Sale) -> Option<PayoutLine> {
    let network = sale.network.as_deref()?;
    let (asset, payer) =
        (address(network, sale.asset.as_deref()?)?, address(network, sale.payer.as_deref()?)?);
    Some(PayoutLine { asset, payer, amount: Amount::of(&sale.amount)?, sales: 1 })
}

/// A wallet acts on the file, so no text that could add a cell or a line, or be looked up as a name, gets into it.
fn address(network: &str, text: &str) -> Option<String> {
    if is_evm(network) {
        let digits = search_form(text);
        (digits.len() == 40 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .then(|| format!("0x{digits}"))
    } else {
        let is_solana = network.starts_with("solana:") && bs58::decode(text).onto(&mut [0; 32]) == Ok(32);
        is_solana.then(|| text.to_owned())
    }
}

fn is_evm(network: &str) -> bool {
    network.starts_with("eip155:")
}
