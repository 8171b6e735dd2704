use std::{
    collections::VecDeque,
    hash::{BuildHasher, RandomState},
    sync::Mutex,
    time::Duration,
};

use tokio::time::timeout;
use x402_idempotency::{
    Authorization, Receipt,
    ledger::{Filter, search_form},
    operator::Operator,
};

use crate::lock::lock;

const MAX_DOUBTS: usize = 1024;
const MAX_TRANSACTIONS: usize = 65_536;
const LEDGER_TIMEOUT: Duration = Duration::from_secs(2);

/// Whether the app's paywall calls the proxy, as far as that has shown. A paywall picks its facilitator by network.
pub(crate) struct Wiring {
    /// What the paywall should take for its facilitator, in words for a log.
    pub(crate) url: String,
    pub(crate) doubts: Mutex<Doubts>,
    operator: Operator,
    /// The latest that the paywall was told of. The ledger learns of them later, and there may be none.
    transactions: Mutex<VecDeque<u64>>,
    hasher: RandomState,
}

/// A route, with a network and a scheme. A buyer writes all three, so only their hashes are kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PaidRoute {
    network: u64,
    rest: u64,
}

/// Where the paywall may go round the proxy, so that payments are [tried first](crate::trial).
#[derive(Default)]
pub(crate) struct Doubts {
    /// Each had a receipt that nothing explains. A buyer can cause that, so it counts only in its own route.
    suspected: VecDeque<PaidRoute>,
    /// Each also has a paywall that made no call. That counts for the whole network, and is never dropped for room.
    confirmed: Vec<PaidRoute>,
    /// Whether one could not be kept, which puts every network in doubt.
    has_overflowed: bool,
}

impl Wiring {
    pub(crate) fn new(url: String, operator: Operator) -> Self {
        let (doubts, transactions, hasher) = Default::default();
        Self { url, doubts, operator, transactions, hasher }
    }

    pub(crate) fn route(&self, payment: &Authorization, route: impl std::hash::Hash) -> PaidRoute {
        let network = self.hasher.hash_one(payment.network());
        PaidRoute { network, rest: self.hasher.hash_one((payment.scheme(), route)) }
    }

    /// Notes a transaction that the paywall is told of, and so may repeat.
    pub(crate) fn remember(&self, transaction: &str) {
        let mut transactions = lock(&self.transactions);
        if transactions.len() >= MAX_TRANSACTIONS {
            transactions.pop_front();
        }
        transactions.push_back(self.hasher.hash_one(search_form(transaction)));
    }

    /// Whether `receipt` is plainly one that the app repeats or relays, and not of `payment`.
    pub(crate) fn is_of_another(&self, payment: &Authorization, receipt: &Receipt) -> bool {
        // On Solana a facilitator may name another of the transaction's accounts.
        let payers = receipt.payer().zip(payment.payer()).filter(|_| payment.solana_message().is_none());
        // Under v1 it has a short name.
        let network = receipt.network().filter(|name| name.contains(':'));
        let is_known = |hash| lock(&self.transactions).contains(&self.hasher.hash_one(search_form(hash)));
        payers.is_some_and(|(theirs, ours)| search_form(theirs) != search_form(ours))
            || network.is_some_and(|theirs| theirs != payment.network())
            || receipt.transaction().is_some_and(is_known)
    }

    /// Whether `receipt` may be of `payment`, and is in no sale.
    pub(crate) async fn is_unexplained(&self, payment: &Authorization, receipt: &Receipt) -> bool {
        if self.is_of_another(payment, receipt) {
            return false;
        }
        let Some(transaction) = receipt.transaction() else { return true };
        let mut filter = Filter::default();
        filter.transaction = Some(transaction.to_owned());
        let booked = timeout(LEDGER_TIMEOUT, self.operator.sales(&filter, None)).await;
        !matches!(booked, Ok(Ok(sales)) if !sales.is_empty())
    }
}

impl Doubts {
    pub(crate) fn is_empty(&self) -> bool {
        self.suspected.is_empty() && self.confirmed.is_empty() && !self.has_overflowed
    }

    pub(crate) fn came_from(&self, route: PaidRoute) -> bool {
        self.suspected.contains(&route) || self.confirmed.contains(&route)
    }

    pub(crate) fn cover_network_of(&self, route: PaidRoute) -> bool {
        self.has_overflowed || self.confirmed.iter().any(|it| it.network == route.network)
    }

    pub(crate) fn suspect(&mut self, route: PaidRoute) {
        if !self.came_from(route) {
            self.suspected.truncate(MAX_DOUBTS - 1);
            self.suspected.push_front(route);
        }
    }

    pub(crate) fn confirm(&mut self, route: PaidRoute) {
        self.clear(route);
        match self.confirmed.len() < MAX_DOUBTS {
            true => self.confirmed.push(route),
            false => self.has_overflowed = true,
        }
    }

    /// The paywall in this route has called. Another route may have another paywall.
    pub(crate) fn clear(&mut self, route: PaidRoute) {
        self.suspected.retain(|it| *it != route);
        self.confirmed.retain(|it| *it != route);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_crowd_of_doubts_ends_a_confirmed_one_or_grows_without_bound() {
        let (mut doubts, route) = (Doubts::default(), |network| PaidRoute { network, rest: 0 });
        let crowd = (1..=2 * MAX_DOUBTS as u64).map(route);
        doubts.confirm(route(0));
        crowd.clone().for_each(|it| doubts.suspect(it));
        assert!(doubts.came_from(route(0)) && !crowd.clone().any(|it| doubts.cover_network_of(it)));

        crowd.clone().for_each(|it| doubts.confirm(it));
        assert!(doubts.came_from(route(0)) && crowd.clone().all(|it| doubts.cover_network_of(it)));
        assert!(doubts.suspected.len() <= MAX_DOUBTS && doubts.confirmed.len() <= MAX_DOUBTS);
    }
}
