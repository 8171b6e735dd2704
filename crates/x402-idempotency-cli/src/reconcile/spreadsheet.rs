//! A report as CSV: a row for each finding, each thing that could not be checked, and each total.

use std::{
    io::Write,
    time::{Duration, SystemTime},
};

use csv::Writer;
use serde_json::Value;
use x402_idempotency::BoxError;
use x402_idempotency_reconcile::Report;

use super::fields;
use crate::{report::date, sales::spreadsheet::inert};

const COLUMNS: [&str; 15] = [
    "kind",
    "time",
    "until",
    "network",
    "asset",
    "token",
    "decimals",
    "count",
    "ledger_amount",
    "chain_amount",
    "recipient",
    "payer",
    "transaction",
    "key",
    "reason",
];

pub fn write(out: impl Write, report: &Report) -> Result<(), BoxError> {
    let findings = report.findings.iter().map(|finding| ("finding", fields::of_finding(finding)));
    let unchecked = report.unchecked.iter().map(|unchecked| ("unchecked", fields::of_unchecked(unchecked)));
    let totals = report.totals.iter().flat_map(fields::of_total).map(|total| ("total", total));
    let mut writer = Writer::from_writer(out);
    writer.write_record(["row"].into_iter().chain(COLUMNS))?;
    for (row, fields) in findings.chain(unchecked).chain(totals) {
        writer.write_record(
            [row.to_owned()].into_iter().chain(COLUMNS.map(|name| cell(name, &fields[name]))),
        )?;
    }
    Ok(writer.flush()?)
}

fn cell(name: &str, value: &Value) -> String {
    match (name, value) {
        (_, Value::Null) => String::new(),
        ("time" | "until", _) => {
            date(SystemTime::UNIX_EPOCH + Duration::from_secs(value.as_u64().unwrap_or(0)))
        }
        (_, Value::String(text)) => inert(text),
        _ => value.to_string(),
    }
}
