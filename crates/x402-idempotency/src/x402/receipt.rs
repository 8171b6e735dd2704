use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use serde_json::{Value, json};

use super::{
    encoding,
    headers::{PAYMENT_RESPONSE, X_PAYMENT_RESPONSE},
    reasons,
};
use crate::{base::Json, payment::Protocol};

const MAX_KEPT_BYTES: usize = 8 * 1024;

/// A facilitator's account of one settle call. Real ones omit, blank or null their fields, and all
/// three read as `None` here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt(Value);

impl Receipt {
    /// The receipt in a response's `PAYMENT-RESPONSE` or `X-PAYMENT-RESPONSE` header.
    pub fn from_headers(headers: &HeaderMap) -> Option<Self> {
        ReceiptHeader::find(headers)?.decode()
    }

    /// Whether the payment settled. A failure does not prove that it never will.
    pub fn is_success(&self) -> bool {
        self.0["success"] == true
    }

    /// The transaction's hash. A success can lack one, and several payments can share one.
    pub fn transaction(&self) -> Option<&str> {
        self.text("transaction")
    }

    /// Who paid.
    pub fn payer(&self) -> Option<&str> {
        self.text("payer")
    }

    /// The network, as the facilitator spells it.
    pub fn network(&self) -> Option<&str> {
        self.short_text("network")
    }

    /// All of it.
    pub fn as_json(&self) -> &Value {
        &self.0
    }

    pub(crate) fn new(answer: Value) -> Self {
        Self(answer)
    }

    /// The receipt for a settlement that was proven without a facilitator's answer.
    pub(crate) fn proven(transaction: &str, network: &str, payer: Option<&str>) -> Self {
        Self(json!({ "success": true, "transaction": transaction, "network": network })).with("payer", payer)
    }

    /// What was charged, where the facilitator says.
    pub(crate) fn amount(&self) -> Option<&str> {
        self.short_text("amount")
    }

    pub(crate) fn with_amount(self, amount: Option<&str>) -> Self {
        self.with("amount", amount)
    }

    /// The transaction, if it is short enough to keep in a record.
    pub(crate) fn short_transaction(&self) -> Option<&str> {
        self.short_text("transaction")
    }

    fn with(mut self, field: &str, text: Option<&str>) -> Self {
        if let (Some(fields), Some(text)) = (self.0.as_object_mut(), text) {
            fields.insert(field.to_owned(), text.into());
        }
        self
    }

    /// Whether this call surely sent nothing to the chain.
    pub(crate) fn is_definite_refusal(&self) -> bool {
        self.refusal().is_some_and(reasons::is_definite_refusal)
    }

    fn short_text(&self, field: &str) -> Option<&str> {
        self.text(field).filter(|text| text.len() <= 256)
    }

    fn refusal(&self) -> Option<&str> {
        self.text("errorReason").filter(|_| self.0["success"] == false && self.transaction().is_none())
    }

    fn text(&self, field: &str) -> Option<&str> {
        self.0[field].as_str().filter(|text| !text.is_empty())
    }
}

/// A receipt as it goes on the wire, and as a record keeps it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ReceiptHeader {
    pub(crate) protocol: Protocol,
    pub(crate) value: Bytes,
}

impl ReceiptHeader {
    pub(crate) fn new(receipt: &Receipt, protocol: Protocol) -> Self {
        Self::from_value(&encoding::encode(receipt.0.to_string().as_bytes()), protocol)
    }

    pub(crate) fn of_json(json: &str) -> Self {
        Self::from_value(&encoding::encode(json.as_bytes()), Protocol::X402V2)
    }

    pub(crate) fn is_failure(&self) -> bool {
        self.decode().is_some_and(|receipt| receipt.0["success"] == false)
    }

    pub(crate) fn find(headers: &HeaderMap) -> Option<Self> {
        let under = |name, protocol| headers.get(name).map(|value| Self::from_value(value, protocol));
        under(PAYMENT_RESPONSE, Protocol::X402V2).or_else(|| under(X_PAYMENT_RESPONSE, Protocol::X402V1))
    }

    fn from_value(value: &HeaderValue, protocol: Protocol) -> Self {
        Self { protocol, value: Bytes::copy_from_slice(value.as_bytes()) }
    }

    /// The same receipt, cut down to what proves the payment if it is too long to keep.
    pub(crate) fn bounded(self) -> Self {
        if self.value.len() <= MAX_KEPT_BYTES {
            return self;
        }
        let receipt = self.decode().unwrap_or(Receipt(Value::Null));
        let short = |field| receipt.short_text(field);
        let (transaction, network) = (short("transaction").unwrap_or(""), short("network").unwrap_or(""));
        Self::new(&Receipt::proven(transaction, network, short("payer")), self.protocol)
    }

    pub(crate) fn decode(&self) -> Option<Receipt> {
        serde_json::from_slice(&encoding::decode(&self.value)?).ok().filter(Value::is_object).map(Receipt)
    }

    pub(crate) fn is_success(&self) -> bool {
        let json = encoding::decode(&self.value).unwrap_or_default();
        Json::parse(str::from_utf8(&json).unwrap_or_default())
            .is_ok_and(|json| json["success"] == Json::Flag(true))
    }

    /// Takes any receipt out. One that a handler relays is of another payment than the buyer's.
    pub(crate) fn strip(headers: &mut HeaderMap) {
        headers.remove(PAYMENT_RESPONSE);
        headers.remove(X_PAYMENT_RESPONSE);
    }

    pub(crate) fn add_to(&self, headers: &mut HeaderMap) {
        if let Ok(value) = HeaderValue::from_maybe_shared(self.value.clone()) {
            headers.insert(
                if self.protocol == Protocol::X402V1 { X_PAYMENT_RESPONSE } else { PAYMENT_RESPONSE },
                value,
            );
        }
    }
}
