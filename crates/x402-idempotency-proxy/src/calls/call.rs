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
pub(super) struct Subject {
    pub(super) authorization: Authorization,
    /// As the paywall spells it.
    network: Value,
}

impl Subject {
    pub(super) fn of(body: &str) -> Option<Self> {
        let network =
            read_json(body.as_bytes())?.pointer_mut("/paymentRequirements/network").map(Value::take);
        Some(Self {
            authorization: Authorization::from_request(body).ok()?,
            network: network.unwrap_or_default(),
        })
    }

    /// The official paywalls throw away a settle answer that lacks these, and real ones do.
    pub(super) fn complete(&self, receipt: &mut Value) {
        let Some(fields) = receipt.as_object_mut() else { return };
        for (name, default) in [("transaction", "".into()), ("network", self.network.clone())] {
            if fields.get(name).is_none_or(Value::is_null) {
                fields.insert(name.to_owned(), default);
            }
        }
    }
}
