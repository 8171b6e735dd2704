//! A request that expects a reply. Its digest is part of the stored format.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::value::RawValue;

use crate::base::{Digest, Domain, Hasher, json};

const TOOL_CALL: &str = "tools/call";
const PAYMENT: &str = "x402/payment";

/// A JSON object whose values stay as they were written.
type Object<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Clone)]
pub(crate) struct Call {
    /// As JSON, in the caller's spelling.
    pub(crate) id: Bytes,
    /// The tool's name, or else the method.
    pub(crate) name: String,
    /// Of all that a retry must repeat.
    pub(crate) digest: Digest,
}

impl Call {
    /// `None` for a notification, a batch, and whatever else is not plainly one JSON-RPC 2.0 call.
    pub(crate) fn read(body: &[u8]) -> Option<Self> {
        let text = str::from_utf8(body).ok()?;
        let mut message: Object<'_> = serde_json::from_str(text).ok()?;
        let (id, method) = (take_id(&mut message)?, string(&message, "method")?);
        // Servers disagree on which of two equal keys counts.
        json::digest(text).ok()?;

        let mut params = Object::new();
        if let Some(named) = message.get("params").filter(|params| params.get().starts_with('{')) {
            params = serde_json::from_str(named.get()).ok()?;
            // A call that was asked for input comes again with the last two, and is still the same purchase.
            params.retain(|key, _| !["_meta", "inputResponses", "requestState"].contains(&&**key));
            message.remove("params");
        }
        // Members that JSON-RPC does not have count too, since some server may read them.
        let mut hasher = Hasher::new(Domain::Part);
        for (tag, members) in [(b'c', &message), (b'p', &params)] {
            for (key, value) in members {
                hasher.tag(tag).field(key).field(json::digest(value.get()).ok()?);
            }
        }
        let name = string(&params, "name").filter(|_| method == TOOL_CALL).unwrap_or(method);
        Some(Self { id, name, digest: hasher.finish() })
    }
}

/// What a `tools/call` has round its arguments. Where a key comes twice, the last counts.
pub(crate) struct Envelope {
    pub(crate) id: Bytes,
    /// As JSON.
    pub(crate) payment: Option<String>,
}

impl Envelope {
    pub(crate) fn read(body: &[u8]) -> Option<Self> {
        let mut message: Object<'_> = serde_json::from_slice(body).ok()?;
        let id =
            take_id(&mut message).filter(|_| string(&message, "method").as_deref() == Some(TOOL_CALL))?;
        let meta = object(&message, "params").and_then(|params| object(&params, "_meta")).unwrap_or_default();
        // Python's server also takes the payment's JSON in a string.
        let payment = string(&meta, PAYMENT).or_else(|| Some(meta.get(PAYMENT)?.get().to_owned()));
        Some(Self { id, payment: payment.filter(|payment| !matches!(&**payment, "" | "null")) })
    }
}

fn take_id(message: &mut Object<'_>) -> Option<Bytes> {
    let id = message.remove("id")?.get().as_bytes();
    let is_call = string(message, "jsonrpc")? == "2.0" && matches!(id.first()?, b'"' | b'-' | b'0'..=b'9');
    is_call.then(|| Bytes::copy_from_slice(id))
}

fn object<'a>(object: &Object<'a>, key: &str) -> Option<Object<'a>> {
    serde_json::from_str(object.get(key)?.get()).ok()
}

fn string(object: &Object<'_>, key: &str) -> Option<String> {
    serde_json::from_str(object.get(key)?.get()).ok()
}
