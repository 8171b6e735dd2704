//! Explains the transfers that no sale names.

use std::collections::HashMap;

use x402_idempotency::store::Key;
use x402_idempotency_rpc::reading::Transfer;

use super::{Comparison, Open};
use crate::{
    booked::Booked,
    period::{payment_times, time_at},
    report::{Finding, Kind},
    scan::TOO_MANY,
    survey::Unresolved,
};

/// A final transfer to an account of the seller's.
pub(super) struct Stray {
    pub account: usize,
    pub transaction: String,
    pub time: u64,
    pub transfer: Transfer,
}

impl Comparison<'_> {
    /// The surest explanation goes first: a signature, then a sale with no hash, then an unresolved purchase's terms.
    pub(super) fn explain_strays(&mut self, open: &mut Open) {
        let mut strays = std::mem::take(&mut open.strays);
        strays.sort_by_key(|stray| stray.time);
        strays.retain(|stray| {
            let signer = self.signed_by(self.network_of(stray), &stray.transaction, &stray.transfer);
            signer.inspect(|at| self.count_unresolved(stray, *at)).is_none()
        });

        let mut by_payer = HashMap::<_, Vec<_>>::new();
        for sale in std::mem::take(&mut open.without_hash) {
            by_payer.entry(sale.payer.clone()).or_default().push(sale);
        }
        // A sale goes to a transfer that came in the usual time, if there is one.
        for may_be_late in [false, true] {
            strays.retain(|stray| !self.pays_sale_without_hash(stray, &mut by_payer, may_be_late));
        }
        open.absent.extend(by_payer.into_values().flatten());

        for stray in &strays {
            let watched = &self.survey.accounts.all[stray.account];
            let is_its = |purchase: &Unresolved| {
                let (terms, transfer) = (&purchase.terms, &stray.transfer);
                let is_named = terms.transaction.as_ref() == Some(&stray.transaction);
                self.fits(terms, stray)
                    && self.spends(purchase, &stray.transaction, transfer).is_none()
                    && (is_named
                        || (terms.payer.is_some() && payment_times(terms.time).contains(&stray.time)))
            };
            match (self.unresolved.iter().position(is_its), watched.kind_of(&stray.transfer)) {
                (Some(at), _) => self.count_unresolved(stray, at),
                (None, Kind::ChainOnly) if open.overflowing.contains(&watched.network) => {
                    self.scan.coverage.add_gap(&watched.network, None, 0..=self.period.end(), TOO_MANY);
                    self.count_stray(stray, Kind::Unchecked, None);
                }
                (None, Kind::ChainOnly)
                    if self.scan.coverage.may_be_in_flight(&watched.network, stray.time) =>
                {
                    self.count_stray(stray, Kind::TooNew, None);
                }
                (None, kind) => self.count_stray(stray, kind, None),
            }
        }
    }

    /// The purchase with no sale that the transfer is known to have paid.
    pub(super) fn signed_by(&self, network: &str, hash: &str, transfer: &Transfer) -> Option<usize> {
        self.unresolved.iter().position(|purchase| {
            purchase.terms.network == network
                && purchase.terms.may_be_to(&transfer.asset, &transfer.recipient)
                && self.spends(purchase, hash, transfer) == Some(true)
        })
    }

    fn spends(&self, purchase: &Unresolved, hash: &str, transfer: &Transfer) -> Option<bool> {
        if let Some(own) = purchase.terms.transaction.as_ref().filter(|_| purchase.is_paid) {
            return Some(own == hash && purchase.terms.may_cost(transfer.amount));
        }
        let reader = *self.nodes.of(&purchase.terms.network).ok()?.first()?;
        reader.spends(hash, transfer, purchase.authorization.as_ref()?)
    }

    fn pays_sale_without_hash(
        &mut self,
        stray: &Stray,
        by_payer: &mut HashMap<Option<String>, Vec<Booked>>,
        may_be_late: bool,
    ) -> bool {
        let is_its = |sale: &Booked| {
            let times = payment_times(sale.time);
            let is_in_time = stray.time <= *times.end() || (may_be_late && self.period.has_sale(sale.time));
            stray.time >= *times.start() && is_in_time && self.fits(sale, stray)
        };
        let sale = [&stray.transfer.sender, &None].into_iter().find_map(|payer| {
            let sales = by_payer.get_mut(payer)?;
            Some(sales.remove(sales.iter().position(is_its)?))
        });
        let Some(sale) = sale else { return false };
        if self.period.has_sale(sale.time) {
            let (asset, chain_amount) = (Some(stray.transfer.asset.clone()), Some(stray.transfer.amount));
            self.tally.add(Finding { asset, chain_amount, ..sale.finding(Kind::Matched) });
        }
        true
    }

    /// Anybody can log a transfer of nothing in a buyer's name.
    fn fits(&self, terms: &Booked, stray: &Stray) -> bool {
        let transfer = &stray.transfer;
        terms.network == self.network_of(stray)
            && terms.may_be_paid_by(transfer)
            && terms.may_cost(transfer.amount)
            && !transfer.amount.is_zero()
    }

    fn network_of(&self, stray: &Stray) -> &str {
        &self.survey.accounts.all[stray.account].network
    }

    fn count_unresolved(&mut self, stray: &Stray, at: usize) {
        let Unresolved { terms, is_paid, .. } = self.unresolved.remove(at);
        self.count_stray(stray, if is_paid { Kind::Unbooked } else { Kind::Unresolved }, Some(terms.key));
    }

    pub(super) fn count_stray(&mut self, stray: &Stray, kind: Kind, key: Option<Key>) {
        if self.period.overlaps(&(stray.time..=stray.time)) {
            self.tally.add(Finding {
                kind,
                time: time_at(stray.time),
                network: self.network_of(stray).to_owned(),
                asset: Some(stray.transfer.asset.clone()),
                recipient: Some(stray.transfer.recipient.clone()),
                payer: stray.transfer.sender.clone(),
                transaction: Some(stray.transaction.clone()),
                ledger_amount: None,
                chain_amount: Some(stray.transfer.amount),
                key,
            });
        }
    }
}
