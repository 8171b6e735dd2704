//! The fields of a report's parts, under the names that JSON and CSV share.

use serde_json::{Value, json};
use x402_idempotency_reconcile::{Finding, Sum, Total, Unchecked};

use crate::report::unix_seconds;

pub fn of_finding(finding: &Finding) -> Value {
    json!({
        "kind": finding.kind.as_str(),
        "time": unix_seconds(finding.time),
        "network": finding.network,
        "asset": finding.asset,
        "recipient": finding.recipient,
        "payer": finding.payer,
        "transaction": finding.transaction,
        "ledger_amount": finding.ledger_amount.map(|amount| amount.to_string()),
        "chain_amount": finding.chain_amount.map(|amount| amount.to_string()),
        "key": finding.key.map(|key| key.to_string()),
    })
}

pub fn of_unchecked(unchecked: &Unchecked) -> Value {
    json!({
        "time": unix_seconds(unchecked.since),
        "until": unix_seconds(unchecked.until),
        "network": unchecked.network,
        "asset": unchecked.asset,
        "recipient": unchecked.recipient,
        "count": unchecked.sales,
        "reason": unchecked.reason,
    })
}

/// One for each kind, and then one of kind `all`.
pub fn of_total(total: &Total) -> impl Iterator<Item = Value> {
    sums(total).map(|(kind, sum)| {
        json!({
            "kind": kind,
            "network": total.network,
            "asset": total.asset,
            "token": total.token.as_ref().and_then(|token| token.symbol.as_ref()),
            "decimals": total.token.as_ref().map(|token| token.decimals),
            "count": sum.count,
            "ledger_amount": sum.ledger.to_string(),
            "chain_amount": sum.chain.to_string(),
        })
    })
}

pub fn sums(total: &Total) -> impl Iterator<Item = (&'static str, &Sum)> {
    total.kinds.iter().map(|(kind, sum)| (kind.as_str(), sum)).chain([("all", &total.all)])
}
