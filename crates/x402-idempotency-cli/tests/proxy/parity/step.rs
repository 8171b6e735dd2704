//! One request of the buyer's, and what it comes to when the seller is alone.

use std::fmt;

use serde_json::{Value, json};

/// The byte that a wallet's key repeats. The facilitator knows the last two by their addresses.
#[derive(Clone, Copy)]
pub enum Wallet {
    Funded = 1,
    /// Verify refuses it.
    Empty = 2,
    /// Verify accepts it, and settle refuses it.
    Drained = 3,
}

#[derive(Clone)]
pub struct Step {
    /// What the buyer's program reads: see `Step` in `tests/node/src/parity/buyer.ts`.
    pub order: Value,
    /// The status of the buyer's last answer.
    pub status: u64,
    /// Whether that answer has a receipt of success.
    pub has_receipt: bool,
    /// How many settle calls the facilitator gets.
    pub settles: usize,
    /// The `amount` of the sale that the ledger books.
    pub sale: Option<Value>,
    /// The first word of the path that asks for payment, which picks the terms.
    terms: String,
}

impl Step {
    /// A request that gets 200, and settles nothing. The buyer pays if it is asked to.
    pub fn new(method: &str, path: &str) -> Self {
        let order = json!({
            "method": method, "path": path, "headers": {}, "body": null,
            "identifier": null, "follows_redirects": false, "refund": null,
        });
        let terms = path.split('/').nth(1).expect("a path").into();
        Self { order, status: 200, has_receipt: false, settles: 0, sale: None, terms }.wallet(Wallet::Funded)
    }

    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.order[field] = value.into();
        self
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.order["headers"][name] = value.into();
        self
    }

    pub fn wallet(self, wallet: Wallet) -> Self {
        self.with("wallet", format!("{:02}", wallet as u8))
    }

    /// For a request that is redirected to the paid path.
    pub fn paid_at(self, terms: &str) -> Self {
        Self { terms: terms.into(), ..self }
    }

    pub fn gets(self, status: u64) -> Self {
        Self { status, ..self }
    }

    pub fn settles(self, settles: usize) -> Self {
        Self { settles, ..self }
    }

    pub fn receipt(self, has_receipt: bool) -> Self {
        Self { has_receipt, ..self }
    }

    /// A sale, with one settle call and a receipt.
    pub fn costs(self, amount: u64) -> Self {
        Self { sale: Some(amount.to_string().into()), ..self.settles(1).receipt(true) }
    }

    /// A sale whose amount is decided later, out of the ledger's sight.
    pub fn holds(self) -> Self {
        Self { sale: Some(Value::Null), ..self.settles(1).receipt(true) }
    }

    /// The ledger's name for its route.
    pub fn route(&self) -> String {
        format!("/{}/*", self.terms)
    }

    /// Whether its payment is `exact` or `upto`. Any other passes.
    pub fn is_protected(&self) -> bool {
        !["free", "jobs", "batch", "escrow", "deferred", "charge"].contains(&self.terms.as_str())
    }

    pub fn is_upfront(&self) -> bool {
        self.terms == "upfront"
    }
}

impl fmt::Display for Step {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |field: &str| self.order[field].as_str().unwrap_or_default();
        write!(formatter, "{} {} ({})", text("method"), text("path"), self.status)
    }
}
