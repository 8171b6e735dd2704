//! A record keeps the facilitator's receipt, whichever protocol paid. So a `Payment-Receipt` is read into that form, and
//! written from it.

use std::time::SystemTime;

use http::{HeaderMap, HeaderName};
use serde_json::{Value, json};

use super::credential::{Credential, decode};
use crate::{
    base::{Domain, Hasher, Key},
    payment::Protocol,
    x402::{Receipt, ReceiptHeader, encoding},
};

/// The header of a receipt.
pub const PAYMENT_RECEIPT: HeaderName = HeaderName::from_static("payment-receipt");

/// The receipt in a response's `Payment-Receipt` header. It names no payer and no network, and a paid response may have none.
pub fn receipt_in(headers: &HeaderMap) -> Option<Receipt> {
    Some(Receipt::proven(success_in(headers)?["reference"].as_str()?, "", None))
}

/// Gives the response to `credential` its receipt as the engine reads it.
pub(crate) fn to_x402(headers: &mut HeaderMap, credential: &Credential) {
    ReceiptHeader::strip(headers);
    if let Some(reference) = success_in(headers).as_ref().and_then(|receipt| receipt["reference"].as_str()) {
        let receipt = Receipt::proven(reference, &credential.network, credential.payer().as_deref());
        ReceiptHeader::new(&receipt, Protocol::Mpp).add_to(headers);
    }
}

/// Turns the engine's receipt into the buyer's. The seller's own stays if it is of the same payment, since it may say more.
pub(crate) fn from_x402(headers: &mut HeaderMap) {
    let Some(paid) = Receipt::from_headers(headers).filter(Receipt::is_success) else { return };
    ReceiptHeader::strip(headers);
    let reference = paid.transaction().unwrap_or_default();
    if success_in(headers).is_none_or(|own| own["reference"] != reference) {
        let timestamp = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let receipt =
            json!({ "status": "success", "method": "evm", "reference": reference, "timestamp": timestamp });
        if let Ok(value) = encoding::encode_url_safe(receipt.to_string().as_bytes()).try_into() {
            headers.insert(PAYMENT_RECEIPT, value);
        }
    }
}

/// A charge that a receipt shows.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Charge {
    /// The same each time that the seller repeats the receipt.
    pub(crate) id: Key,
    pub(crate) amount: Option<String>,
    pub(crate) transaction: Option<String>,
}

/// `payment` is what a credential that passes stands for.
pub(crate) fn charge_in(response: &HeaderMap, payment: &str, namespace: &str) -> Option<Charge> {
    let (receipt, payment) = (success_in(response)?, serde_json::from_str::<Value>(payment).ok()?);
    let (scheme, reference) = (payment["accepted"]["scheme"].as_str()?, receipt["reference"].as_str()?);
    // A seller may have answered for another reason than this credential, which a buyer can then make up.
    let (method, intent) = scheme.rsplit_once('/').filter(|(method, _)| receipt["method"] == *method)?;
    let is_something = |amount: &&str| !amount.trim_start_matches('0').is_empty();
    let is_paying = matches!(payment["payload"]["credential"]["action"].as_str(), Some("open" | "voucher"));
    let is_of = |field: &str| !receipt[field].is_null();
    let (total, amount, transaction) = match (intent, is_of("subscriptionId"), is_of("spent")) {
        ("charge", false, false) => {
            ("", Some(payment["accepted"]["amount"].as_str().filter(is_something)?), Some(reference))
        }
        // A subscriber is given the receipt whatever its credential says.
        ("subscription", _, false) => ("", None, Some(reference)),
        // Its receipt names a channel, and has only the total that is spent of the deposit.
        ("session", ..) if is_paying => (receipt["spent"].as_str().filter(is_something)?, None, None),
        _ => return None,
    };
    let id = Hasher::new(Domain::Sale)
        .tag(2)
        .field(namespace)
        .field(method)
        .field(reference)
        .field(total)
        .finish();
    Some(Charge {
        id: Key::from_bytes(id),
        amount: amount.map(String::from),
        transaction: transaction.map(String::from),
    })
}

fn success_in(headers: &HeaderMap) -> Option<Value> {
    decode(headers.get(PAYMENT_RECEIPT)?.as_bytes(), "").ok().filter(|receipt| receipt["status"] == "success")
}
