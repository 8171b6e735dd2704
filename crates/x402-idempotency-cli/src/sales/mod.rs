//! Lists sales. Each page is printed before the next is read, so an export of any length takes the same memory.

mod period;
pub mod spreadsheet;
mod table;
pub mod time;
pub mod tokens;

use std::io::{self, BufWriter, Write};

use clap::Args;
use serde_json::json;
use x402_idempotency::{
    Authorization, BoxError,
    ledger::{Filter, Sale, search_form},
    operator::{Inspection, Operator},
};

use self::table::Table;
pub use self::{period::Period, table::describe};
use crate::{
    inspect::{rows_of, scan},
    output::{Ending, Output, ascii_json},
    pasted::Kind,
    report::Report,
};

#[derive(Args)]
pub struct Query {
    #[command(flatten)]
    period: Period,
    /// Paid by this wallet. Its unresolved purchases are shown too
    #[arg(long, value_name = "ADDRESS", value_parser = |text: &str| Kind::Address.parse(text))]
    payer: Option<String>,
    /// Paid in this transaction
    #[arg(long, value_name = "HASH", value_parser = |text: &str| Kind::Transaction.parse(text))]
    transaction: Option<String>,
    /// Of this route, as the table shows it and without the method
    #[arg(long, value_parser = not_blank)]
    route: Option<String>,
    /// With exactly this label
    #[arg(long, allow_hyphen_values = true)]
    label: Option<String>,
    /// Paid, not delivered and not refunded
    #[arg(long)]
    undelivered: bool,
    /// Not fulfilled by the seller's hook, and not refunded
    #[arg(long)]
    unfulfilled: bool,
    /// Print CSV in place of a table
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl Query {
    /// Whether it asks if somebody was charged, which the ledger alone cannot answer.
    pub fn is_of_one_buyer(&self) -> bool {
        self.payer.is_some() || self.transaction.is_some()
    }

    async fn unresolved(&self, operator: &Operator) -> Result<Vec<Inspection>, BoxError> {
        let mut purchases = if self.is_of_one_buyer() { scan(operator).await?.0 } else { Vec::new() };
        let agrees = |asked: &Option<String>, own: Option<&str>| {
            asked.as_deref().is_none_or(|asked| own.is_some_and(|own| search_form(own) == search_form(asked)))
        };
        purchases.retain(|purchase| {
            let (payer, pinned) = (purchase.as_sale().payer, purchase.authorization());
            let payer = payer.as_deref().or(pinned.as_ref().and_then(Authorization::payer));
            agrees(&self.payer, payer)
                && agrees(&self.transaction, pinned.as_ref().and_then(Authorization::transaction))
        });
        purchases.sort_by_key(Inspection::claimed_at);
        Ok(purchases)
    }

    fn filter(&self) -> Result<Filter, BoxError> {
        let mut filter = self.period.filter()?;
        (filter.payer, filter.transaction) = (self.payer.clone(), self.transaction.clone());
        (filter.route, filter.label) = (self.route.clone(), self.label.clone());
        (filter.undelivered, filter.unfulfilled) = (self.undelivered, self.unfulfilled);
        Ok(filter)
    }
}

/// An empty shell variable must not pass for a route.
fn not_blank(text: &str) -> Result<String, &'static str> {
    if search_form(text).is_empty() { Err("it is empty") } else { Ok(text.trim().to_owned()) }
}

pub async fn list(operator: &Operator, query: &Query, output: Output) -> Result<Ending, BoxError> {
    let (filter, mut table, mut out) = (query.filter()?, Table::default(), BufWriter::new(io::stdout()));
    let (mut page, mut is_first) = (operator.sales(&filter, None).await?, true);
    let unresolved = query.unresolved(operator).await?;
    let unresolved: Vec<_> = unresolved.iter().map(Report::new).collect();
    if page.is_empty() && unresolved.is_empty() {
        query.payer.iter().try_for_each(|payer| Kind::Address.check(payer))?;
        query.transaction.iter().try_for_each(|hash| Kind::Transaction.check(hash))?;
    }
    while is_first || !page.is_empty() {
        match output {
            _ if query.csv => out.write_all(&spreadsheet::rows(&page, is_first)?)?,
            Output::Json => out.write_all(json_items(&page, is_first).as_bytes())?,
            Output::Table => out.write_all(table.rows(&page).as_bytes())?,
        }
        is_first = false;
        if !page.is_empty() {
            page = operator.sales(&filter, page.last()).await?;
        }
    }
    let warning = format!("Unresolved, and so perhaps paid:\n{}", rows_of(&unresolved));
    match output {
        _ if query.csv && unresolved.is_empty() => {}
        _ if query.csv => eprintln!("{warning}"),
        Output::Json if query.is_of_one_buyer() => {
            writeln!(
                out,
                "],\"unresolved\":{}}}",
                ascii_json(&unresolved.iter().map(Report::json).collect())
            )?;
        }
        Output::Json => writeln!(out, "]}}")?,
        Output::Table if unresolved.is_empty() => writeln!(out, "{}", table.totals())?,
        Output::Table => writeln!(out, "{}\n\n{warning}", table.totals())?,
    }
    out.flush()?;
    Ok(Ending::Done)
}

fn json_items(page: &[Sale], is_first: bool) -> String {
    let items: Vec<_> = page.iter().map(|sale| ascii_json(&json!(sale))).collect();
    format!("{}{}", if is_first { r#"{"sales":["# } else { "," }, items.join(","))
}
