//! Compares all the sales of a transaction with all its transfers.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use x402_idempotency::{
    ledger::Filter,
    operator::{Operator, OperatorError},
};
use x402_idempotency_rpc::reading::{Account, Lookup, Transaction, Transfer, U256};

use super::{Comparison, Open, strays::Stray};
use crate::{
    booked::Booked,
    coverage::Absence,
    nodes::Nodes,
    pairing::{Paid, is_same_source, pair},
    progress::Progress,
    report::{Finding, Kind},
    scan::Located,
    survey::Pages,
};

const AT_ONCE: usize = 8;
/// After this many failures in a row, a network's nodes are asked no more.
const MOST_FAILURES: usize = 16;

const CONTRADICTS: &str = "the node lists a transfer, and has no final transaction for it";
const LEFT_OUT: &str = "the node's list leaves out a transfer that it knows of";
const NOT_WATCHED: &str = "no sale names this recipient, so its other transfers were not listed";

/// What the node says of a transaction, and every sale that names it.
type Answer = (Result<Lookup, String>, Vec<Booked>);

impl Comparison<'_> {
    pub(super) async fn look_up(&mut self, open: &mut Open) -> Result<(), OperatorError> {
        let (total, mut failures) = (open.transactions.len(), BTreeMap::<String, (usize, String)>::new());
        while !open.transactions.is_empty() {
            (self.progress)(Progress::Transactions { done: total - open.transactions.len(), total });
            let batch: Vec<_> = std::iter::from_fn(|| open.transactions.pop_first()).take(AT_ONCE).collect();
            let mut asking = Vec::new();
            for (located, _) in &batch {
                let failure = failures.get(&located.0).filter(|(count, _)| *count >= MOST_FAILURES);
                asking.push(ask(
                    self.operator,
                    self.nodes,
                    located,
                    failure.map(|(_, reason)| reason.clone()),
                ));
            }
            let answers = try_join_all(asking).await?;
            for ((located, sales), answer) in batch.into_iter().zip(answers) {
                let (count, reason) = failures.entry(located.0.clone()).or_default();
                match &answer.0 {
                    Ok(_) => *count = 0,
                    Err(error) => (*count, *reason) = (*count + 1, error.clone()),
                }
                self.judge(&located, sales, answer, open);
            }
        }
        Ok(())
    }

    fn judge(&mut self, located: &Located, sales: Vec<Booked>, (lookup, all): Answer, open: &mut Open) {
        let listed_in = self.scan.unmatched.get(located).cloned();
        let reason = match lookup {
            Ok(Lookup::Succeeded(found)) if found.is_final => {
                return self.compare(located, sales, all, found, open);
            }
            Err(reason) => {
                self.scan.was_cut_off = true;
                reason
            }
            Ok(_) if listed_in.is_some() => CONTRADICTS.to_owned(),
            Ok(Lookup::Missing) => return open.absent.extend(sales),
            Ok(Lookup::Failed { is_final: true }) => {
                return sales.iter().for_each(|sale| self.count_absent(sale, Absence::Proven));
            }
            Ok(_) => return sales.iter().for_each(|sale| self.count_absent(sale, Absence::TooNew)),
        };
        if let Some(times) = listed_in {
            self.scan.coverage.add_gap(&located.0, None, times, &reason);
        }
        sales.iter().for_each(|sale| self.count_absent(sale, Absence::Unproven(reason.clone())));
    }

    /// Of `all` its sales, those that are not among `unmatched` are counted already, or belong to another period.
    fn compare(
        &mut self,
        located: &Located,
        unmatched: Vec<Booked>,
        mut all: Vec<Booked>,
        Transaction { block, time, mut transfers, .. }: Transaction,
        open: &mut Open,
    ) {
        let (network, hash) = located;
        all.retain(|sale| sale.network == *network && unmatched.iter().all(|other| other.id != sale.id));
        let others = all.len();
        all.extend(unmatched);
        // Of two equal transfers, a sale must not get the one that an unresolved purchase signed.
        transfers.sort_by_cached_key(|transfer| self.signed_by(network, hash, transfer).is_some());
        let paid = pair(&all, &mut transfers);
        let splits =
            paid.iter().filter_map(|it| if let Paid::Split(share) = it { Some(share) } else { None });
        let splits: Vec<_> = splits.cloned().collect();

        let was_listed = others > 0 || self.scan.unmatched.contains_key(located);
        for (sale, paid) in all.iter().zip(paid).skip(others) {
            let (kind, transfer) = match paid {
                Paid::InFull(transfer) | Paid::Split(transfer) => (Kind::Matched, transfer),
                Paid::OtherAmount(transfer) if sale.is_passed => (Kind::Passed, transfer),
                Paid::OtherAmount(transfer) => (Kind::Amount, transfer),
                Paid::Not => {
                    self.tally.add(sale.finding(match sale.amount {
                        _ if sale.may_be_escrowed => Kind::Passed,
                        Some(U256::ZERO) => Kind::Matched,
                        _ => Kind::LedgerOnly,
                    }));
                    continue;
                }
            };
            if !was_listed {
                self.explain_omission(network, &transfer, block, time);
            }
            let Transfer { asset, recipient, amount, .. } = transfer;
            let (asset, recipient) = (Some(asset), Some(recipient));
            self.tally.add(Finding { asset, recipient, chain_amount: Some(amount), ..sale.finding(kind) });
        }
        for transfer in transfers {
            if let Some(account) = self.survey.accounts.number(network, &transfer.asset, &transfer.recipient)
            {
                let stray = Stray { account, transaction: hash.clone(), time, transfer };
                if splits.iter().any(|share| is_same_source(share, &stray.transfer)) {
                    self.count_stray(&stray, Kind::Passed, None);
                } else {
                    open.strays.push(stray);
                }
            }
        }
    }

    /// A transfer that no list had is fine only if its block was not asked for, or its list was in doubt anyway.
    fn explain_omission(&mut self, network: &str, transfer: &Transfer, block: u64, time: u64) {
        let account = Account { asset: transfer.asset.clone(), recipient: transfer.recipient.clone() };
        let (times, scan) = (self.period.block_times(), &mut self.scan);
        let reason = match self.survey.accounts.number(network, &account.asset, &account.recipient) {
            None => NOT_WATCHED,
            Some(number) => {
                let was_asked = scan.listed.get(&number).is_some_and(|blocks| blocks.contains(&block));
                if !was_asked || !times.contains(&time) || scan.coverage.has_gap(network, &account, time) {
                    return;
                }
                scan.doubted.push(number);
                LEFT_OUT
            }
        };
        scan.coverage.add_gap(network, Some(&account), 0..=self.period.end().max(time), reason);
    }
}

async fn ask(
    operator: &Operator,
    nodes: &Nodes,
    (network, hash): &Located,
    failure: Option<String>,
) -> Result<Answer, OperatorError> {
    let lookup = match failure {
        Some(reason) => Err(reason),
        None => nodes.transaction(network, hash).await.map_err(|error| error.to_string()),
    };
    let (mut filter, mut sales) = (Filter::default(), Vec::new());
    filter.transaction = Some(hash.clone());
    let mut pages = Pages::new(operator, filter, &|_| {});
    while matches!(lookup, Ok(Lookup::Succeeded(_)))
        && let Some(page) = pages.next().await?
    {
        sales.extend(page);
    }
    Ok((lookup, sales))
}
