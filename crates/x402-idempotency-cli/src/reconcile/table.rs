//! A report for a person to read.

use std::io::{self, Write};

use x402_idempotency::ledger::Amount;
use x402_idempotency_reconcile::{Finding, Kind, Report, Total, U256};

use super::fields::sums;
use crate::{
    output::{as_text, table},
    report::date,
    sales::tokens::shown,
};

/// A longer list is printed in parts, each with its own headings.
const ROWS: usize = 1000;

const SECTIONS: [(Kind, &str); 8] = [
    (Kind::LedgerOnly, "Sales that are on no chain"),
    (Kind::ChainOnly, "Payments that are in no sale"),
    (Kind::Amount, "Amounts that differ"),
    (
        Kind::Unresolved,
        "Payments of unresolved purchases. Book each with `x402-idempotency resolve KEY --rpc URL`",
    ),
    (Kind::Unbooked, "Payments that wait for the ledger. The seller's sweeper books them"),
    (Kind::TopUp, "Top-ups, which are no differences"),
    (Kind::Dust, "Dust, which is no difference"),
    (Kind::Passed, "Transfers that may pay for sales of a passed scheme, which are not compared"),
];

pub fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let until = report.until.map(|until| format!(", before {}", date(until))).unwrap_or_default();
    writeln!(out, "Sales from {}{until}.", date(report.since))?;
    for block in &report.final_blocks {
        writeln!(
            out,
            "{} is final up to block {}, of {}.",
            as_text(&block.network),
            block.number,
            date(block.time)
        )?;
    }
    for (kind, title) in SECTIONS {
        let findings: Vec<_> = report.findings.iter().filter(|finding| finding.kind == kind).collect();
        for part in findings.chunks(ROWS) {
            let headings = ["TIME", "LEDGER", "CHAIN", "NETWORK", "RECIPIENT", "PAYER", "TRANSACTION", "KEY"];
            let rows = part.iter().map(|finding| row(finding, report));
            writeln!(
                out,
                "\n{title}:\n{}",
                table(&[headings.map(str::to_owned)].into_iter().chain(rows).collect::<Vec<_>>())
            )?;
        }
    }
    if !report.unchecked.is_empty() {
        writeln!(out, "\nCould not be checked:")?;
    }
    for it in &report.unchecked {
        let parts = [
            it.network.clone(),
            it.asset
                .as_ref()
                .zip(it.recipient.as_ref())
                .map(|(asset, recipient)| format!("{asset} to {recipient}")),
            Some(format!("{} to {}", date(it.since), date(it.until))),
            (it.sales > 0).then(|| counted(it.sales, "sale")),
        ];
        let what = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        writeln!(out, "{}\n  {}", as_text(&what), as_text(&it.reason))?;
    }
    if !report.totals.is_empty() {
        writeln!(out, "\n{}", totals(&report.totals))?;
    }
    writeln!(out, "\n{}", verdict(report))
}

pub fn verdict(report: &Report) -> String {
    let matched = counted(report.count(Kind::Matched), "sale");
    let found = match (report.differences().count() as u64, report.unchecked.is_empty()) {
        (0, true) if !report.is_clear() => "since nothing could be compared".to_owned(),
        (0, true) => "no differences".to_owned(),
        (0, false) => "some of the period could not be checked".to_owned(),
        (count, true) => counted(count, "difference"),
        (count, false) => {
            format!("{}, and some of the period could not be checked", counted(count, "difference"))
        }
    };
    match report.count(Kind::TooNew) {
        0 => format!("{matched} matched, {found}."),
        too_new => format!("{matched} matched, {found}. Too new to judge: {too_new}."),
    }
}

fn row(finding: &Finding, report: &Report) -> [String; 8] {
    let total = report.totals.iter().find(|it| it.network == finding.network && it.asset == finding.asset);
    let money = |units: Option<U256>| units.zip(total).map(|(units, total)| amount(units, total));
    [
        Some(date(finding.time)),
        money(finding.ledger_amount),
        money(finding.chain_amount),
        Some(finding.network.clone()),
        finding.recipient.clone(),
        finding.payer.clone(),
        finding.transaction.clone(),
        finding.key.map(|key| key.to_string()),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
}

fn totals(totals: &[Total]) -> String {
    let mut rows = vec![["NETWORK", "ASSET", "KIND", "COUNT", "LEDGER", "CHAIN"].map(str::to_owned)];
    for total in totals {
        let mut names = Some([total.network.clone(), total.asset.clone().unwrap_or_else(|| "-".to_owned())]);
        for (kind, sum) in sums(total) {
            let ([network, asset], kind) = (names.take().unwrap_or_default(), kind.replace('_', " "));
            let (ledger, chain) = (amount(sum.ledger, total), amount(sum.chain, total));
            rows.push([network, asset, kind, sum.count.to_string(), ledger, chain]);
        }
    }
    table(&rows)
}

fn amount(units: U256, total: &Total) -> String {
    let known = shown(&units.to_string(), Some(&total.network), total.asset.as_deref());
    match total.token.as_ref().zip(Amount::parse(&units.to_string())) {
        Some((token, units)) if known.ends_with("units") => {
            format!("{} {}", units.in_tokens(token.decimals), token.symbol.as_deref().unwrap_or("tokens"))
        }
        _ => known,
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
