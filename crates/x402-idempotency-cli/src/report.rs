//! What is shown of a purchase. The payment itself never is, since it holds the identifier.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use x402_idempotency::{
    Authorization,
    operator::{Inspection, Standing},
};

use crate::output::table;

/// The first second that a date cannot show.
const YEAR_10000: u64 = 253_402_300_800;

/// A purchase's fields, by name. Those that end in `_at` are Unix times.
pub struct Report([(&'static str, Value); 24]);

impl Report {
    pub const HEADINGS: [&str; 6] = ["KEY", "CLAIMED", "AUTHORIZATION EXPIRES", "NETWORK", "AMOUNT", "PAYER"];

    pub fn new(purchase: &Inspection) -> Self {
        let (authorization, sale) = (purchase.authorization(), purchase.as_sale());
        let pinned = authorization.as_ref();
        let message = pinned.and_then(Authorization::solana_message);
        let base58 = |bytes: Option<[u8; 32]>| json!(bytes.map(|it| bs58::encode(it).into_string()));
        let if_paid = |flag: Option<bool>| json!(flag.filter(|_| purchase.standing() == Standing::Settled));
        Self([
            ("key", json!(purchase.key().to_string())),
            ("standing", json!(standing(purchase.standing()))),
            ("claimed_at", json!(unix_seconds(purchase.claimed_at()))),
            ("method", json!(sale.method)),
            ("route", json!(sale.route)),
            ("label", json!(sale.label)),
            ("scheme", json!(sale.scheme)),
            ("network", json!(sale.network)),
            ("asset", json!(sale.asset)),
            ("amount", json!(sale.amount.as_deref().or(pinned.and_then(Authorization::amount)))),
            ("recipient", json!(sale.recipient)),
            ("payer", json!(sale.payer)),
            ("nonce", json!(pinned.and_then(nonce))),
            ("token_account", base58(message.and_then(|it| it.transfer?.source))),
            ("fee_payer", base58(message.map(|it| it.fee_payer))),
            ("blockhash", base58(message.filter(|it| !it.is_durable).map(|it| it.blockhash))),
            ("memo", json!(message.and_then(|it| it.memo.as_deref()).map(String::from_utf8_lossy))),
            ("expires_at", json!(pinned.and_then(Authorization::expires_at).map(unix_seconds))),
            ("presentations", json!(purchase.presentations())),
            (
                "transaction",
                json!(sale.transaction.as_deref().or(pinned.and_then(Authorization::transaction))),
            ),
            ("status", json!(sale.status)),
            ("delivered", if_paid(sale.delivered)),
            ("refunded", if_paid(Some(purchase.is_refunded()))),
            ("awaits_ledger", if_paid(Some(purchase.awaits_ledger()))),
        ])
    }

    pub fn json(&self) -> Value {
        self.0.iter().cloned().collect()
    }

    pub fn details(&self) -> String {
        let row = |(name, value): &(&str, Value)| Some([name.replace('_', " "), text(name, value)?]);
        table(&self.0.iter().filter_map(row).collect::<Vec<_>>())
    }

    /// The cells under [`HEADINGS`](Self::HEADINGS).
    pub fn row(&self) -> [String; 6] {
        let fields = self.json();
        ["key", "claimed_at", "expires_at", "network", "amount", "payer"]
            .map(|name| text(name, &fields[name]).unwrap_or_else(|| "-".to_owned()))
    }
}

fn text(name: &str, value: &Value) -> Option<String> {
    match value {
        Value::Number(seconds) if name.ends_with("_at") => seconds.as_u64().map(date_of_seconds),
        Value::Number(count) => Some(count.to_string()),
        Value::Bool(flag) => Some(if *flag { "yes" } else { "no" }.to_owned()),
        other => other.as_str().map(str::to_owned),
    }
}

pub fn nonce(pinned: &Authorization) -> Option<String> {
    if let Some(message) = pinned.solana_message() {
        return message.is_durable.then(|| bs58::encode(message.blockhash).into_string());
    }
    let signed = ["authorization", "permit2Authorization"].map(|name| &pinned.payload()[name]["nonce"]);
    signed.into_iter().find_map(Value::as_str).map(str::to_owned)
}

pub fn standing(standing: Standing) -> &'static str {
    match standing {
        Standing::InProgress => "in_progress",
        Standing::Unresolved => "unresolved",
        Standing::Unproven => "unproven",
        Standing::Settled => "settled",
        _ => "unknown",
    }
}

pub fn date(time: SystemTime) -> String {
    date_of_seconds(unix_seconds(time))
}

fn date_of_seconds(seconds: u64) -> String {
    match seconds {
        YEAR_10000.. => "after the year 9999".to_owned(),
        seconds => humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string(),
    }
}

pub fn span(time: Duration) -> String {
    humantime::format_duration(Duration::from_secs(time.as_secs())).to_string()
}

pub fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
