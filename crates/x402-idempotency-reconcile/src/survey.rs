//! The first reading of the ledger: whom to look for on which chain, and an index of the sales.

use std::collections::{BTreeSet, HashMap};

use x402_idempotency::{
    Authorization,
    ledger::{Filter, Sale},
    operator::{Operator, OperatorError},
};
use x402_idempotency_rpc::reading::Lookup;

use crate::{
    accounts::Accounts,
    booked::Booked,
    index::Index,
    nodes::Nodes,
    period::{Period, seconds, time_at},
    progress::{OnProgress, Progress},
};

/// How many pages of earlier sales are searched for accounts, and how many accounts are taken from them.
const EARLIER_PAGES: u64 = 8;
const EARLIER_ACCOUNTS: usize = 20;
/// A network needs a node for this many seconds after its last sale.
const IN_USE_FOR: u64 = 30 * 24 * 3600;
/// How many sales of a network that name no account have theirs looked up.
const ACCOUNT_LOOKUPS: usize = 10;

/// A purchase that may have been paid, and has no sale yet.
pub(crate) struct Unresolved {
    pub terms: Booked,
    pub authorization: Option<Authorization>,
    /// Whether it only waits for the ledger.
    pub is_paid: bool,
}

#[derive(Default)]
pub(crate) struct Survey {
    pub accounts: Accounts,
    pub index: Index,
    /// The networks to look at, some of which may have no node.
    pub networks: BTreeSet<String>,
}

impl Survey {
    pub async fn make(
        operator: &Operator,
        nodes: &Nodes,
        period: Period,
        unresolved: &[Unresolved],
        progress: OnProgress<'_>,
    ) -> Result<Self, OperatorError> {
        let (mut survey, mut lookups) = (Self::default(), HashMap::<String, usize>::new());
        let (served, mut pages) = (nodes.networks(), Pages::new(operator, period.sales(), progress));
        while let Some(page) = pages.next().await? {
            for sale in &page {
                if !survey.learn(sale, &served) {
                    continue;
                }
                survey.index.add(sale);
                if sale.transaction.is_some() && (sale.asset.is_none() || sale.recipient.is_none()) {
                    let count = lookups.entry(sale.network.clone()).or_default();
                    *count += 1;
                    if *count <= ACCOUNT_LOOKUPS {
                        survey.learn_from_chain(nodes, sale).await;
                    }
                }
            }
        }
        survey.index.sort();
        for purchase in unresolved {
            survey.learn(&purchase.terms, &served);
        }
        survey.learn_from_earlier(operator, period, &served).await?;

        Ok(survey)
    }

    /// Notes a sale's network and account, and says whether a node serves them.
    fn learn(&mut self, sale: &Booked, served: &BTreeSet<&str>) -> bool {
        let is_served = served.contains(&*sale.network);
        let needs_a_node = !sale.is_passed && !sale.network.is_empty();
        if (is_served || needs_a_node) && !self.networks.contains(&sale.network) {
            self.networks.insert(sale.network.clone());
        }
        if is_served {
            self.accounts.learn(sale);
        }
        is_served
    }

    /// A v1 payment on a plain route names no token and no recipient, but its transaction does.
    async fn learn_from_chain(&mut self, nodes: &Nodes, sale: &Booked) {
        let hash = sale.transaction.as_deref().unwrap_or_default();
        let Ok(Lookup::Succeeded(found)) = nodes.transaction(&sale.network, hash).await else { return };
        let transfers = found.transfers.into_iter();
        let fitting: Vec<_> =
            transfers.filter(|it| sale.may_be_paid_by(it) && sale.may_cost(it.amount)).collect();
        // In a batch, the others can be to other sellers.
        if let [only] = &fitting[..] {
            let (asset, recipient) = (Some(only.asset.clone()), Some(only.recipient.clone()));
            self.accounts.learn(&Booked { asset, recipient, amount: Some(only.amount), ..sale.clone() });
        }
    }

    /// If every payment of the period went round the books, only earlier sales say where to look.
    async fn learn_from_earlier(
        &mut self,
        operator: &Operator,
        period: Period,
        served: &BTreeSet<&str>,
    ) -> Result<(), OperatorError> {
        let (mut filter, most) = (Filter::default(), self.accounts.all.len() + EARLIER_ACCOUNTS);
        filter.until = period.sales().since;
        let end = filter.until.map_or(0, seconds);
        // From an hour back, four times as far each time, and lastly from the beginning.
        let starts = (0..EARLIER_PAGES).map(|page| end.saturating_sub(3600 << (2 * page))).chain([0]);
        for start in starts {
            filter.since = Some(time_at(start));
            for sale in operator.sales(&filter, None).await?.iter().rev().map(Booked::of) {
                let is_wanted = match served.contains(&*sale.network) {
                    true => self.accounts.all.len() < most,
                    false => seconds(sale.time) + IN_USE_FOR >= end,
                };
                if is_wanted {
                    self.learn(&sale, served);
                }
            }
            filter.until = filter.since;
        }
        Ok(())
    }
}

pub(crate) async fn unresolved(operator: &Operator) -> Result<Vec<Unresolved>, OperatorError> {
    let (mut purchases, mut after) = (Vec::new(), None);
    loop {
        let page = operator.unresolved(after).await?;
        let mut open: Vec<_> = page.purchases().iter().collect();
        for purchase in page.unbooked() {
            // The ledger may have its sale, and lack only the delivery.
            let mut filter = Filter::default();
            filter.id = Some(purchase.as_sale().id);
            open.extend(operator.sales(&filter, None).await?.is_empty().then_some(purchase));
        }
        purchases.extend(open.into_iter().map(|purchase| Unresolved {
            terms: Booked::of(&purchase.known_sale()),
            authorization: purchase.authorization(),
            is_paid: purchase.awaits_ledger(),
        }));
        after = page.next();
        if after.is_none() {
            return Ok(purchases);
        }
    }
}

/// Reads sales a page at a time.
pub(crate) struct Pages<'a> {
    operator: &'a Operator,
    filter: Filter,
    progress: OnProgress<'a>,
    last: Option<Sale>,
    read: u64,
}

impl<'a> Pages<'a> {
    pub fn new(operator: &'a Operator, filter: Filter, progress: OnProgress<'a>) -> Self {
        Self { operator, filter, progress, last: None, read: 0 }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Booked>>, OperatorError> {
        let mut page = self.operator.sales(&self.filter, self.last.as_ref()).await?;
        let sales: Vec<_> = page.iter().map(Booked::of).collect();
        (self.last, self.read) = (page.pop(), self.read + sales.len() as u64);
        (self.progress)(Progress::Ledger { sales: self.read });
        Ok(self.last.is_some().then_some(sales))
    }
}
