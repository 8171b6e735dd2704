//! Accounts for each sale and each credit that the listing did not match.

mod strays;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};

use x402_idempotency::operator::{Operator, OperatorError};

use self::strays::Stray;
use crate::{
    booked::Booked,
    coverage::Absence,
    index::Index,
    nodes::Nodes,
    period::Period,
    progress::OnProgress,
    report::{Finding, Kind, Tally},
    scan::{Located, MOST_OPEN, Scan, TOO_MANY},
    survey::{Pages, Survey, Unresolved},
};

/// How many sales are looked up one by one where a node's list is not to be trusted.
const MOST_UNLISTED: usize = 1000;

pub(crate) struct Comparison<'a> {
    pub operator: &'a Operator,
    pub nodes: &'a Nodes,
    pub period: Period,
    pub progress: OnProgress<'a>,
    pub survey: Survey,
    pub scan: Scan<'a>,
    pub unresolved: Vec<Unresolved>,
    pub tally: Tally,
}

/// What is not accounted for yet.
#[derive(Default)]
struct Open {
    /// The transactions to look up, each with its sales of the period that did not match.
    transactions: BTreeMap<Located, Vec<Booked>>,
    /// Oldest first. Some are from just outside the period.
    without_hash: Vec<Booked>,
    /// The networks with more such sales than are held.
    overflowing: BTreeSet<String>,
    /// Sales whose payment was not found.
    absent: Vec<Booked>,
    strays: Vec<Stray>,
    sales: usize,
    unlisted: usize,
}

impl Comparison<'_> {
    pub async fn run(&mut self) -> Result<(), OperatorError> {
        let transactions = self.scan.unmatched.keys().map(|located| (located.clone(), Vec::new())).collect();
        let mut open = Open { transactions, ..Open::default() };
        let mut pages = Pages::new(self.operator, self.period.sales(), self.progress);
        while let Some(page) = pages.next().await? {
            page.into_iter().for_each(|sale| self.sort(sale, &mut open));
        }
        // Its memory is needed for the findings.
        self.survey.index = Index::default();
        self.look_up(&mut open).await?;
        self.explain_strays(&mut open);
        for sale in &open.absent {
            self.count_absent(sale, self.scan.coverage.absence(sale));
        }
        Ok(())
    }

    /// Counts a sale, or holds it back if that takes a closer look.
    fn sort(&mut self, sale: Booked, open: &mut Open) {
        let (matched, is_in_period) = (self.survey.index.take(&sale), self.period.has_sale(sale.time));
        let moves_nothing = sale.amount.is_some_and(|amount| amount.is_zero());
        let needs_a_transfer = !sale.is_passed && !moves_nothing;
        let no_node = self.nodes.of(&sale.network).err();
        if sale.transaction.is_none() && needs_a_transfer && no_node.is_none() {
            if open.without_hash.len() < MOST_OPEN {
                return open.without_hash.push(sale);
            }
            open.overflowing.insert(sale.network.clone());
            return self.count_absent(&sale, Absence::Unproven(TOO_MANY.into()));
        }
        if !is_in_period {
            return;
        }
        if let Some((number, amount)) = matched {
            let asset = Some(self.survey.accounts.all[number].account.asset.clone());
            return self.tally.add(Finding {
                asset,
                chain_amount: Some(amount),
                ..sale.finding(Kind::Matched)
            });
        }
        if let Some(error) = no_node.filter(|_| needs_a_transfer) {
            let reason =
                if sale.network.is_empty() { "the sale names no network".into() } else { error.to_string() };
            return self.count_absent(&sale, Absence::Unproven(reason));
        }

        let located = sale.transaction.clone().map(|hash| (sale.network.clone(), hash));
        let is_listed = located.as_ref().is_some_and(|located| self.scan.unmatched.contains_key(located));
        let Some(located) = located.filter(|_| is_listed || needs_a_transfer) else {
            return self.tally.add(sale.finding(if sale.is_passed { Kind::Passed } else { Kind::Matched }));
        };
        if !is_listed {
            match self.scan.coverage.absence(&sale) {
                Absence::Proven => {}
                Absence::Unproven(_) if open.unlisted < MOST_UNLISTED => open.unlisted += 1,
                absence => return self.count_absent(&sale, absence),
            }
        }
        if open.sales >= MOST_OPEN {
            return self.count_absent(&sale, Absence::Unproven(TOO_MANY.into()));
        }
        open.sales += 1;
        open.transactions.entry(located).or_default().push(sale);
    }

    fn count_absent(&mut self, sale: &Booked, absence: Absence) {
        if !self.period.has_sale(sale.time) {
            return;
        }
        let kind = match absence {
            Absence::Proven => Kind::LedgerOnly,
            Absence::TooNew => Kind::TooNew,
            Absence::Unproven(reason) => {
                self.scan.coverage.add_unchecked(sale, reason);
                Kind::Unchecked
            }
        };
        self.tally.add(sale.finding(kind));
    }
}
