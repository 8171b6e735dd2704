//! The ledger agrees with the chain.

use super::Audit;
use crate::history::Booked;

pub(super) fn wrong_ledger(audit: &Audit<'_>) -> Vec<String> {
    let (history, mut faults) = (audit.history, Vec::new());
    if !audit.plan.settings.has_ledger || history.aftermath.stray_calls > 0 {
        return faults;
    }
    let mut sold: Vec<_> = history.sales.iter().map(|sale| sale.transaction).collect();
    let mut paid: Vec<_> = history.transfers.iter().map(|transfer| Some(transfer.presentation)).collect();
    sold.sort();
    paid.sort();
    if sold != paid {
        faults.push(format!("the sales are of {sold:?}, and the transfers are {paid:?}"));
    }
    for transfer in history.transfers.iter().filter(|_| audit.plan.settings.has_hook) {
        let mut calls = history.fulfilments.iter().filter(|(of, _)| *of == Some(transfer.presentation));
        if calls.next().is_none_or(|(_, at)| *at < transfer.at) {
            faults.push(format!("t{} was not fulfilled after it paid", transfer.presentation));
        }
    }
    let is_false = |sale: &&Booked| {
        let mut deliveries = history.exchanges.iter().filter(|exchange| {
            audit.is_delivery(exchange)
                && exchange.offered.is_some_and(|offer| offer.receipt == sale.transaction)
        });
        let is_unknown = sale.delivered.is_none() && audit.plan.is_guarded();
        sale.is_orphaned
            || !sale.is_complete
            || sale.price != sale.transaction.map(|transaction| audit.terms_paid(transaction).price)
            || is_unknown
            || (sale.delivered == Some(true) && deliveries.next().is_none())
    };
    faults.extend(history.sales.iter().filter(is_false).map(|sale| format!("a false sale: {sale:?}")));
    faults
}
