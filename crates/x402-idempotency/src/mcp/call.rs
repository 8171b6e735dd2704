//! A request that expects a reply. Its digest is part of the stored format.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::HeaderMap;
use serde_json::value::RawValue;

use crate::{
    base::{Digest, Domain, Hasher, json, mend_json},
    x402::{Authorization, META_PAYMENT},
};

const TOOL_CALL: &str = "tools/call";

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
        let text = mend_json(body);
        // Any other body that needs mending is fingerprinted as on a route with no calls, and records hold that.
        if text.as_bytes() != body
            && payment_in(&object(&serde_json::from_str(&text).ok()?, "params")?).is_none()
        {
            return None;
        }
        let mut message: Object<'_> = serde_json::from_str(&text).ok()?;
        let (id, method) = (take_id(&mut message)?, string(&message, "method")?);
        // Servers disagree on which of two equal keys counts.
        json::digest(&text).ok()?;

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

/// An MCP `tools/call`, for a paywall that takes its payment from `_meta`.
#[derive(Clone, derive_more::Debug)]
#[debug("ToolCall {{ id: {id:?}, .. }}")]
pub struct ToolCall {
    pub(super) id: Bytes,
    /// The tool's name.
    pub name: Option<String>,
    /// As JSON, or in base64.
    pub(crate) payment: Option<String>,
    /// Whether it has a payment, and servers could read it in two ways.
    pub(crate) is_ambiguous: bool,
}

impl ToolCall {
    /// `None` unless `body` is one `tools/call` with an `id`. Where a key comes twice, the last counts.
    pub fn read(body: &[u8]) -> Option<Self> {
        let text = mend_json(body);
        let mut message: Object<'_> = serde_json::from_str(&text).ok()?;
        let id =
            take_id(&mut message).filter(|_| string(&message, "method").as_deref() == Some(TOOL_CALL))?;
        let params = object(&message, "params").unwrap_or_default();
        let (name, payment) = (string(&params, "name"), payment_in(&params));
        Some(Self { id, name, is_ambiguous: payment.is_some() && Call::read(body).is_none(), payment })
    }

    /// The call's `id`, as JSON.
    pub fn id(&self) -> &[u8] {
        &self.id
    }

    /// Whether its `_meta` has a payment.
    pub fn has_payment(&self) -> bool {
        self.payment.is_some()
    }

    /// The one payment that it and the `headers` of its request have.
    pub fn authorization(&self, headers: &HeaderMap) -> Option<Authorization> {
        Authorization::offered(headers, self.payment.as_deref())
    }
}

/// Python's server also takes the payment's JSON in a string, and Cloudflare's takes its base64.
fn payment_in(params: &Object<'_>) -> Option<String> {
    let meta = object(params, "_meta")?;
    let payment = string(&meta, META_PAYMENT).or_else(|| Some(meta.get(META_PAYMENT)?.get().to_owned()));
    payment.filter(|payment| !matches!(&**payment, "" | "null"))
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
