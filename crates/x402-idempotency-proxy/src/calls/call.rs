use http::HeaderMap;
use serde_json::Value;
use tokio::sync::oneshot;
use x402_idempotency::{
    Authorization,
    guard::{GuardError, read_json},
};

use crate::facilitator::{Heard, Operation};

/// A paywall's call to verify or settle. Dropping it refuses it.
pub(crate) struct Call {
    pub(crate) operation: Operation,
    /// The payment, under the paywall's terms.
    pub(crate) asked: Authorization,
    pub(crate) body: String,
    pub(crate) headers: HeaderMap,
    pub(crate) reply: oneshot::Sender<Reply>,
}

pub(crate) struct Reply {
    pub(crate) answer: Result<Value, GuardError>,
    /// The last that a facilitator said while the guard had the call.
    pub(crate) heard: Option<Heard>,
}

/// What a call's body says that it is about.
pub(super) struct Subject<'a> {
    pub(super) authorization: Authorization,
    body: &'a str,
}

impl<'a> Subject<'a> {
    pub(super) fn of(body: &'a str) -> Option<Self> {
        // The guard refuses a duplicate key, and a call that has one must still be known for a payment.
        let loosely = || Authorization::from_request(&read_json(body.as_bytes())?.to_string()).ok();
        Some(Self { authorization: Authorization::from_request(body).ok().or_else(loosely)?, body })
    }

    /// The official paywalls throw away a settle answer that lacks these, and real ones do.
    pub(super) fn complete(&self, receipt: &mut Value) {
        let Some(fields) = receipt.as_object_mut() else { return };
        if fields.get("transaction").is_none_or(Value::is_null) {
            fields.insert("transaction".to_owned(), "".into());
        }
        if fields.get("network").is_none_or(Value::is_null) {
            // As the paywall spells it.
            let call = read_json(self.body.as_bytes()).unwrap_or_default();
            fields.insert("network".to_owned(), call["paymentRequirements"]["network"].clone());
        }
    }
}
