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

/// Bounds the search for the sales that add up to one payer's refund.
const MOST_STEPS: usize = 200_000;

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

    /// Finds the owed sales that `transaction` refunds, and changes nothing. What it paid to each payer goes to the
    /// oldest of that payer's sales that add up to it, or else to the oldest that it covers in full.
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
                let (mut sales, mut amounts) = (Vec::new(), Vec::new());
                self.for_each_sale(&owed, |sale| {
                    if let Some(amount) =
                        Amount::of(&sale.amount).filter(|it| *it > Amount::ZERO && *it <= left)
                        && is_for(&credit, &network, &sale)
                        && !is_too_early(&paid, &sale)
                    {
                        sales.push(sale);
                        amounts.push(amount);
                    }
                })
                .await?;
                for index in covered(&amounts, left) {
                    left = left.saturating_sub(amounts[index]);
                    batch.refunds.push(Refund::new(
                        sales[index].clone(),
                        transaction,
                        Some(amounts[index]),
                        paid.time,
                    ));
                }
                batch.unmatched.extend((left > Amount::ZERO).then_some(Credit { amount: left, ..credit }));
            }
            return Ok(batch);
        }
        Err(failure)
    }
}

/// Which `amounts` a refund of `paid` is for. A sale that is recovered after the file was written takes its place
/// among the old ones, so the oldest may not be those.
fn covered(amounts: &[Amount], paid: Amount) -> Vec<usize> {
    let mut left = paid;
    let mut fits = |amount: Amount| (amount <= left).then(|| left = left.saturating_sub(amount)).is_some();
    let oldest: Vec<_> = (0..amounts.len()).filter(|index| fits(amounts[*index])).collect();
    if left == Amount::ZERO { oldest } else { adding_up_to(amounts, paid).unwrap_or(oldest) }
}

fn adding_up_to(amounts: &[Amount], paid: Amount) -> Option<Vec<usize>> {
    // Each rest that some of the amounts leave, with the last of those and the rest before it.
    let (mut rests, mut steps) = (BTreeMap::from([(paid, None)]), 0);
    for (index, amount) in amounts.iter().enumerate() {
        steps += rests.len();
        if steps > MOST_STEPS || rests.contains_key(&Amount::ZERO) {
            break;
        }
        for rest in rests.range(*amount..).map(|(rest, _)| *rest).collect::<Vec<_>>() {
            rests.entry(rest.saturating_sub(*amount)).or_insert(Some((index, rest)));
        }
    }
    let taken = std::iter::successors(*rests.get(&Amount::ZERO)?, |(_, before)| rests[before]);
    let mut indexes: Vec<_> = taken.map(|(index, _)| index).collect();
    indexes.reverse();
    Some(indexes)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refund_goes_to_the_oldest_sales_that_add_up_to_it() {
        let amount = |units: u64| Amount::parse(&units.to_string()).unwrap();
        let powers: Vec<u64> = (1..60).map(|power| 1 << power).collect();
        for (owed, paid, expected) in [
            (&[5, 5, 5][..], 10, &[0, 1][..]),
            (&[2, 5], 5, &[1]),
            (&[3, 2, 4, 4], 7, &[0, 2]),
            (&[5, 5], 8, &[0]),
            (&powers, 7, &[0, 1]),
        ] {
            assert_eq!(
                covered(&owed.iter().copied().map(amount).collect::<Vec<_>>(), amount(paid)),
                expected,
                "{owed:?}"
            );
        }
        let endless: Vec<_> = powers.into_iter().map(amount).collect();
        assert_eq!(covered(&endless, amount(u64::MAX)).len(), endless.len());
    }
}
