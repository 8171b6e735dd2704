//! The figures of a period, and what waits for the seller.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use super::{actions::Operator, error::OperatorError, inspection::Inspection};
use crate::books::{Amount, Day, Filter, Ledger, Subtotal, search_form, subtotals_by_reading};

/// While the ledger is down every purchase stays open, so the reading needs an end.
const MOST_PAGES: usize = 100;

/// What the ledger says of a period, in every namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Figures {
    /// Each asset that was sold for in the period, or in which a refund is owed.
    pub assets: Vec<AssetFigures>,
    /// The days of the period that have a sale.
    pub days: BTreeMap<Day, DayFigures>,
    /// How many sales of any time wait for the fulfilment hook. `None` if nothing shows that there is a hook.
    pub unfulfilled: Option<u64>,
    /// How many sales the ledger has, of any time.
    pub sales_ever: u64,
}

/// The figures of one asset.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AssetFigures {
    /// The network.
    pub network: Option<String>,
    /// The token.
    pub asset: Option<String>,
    /// The period's sales, and its revenue before refunds.
    pub sales: Sum,
    /// Those of them that were refunded, and their refunds.
    pub refunded: Sum,
    /// Those that a retry was served from. Their amount is what one more charge for each would have cost buyers.
    pub retried: Sum,
    /// Those whose payments passed unprotected.
    pub unprotected: Sum,
    /// The sales of any time that are owed a refund.
    pub owed: Sum,
}

/// Some sales and their money.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sum {
    /// How many sales.
    pub count: u64,
    /// The sum of the amounts that are known.
    pub amount: Amount,
    /// How many of the sales have no known amount.
    pub without_amount: u64,
}

/// The counts of one day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DayFigures {
    /// Its sales.
    pub sales: u64,
    /// Those that a retry was served from.
    pub retried: u64,
}

/// The purchases that the store keeps open, in every namespace.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OpenPurchases {
    /// Those that are unresolved, the oldest first.
    pub unresolved: Vec<Inspection>,
    /// Those that are paid, and whose sales the ledger may not have as they stand.
    pub unbooked: Vec<Inspection>,
    /// How many are corrupt, or from a later release.
    pub unreadable: usize,
    /// Whether there were more than the 10,000 that were read.
    pub has_more: bool,
}

impl Figures {
    /// Counts one kind of sale over all assets, as in `figures.count(|asset| asset.owed)`.
    pub fn count(&self, kind: impl Fn(&AssetFigures) -> Sum) -> u64 {
        self.assets.iter().map(|asset| kind(asset).count).sum()
    }
}

impl Sum {
    fn add_if(&mut self, applies: bool, subtotal: &Subtotal, amount: Amount) {
        if applies {
            self.count += subtotal.sales;
            self.amount += amount;
            self.without_amount += if subtotal.marks.has_amount { 0 } else { subtotal.sales };
        }
    }
}

impl Operator {
    /// The figures from `since` until before `until`. Whole days in UTC come from the ledger's subtotals, and only
    /// the sales of a part of a day are read.
    pub async fn figures(
        &self,
        since: Option<SystemTime>,
        until: Option<SystemTime>,
    ) -> Result<Figures, OperatorError> {
        let ledger = &*self.books()?.ledger;
        let (since, until) = (since.unwrap_or(SystemTime::UNIX_EPOCH), until.unwrap_or(Day::LAST.start()));
        let period = subtotals_between(ledger, since, until).await?;
        let ever = ledger.subtotals(None).await.map_err(OperatorError::Ledger)?;

        let (mut figures, mut assets) = (Figures::default(), BTreeMap::new());
        for subtotal in &period {
            let (asset, Subtotal { marks, amount, .. }) = (figures_of(&mut assets, subtotal), subtotal);
            asset.sales.add_if(true, subtotal, *amount);
            asset.refunded.add_if(marks.refunded, subtotal, subtotal.refunded);
            asset.retried.add_if(marks.retried, subtotal, *amount);
            asset.unprotected.add_if(marks.unprotected, subtotal, *amount);
            let day = figures.days.entry(subtotal.day).or_default();
            day.sales += subtotal.sales;
            day.retried += if marks.retried { subtotal.sales } else { 0 };
        }
        for subtotal in ever.iter().filter(|subtotal| subtotal.marks.owed) {
            figures_of(&mut assets, subtotal).owed.add_if(true, subtotal, subtotal.amount);
        }
        figures.assets = assets.into_values().collect();
        figures.sales_ever = ever.iter().map(|subtotal| subtotal.sales).sum();
        figures.unfulfilled = unfulfilled(&ever);
        Ok(figures)
    }

    /// Reads the purchases that wait for a node, an operator or the ledger. It needs no ledger.
    pub async fn open_purchases(&self) -> Result<OpenPurchases, OperatorError> {
        let (mut open, mut after) = (OpenPurchases::default(), None);
        for _ in 0..MOST_PAGES {
            let page = self.unresolved(after).await?;
            open.unresolved.extend(page.purchases);
            open.unbooked.extend(page.unbooked);
            open.unreadable += page.unreadable.len();
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        open.has_more = after.is_some();
        open.unresolved.sort_by_key(Inspection::claimed_at);
        Ok(open)
    }
}

async fn subtotals_between(
    ledger: &dyn Ledger,
    since: SystemTime,
    until: SystemTime,
) -> Result<Vec<Subtotal>, OperatorError> {
    let whole_days = Day(Day::of(since).0 + u32::from(Day::of(since).start() < since))..Day::of(until);
    let (mut subtotals, parts) = if whole_days.is_empty() {
        (Vec::new(), vec![since..until])
    } else {
        let parts = vec![since..whole_days.start.start(), whole_days.end.start()..until];
        (ledger.subtotals(Some(whole_days)).await.map_err(OperatorError::Ledger)?, parts)
    };
    for part in parts.into_iter().filter(|part| !part.is_empty()) {
        let filter = Filter { since: Some(part.start), until: Some(part.end), ..Filter::default() };
        subtotals.extend(subtotals_by_reading(ledger, &filter).await.map_err(OperatorError::Ledger)?);
    }
    Ok(subtotals)
}

fn figures_of<'a>(
    assets: &'a mut BTreeMap<(Option<String>, Option<String>), AssetFigures>,
    Subtotal { network, asset, .. }: &Subtotal,
) -> &'a mut AssetFigures {
    assets.entry((network.clone(), asset.as_deref().map(search_form))).or_insert_with(|| AssetFigures {
        network: network.clone(),
        asset: asset.clone(),
        ..AssetFigures::default()
    })
}

/// A seller with no hook fulfils nothing, so only the namespaces in which one has been called count.
fn unfulfilled(ever: &[Subtotal]) -> Option<u64> {
    let called = ever.iter().filter(|it| it.marks.fulfilled || it.marks.postponed);
    let with_hook: BTreeSet<_> = called.map(|it| &it.namespace).collect();
    let waiting = ever.iter().filter(|it| !it.marks.fulfilled && !it.marks.refunded);
    let count = waiting.filter(|it| with_hook.contains(&it.namespace)).map(|it| it.sales).sum();
    (!with_hook.is_empty()).then_some(count)
}
