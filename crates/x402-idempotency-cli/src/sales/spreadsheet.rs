//! Sales as CSV, in which no text can become a formula.

use csv::Writer;
use x402_idempotency::{BoxError, ledger::Sale};

use super::tokens::in_tokens;
use crate::report::date;

type Cell = fn(&Sale) -> Option<String>;

const COLUMNS: [(&str, Cell); 27] = [
    ("time", |sale| Some(date(sale.time))),
    ("amount", |sale| sale.amount.clone()),
    ("token_amount", |sale| tokens(sale).map(|(amount, _)| amount)),
    ("token", |sale| tokens(sale).map(|(_, symbol)| symbol.to_owned())),
    ("network", |sale| sale.network.clone()),
    ("asset", |sale| sale.asset.clone()),
    ("scheme", |sale| sale.scheme.clone()),
    ("payer", |sale| sale.payer.clone()),
    ("recipient", |sale| sale.recipient.clone()),
    ("transaction", |sale| sale.transaction.clone()),
    ("method", |sale| sale.method.clone()),
    ("route", |sale| sale.route.clone()),
    ("label", |sale| sale.label.clone()),
    ("status", |sale| sale.status.map(|status| status.to_string())),
    ("delivered", |sale| sale.delivered.map(|flag| flag.to_string())),
    ("recovered", |sale| Some(sale.recovered.to_string())),
    ("orphaned", |sale| Some(sale.orphaned.to_string())),
    ("fulfilled", |sale| Some(sale.fulfilled.to_string())),
    ("refund", |sale| sale.refund.clone()),
    ("namespace", |sale| Some(sale.namespace.clone())),
    ("key", |sale| Some(sale.key.to_string())),
    ("id", |sale| Some(sale.id.to_string())),
    ("resent", |sale| Some(sale.resent.to_string())),
    ("unprotected", |sale| Some(sale.unprotected.to_string())),
    ("retried", |sale| Some(sale.retried.to_string())),
    ("refund_amount", |sale| sale.refund_amount.clone()),
    ("refunded_at", |sale| sale.refunded_at.map(date)),
];

pub fn rows(page: &[Sale], with_headings: bool) -> Result<Vec<u8>, BoxError> {
    let mut writer = Writer::from_writer(Vec::new());
    if with_headings {
        writer.write_record(COLUMNS.map(|(heading, _)| heading))?;
    }
    for sale in page {
        writer.write_record(COLUMNS.map(|(_, cell)| inert(&cell(sale).unwrap_or_default())))?;
    }
    Ok(writer.into_inner()?)
}

fn tokens(sale: &Sale) -> Option<(String, &'static str)> {
    in_tokens(sale.amount.as_deref()?, sale.network.as_deref(), sale.asset.as_deref())
}

/// Puts an apostrophe before each sign that could start a cell. Some spreadsheets split cells at `;` too, and a
/// terminal acts on control characters, so those are spelled out.
pub fn inert(text: &str) -> String {
    let (mut inert, mut may_start_cell) = (String::with_capacity(text.len()), true);
    for character in text.chars() {
        if may_start_cell && !(character.is_alphanumeric() || matches!(character, '/' | ' ')) {
            inert.push('\'');
        }
        may_start_cell = matches!(character, ';' | ',') || (may_start_cell && character == ' ');
        if character.is_control() { inert.extend(character.escape_default()) } else { inert.push(character) }
    }
    inert
}
