//! What is shown of a purchase. The payment itself never is, since it holds the identifier.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use x402_idempotency::{
    Authorization,
    ledger::Sale,
    operator::{Inspection, Standing},
};

use crate::output::table;

/// The first second that a date cannot show.
const YEAR_10000: u64 = 253_402_300_800;

pub struct Report {
    purchase: Inspection,
    authorization: Option<Authorization>,
    sale: Sale,
}

impl Report {
    pub const HEADINGS: [&str; 6] = ["KEY", "CLAIMED", "AUTHORIZATION EXPIRES", "NETWORK", "AMOUNT", "PAYER"];

    pub fn new(purchase: &Inspection) -> Self {
        Self { authorization: purchase.authorization(), sale: purchase.as_sale(), purchase: purchase.clone() }
    }

    pub fn json(&self) -> Value {
        let fields = self.fields().into_iter().map(|(name, field)| (name.to_owned(), field.json()));
        Value::Object(fields.collect())
    }

    pub fn details(&self) -> String {
        let row = |(name, field): (&str, Field)| Some([name.replace('_', " "), field.text()?]);
        table(&self.fields().into_iter().filter_map(row).collect::<Vec<_>>())
    }

    /// The cells under [`HEADINGS`](Self::HEADINGS).
    pub fn row(&self) -> [String; 6] {
        let fields = self.fields();
        ["key", "claimed_at", "expires_at", "network", "amount", "payer"].map(|wanted| {
            let field = fields.iter().find(|(name, _)| *name == wanted);
            field.and_then(|(_, field)| field.text()).unwrap_or_else(|| "-".to_owned())
        })
    }

    fn fields(&self) -> [(&'static str, Field); 24] {
        let (pinned, sale) = (self.authorization.as_ref(), &self.sale);
        let text = |text: Option<&str>| Field::Text(text.map(str::to_owned));
        let message = pinned.and_then(Authorization::solana_message);
        let base58 = |bytes: Option<[u8; 32]>| Field::Text(bytes.map(|it| bs58::encode(it).into_string()));
        let memo = message.and_then(|it| it.memo.as_deref()).map(String::from_utf8_lossy);
        let if_paid =
            |flag: Option<bool>| Field::Flag(flag.filter(|_| self.purchase.standing() == Standing::Settled));
        [
            ("key", Field::Text(Some(self.purchase.key().to_string()))),
            ("standing", text(Some(standing(self.purchase.standing())))),
            ("claimed_at", Field::Time(Some(self.purchase.claimed_at()))),
            ("method", text(sale.method.as_deref())),
            ("route", text(sale.route.as_deref())),
            ("label", text(sale.label.as_deref())),
            ("scheme", text(sale.scheme.as_deref())),
            ("network", text(sale.network.as_deref())),
            ("asset", text(sale.asset.as_deref())),
            ("amount", text(sale.amount.as_deref().or(pinned.and_then(Authorization::amount)))),
            ("recipient", text(sale.recipient.as_deref())),
            ("payer", text(sale.payer.as_deref())),
            ("nonce", Field::Text(pinned.and_then(nonce))),
            ("token_account", base58(message.and_then(|it| it.transfer?.source))),
            ("fee_payer", base58(message.map(|it| it.fee_payer))),
            ("blockhash", base58(message.filter(|it| !it.is_durable).map(|it| it.blockhash))),
            ("memo", text(memo.as_deref())),
            ("expires_at", Field::Time(pinned.and_then(Authorization::expires_at))),
            ("presentations", Field::Count(self.purchase.presentations())),
            (
                "transaction",
                text(sale.transaction.as_deref().or(pinned.and_then(Authorization::transaction))),
            ),
            ("status", Field::Count(sale.status.map(u32::from))),
            ("delivered", if_paid(sale.delivered)),
            ("refunded", if_paid(Some(self.purchase.is_refunded()))),
            ("awaits_ledger", if_paid(Some(self.purchase.awaits_ledger()))),
        ]
    }
}

enum Field {
    Text(Option<String>),
    Time(Option<SystemTime>),
    Count(Option<u32>),
    Flag(Option<bool>),
}

impl Field {
    fn json(&self) -> Value {
        match self {
            Self::Text(text) => json!(text),
            Self::Time(time) => json!(time.map(unix_seconds)),
            Self::Count(count) => json!(count),
            Self::Flag(flag) => json!(flag),
        }
    }

    fn text(&self) -> Option<String> {
        match self {
            Self::Text(text) => text.clone(),
            Self::Time(time) => time.map(date),
            Self::Count(count) => count.map(|count| count.to_string()),
            Self::Flag(flag) => flag.map(|flag| yes_or_no(flag).to_owned()),
        }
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
    match unix_seconds(time) {
        YEAR_10000.. => "after the year 9999".to_owned(),
        seconds => humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string(),
    }
}

pub fn yes_or_no(flag: bool) -> &'static str {
    if flag { "yes" } else { "no" }
}

pub fn span(time: Duration) -> String {
    humantime::format_duration(Duration::from_secs(time.as_secs())).to_string()
}

pub fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
