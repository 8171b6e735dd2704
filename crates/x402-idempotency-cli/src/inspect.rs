//! The commands that change no purchase.

use std::io::{self, IsTerminal};

use clap::Args;
use serde_json::json;
use x402_idempotency::{
    BoxError,
    operator::{Inspection, Operator},
    store::Key,
};
use x402_idempotency_seller::Seller;

use crate::{
    output::{Ending, Output, table},
    progress::Progress,
    report::{Report, span},
};

#[derive(Args)]
pub struct Name {
    /// The purchase's key, or - to read its payment identifier from standard input
    pub key: String,
    /// With -, the seller's namespace
    #[arg(long)]
    pub namespace: Option<String>,
    /// With -, the purchase's scope
    #[arg(long)]
    pub scope: Option<String>,
}

impl Name {
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or_default()
    }
}

pub async fn list(seller: &Seller, output: Output) -> Result<Ending, BoxError> {
    let (mut purchases, unreadable) = scan(&seller.idempotency().operator()).await?;
    purchases.sort_by_key(Inspection::claimed_at);
    let reports: Vec<_> = purchases.iter().map(Report::new).collect();
    let unreadable: Vec<_> = unreadable.iter().map(Key::to_string).collect();

    let mut text = if reports.is_empty() {
        // A mistyped prefix looks like an empty store, but a very young one.
        format!("No unresolved purchases. The store is {} old.", span(seller.store().age().await?))
    } else {
        rows_of(&reports)
    };
    for key in &unreadable {
        text += &format!("\nwarning: {key} is open, but is corrupt or from a later release.");
    }
    let unresolved: Vec<_> = reports.iter().map(Report::json).collect();
    output.print(&json!({ "unresolved": unresolved, "unreadable": unreadable }), &text)?;
    Ok(if unreadable.is_empty() { Ending::Done } else { Ending::NeedsAttention })
}

pub fn rows_of(reports: &[Report]) -> String {
    let headings = Report::HEADINGS.map(str::to_owned);
    table(&[headings].into_iter().chain(reports.iter().map(Report::row)).collect::<Vec<_>>())
}

pub async fn show(operator: &Operator, name: &Name, output: Output) -> Result<Ending, BoxError> {
    let report = Report::new(&find(operator, name).await?);
    output.print(&report.json(), &report.details())?;
    Ok(Ending::Done)
}

pub async fn find(operator: &Operator, name: &Name) -> Result<Inspection, BoxError> {
    let key = if name.key == "-" {
        if io::stdin().is_terminal() {
            eprint!("Payment identifier: ");
        }
        operator.key(read_line()?.trim(), name.scope.as_deref())?
    } else if name.namespace.is_some() || name.scope.is_some() {
        return Err("--namespace and --scope go with an identifier; a key already includes them".into());
    } else {
        // An identifier is a secret, so it is never taken from the command line, or repeated.
        name.key
            .trim()
            .parse()
            .map_err(|_| "a key is 64 hex digits. To give a payment identifier, pass - and type it")?
    };
    Ok(operator.inspect(key).await?.ok_or_else(|| format!("there is no record under {key}"))?)
}

/// Asks on standard error, and takes only a yes for one.
pub fn confirm(question: &str) -> io::Result<bool> {
    eprint!("{question} [y/N] ");
    Ok(matches!(read_line()?.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn read_line() -> io::Result<String> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    Ok(line)
}

pub async fn scan(operator: &Operator) -> Result<(Vec<Inspection>, Vec<Key>), BoxError> {
    let (mut purchases, mut unreadable) = (Vec::new(), Vec::new());
    let (mut after, mut progress) = (None, Progress::default());
    loop {
        let page = operator.unresolved(after).await?;
        purchases.extend_from_slice(page.purchases());
        unreadable.extend_from_slice(page.unreadable());
        after = page.next();
        match &after {
            Some(reached) => progress.show(reached, purchases.len()),
            None => return Ok((purchases, unreadable)),
        }
    }
}
