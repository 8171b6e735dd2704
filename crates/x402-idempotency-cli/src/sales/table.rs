//! Sales for a person to read.

use std::collections::BTreeMap;

use x402_idempotency::ledger::{Amount, Sale, search_form};

use super::tokens::shown;
use crate::{
    output::{as_text, table},
    report::date,
};

const HEADINGS: [&str; 8] = ["TIME", "AMOUNT", "STATE", "ROUTE", "PAYER", "TRANSACTION", "KEY", "LABEL"];

#[derive(Default)]
pub struct Table {
    /// By network, and by asset in one spelling.
    totals: BTreeMap<(Option<String>, Option<String>), Total>,
}

#[derive(Default)]
struct Total {
    asset: Option<String>,
    sales: u64,
    without_amount: u64,
    paid: Amount,
    refunded: Amount,
}

impl Table {
    /// Each page has its own headings, since its columns can be of other widths.
    pub fn rows(&mut self, page: &[Sale]) -> String {
        if page.is_empty() {
            return String::new();
        }
        page.iter().for_each(|sale| self.count(sale));
        let rows: Vec<_> = [HEADINGS.map(str::to_owned)].into_iter().chain(page.iter().map(row)).collect();
        table(&rows) + "\n\n"
    }

    pub fn totals(&self) -> String {
        if self.totals.is_empty() {
            return "No sales.".to_owned();
        }
        let mut rows = vec![["NETWORK", "ASSET", "SALES", "TOTAL", "OF WHICH REFUNDED"].map(str::to_owned)];
        for ((network, _), total) in &self.totals {
            let amount = |sum: Amount| shown(&sum.to_string(), network.as_deref(), total.asset.as_deref());
            let sales = match total.without_amount {
                0 => total.sales.to_string(),
                unknown => format!("{}, {unknown} of unknown amount", total.sales),
            };
            rows.push([
                or_dash(network),
                or_dash(&total.asset),
                sales,
                amount(total.paid),
                amount(total.refunded),
            ]);
        }
        table(&rows)
    }

    fn count(&mut self, sale: &Sale) {
        let total =
            self.totals.entry((sale.network.clone(), sale.asset.as_deref().map(search_form))).or_default();
        total.asset.clone_from(&sale.asset);
        total.sales += 1;
        total.without_amount += u64::from(Amount::of(&sale.amount).is_none());
        total.paid += Amount::of(&sale.amount).unwrap_or_default();
        total.refunded += sale.refunded_amount().unwrap_or_default();
    }
}

/// One sale, for a question about it.
pub fn describe(sale: &Sale) -> String {
    let [time, amount, state, route, payer, ..] = row(sale);
    as_text(&format!("{payer} paid {amount} for {route} at {time}. The sale is {state}."))
}

fn row(sale: &Sale) -> [String; 8] {
    let amount =
        sale.amount.as_ref().map(|amount| shown(amount, sale.network.as_deref(), sale.asset.as_deref()));
    let state = match (&sale.refund, sale.delivered) {
        (Some(_), _) => "refunded",
        (None, Some(true)) if sale.resent => "delivered to a resent payment",
        (None, Some(true)) => "delivered",
        // Its buyer may have what the hook gave, which matters to whoever refunds it.
        (None, Some(false)) if sale.fulfilled => "undelivered, fulfilled",
        (None, Some(false)) => "undelivered",
        (None, None) if sale.unprotected => "paid, unprotected",
        (None, None) => "paid",
    };
    [
        date(sale.time),
        or_dash(&amount),
        if sale.orphaned { format!("{state}, orphaned") } else { state.to_owned() },
        format!("{} {}", or_dash(&sale.method), or_dash(&sale.route)),
        or_dash(&sale.payer),
        or_dash(&sale.transaction),
        sale.key.to_string(),
        sale.label.clone().unwrap_or_default(),
    ]
}

fn or_dash(text: &Option<String>) -> String {
    text.clone().unwrap_or_else(|| "-".to_owned())
}
