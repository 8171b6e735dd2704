//! Erases a payer's stored responses and labels.

use clap::Args;
use serde_json::json;
use x402_idempotency::{
    BoxError,
    operator::{Erasure, Operator},
    store::Key,
};

use crate::{
    inspect::confirm,
    output::{Ending, Output, as_text},
    pasted::Kind,
    report::{date, unix_seconds},
};

#[derive(Args)]
pub struct Erasing {
    /// The payer's address
    #[arg(long, value_name = "ADDRESS", value_parser = |text: &str| Kind::Address.parse(text))]
    payer: String,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

pub async fn erase(operator: &Operator, erasing: &Erasing, output: Output) -> Result<Ending, BoxError> {
    let payer = as_text(&erasing.payer);
    let question = format!(
        "A retry that names one of its purchases will get 410, and a stock client's retry will pay again.\n\
         Delete the stored responses and the labels of {payer}?"
    );
    if !erasing.yes && !confirm(&question)? {
        return Err("nothing was erased. Answer y, or pass --yes".into());
    }
    let erasure = operator.erase(&erasing.payer).await?;
    if erasure == Erasure::default() {
        Kind::Address.check(&erasing.payer)?;
    }
    let left = [
        ("in_progress", &erasure.in_progress, "a request is working on it. Erase again shortly"),
        (
            "in_body_store",
            &erasure.in_body_store,
            "its response is in a body store, and was not found. Erase again with the seller's own in --bodies URL",
        ),
        ("unreadable", &erasure.unreadable, "it is corrupt, or from a later release"),
    ];
    let (mut text, mut json) = (
        in_words(&erasure),
        json!({
            "responses": erasure.responses,
            "labels": erasure.labels,
            "sales": erasure.sales,
            "records": erasure.records,
            "records_until": erasure.records_until.map(unix_seconds),
            "open_records": erasure.open_records,
        }),
    );
    for (name, keys, reason) in left {
        json[name] = keys.iter().map(Key::to_string).collect();
        text.extend(keys.iter().map(|key| format!("\nwarning: {key} was not erased: {reason}.")));
    }
    output.print(&json, &text)?;
    Ok(if left.iter().all(|(_, keys, _)| keys.is_empty()) { Ending::Done } else { Ending::NeedsAttention })
}

fn in_words(erasure: &Erasure) -> String {
    let Erasure { responses, labels, sales, records, open_records, .. } = *erasure;
    if sales + records == 0 {
        return "No sale or open purchase of this payer was erased.".to_owned();
    }
    let mut text = format!(
        "Deleted stored responses: {responses}. Deleted labels: {labels}.\n\
         Sales that remain in the ledger for good, with their payer, amount and transaction: {sales}."
    );
    if let Some(until) = erasure.records_until {
        let (closed, until) = (records - open_records, date(until));
        text += &format!(
            "\nRecords that remain until {until} at the latest, with a receipt and a fingerprint, to stop a second \
             charge: {closed}."
        );
    }
    if open_records > 0 {
        text += &format!(
            "\nRecords that remain until they are resolved or booked, and then for a record's lifetime: {open_records}."
        );
    }
    text
}
