//! A report as JSON. Its lists can be long, so each is written an item at a time.

use std::io::{self, Write};

use serde_json::{Value, json};
use x402_idempotency_reconcile::{Kind, Report};

use super::fields;
use crate::{output::ascii_json, report::unix_seconds};

pub fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let (since, until) = (unix_seconds(report.since), json!(report.until.map(unix_seconds)));
    let (matched, too_new) = (report.count(Kind::Matched), report.count(Kind::TooNew));
    write!(out, r#"{{"clear":{},"since":{since},"until":{until},"#, report.is_clear())?;
    write!(out, r#""matched":{matched},"too_new":{too_new}"#)?;

    let findings = |is_wanted: fn(Kind) -> bool| {
        report.findings.iter().filter(move |finding| is_wanted(finding.kind)).map(fields::of_finding)
    };
    list(out, "differences", findings(Kind::is_difference))?;
    list(out, "unchecked", report.unchecked.iter().map(fields::of_unchecked))?;
    list(out, "unresolved", findings(|kind| kind == Kind::Unresolved))?;
    list(out, "unbooked", findings(|kind| kind == Kind::Unbooked))?;
    list(out, "apart", findings(|kind| matches!(kind, Kind::TopUp | Kind::Dust | Kind::Passed)))?;
    list(out, "totals", report.totals.iter().flat_map(fields::of_total))?;
    let blocks = report.final_blocks.iter();
    let blocks =
        blocks.map(|it| json!({ "network": it.network, "number": it.number, "time": unix_seconds(it.time) }));
    list(out, "final_blocks", blocks)?;
    writeln!(out, "}}")
}

fn list(out: &mut impl Write, name: &str, items: impl Iterator<Item = Value>) -> io::Result<()> {
    write!(out, r#","{name}":["#)?;
    for (index, item) in items.enumerate() {
        write!(out, "{}{}", if index == 0 { "" } else { "," }, ascii_json(&item))?;
    }
    write!(out, "]")
}
