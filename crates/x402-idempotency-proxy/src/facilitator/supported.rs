//! What a facilitator says that it supports.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

/// An answer to `GET /supported`. Go writes an empty list as `null`.
#[derive(Deserialize)]
pub(super) struct Supported {
    kinds: Vec<Value>,
    extensions: Option<Vec<Value>>,
    signers: Option<BTreeMap<String, Option<Vec<Value>>>>,
}

/// What a facilitator is chosen by.
#[derive(PartialEq)]
pub(super) struct Kind<'a> {
    version: Option<u64>,
    scheme: Option<&'a str>,
    network: Option<&'a str>,
}

impl<'a> Kind<'a> {
    /// `call` is the body of a verify or settle call.
    pub(super) fn of_call(call: &'a Value) -> Self {
        let version = call["paymentPayload"]["x402Version"].as_u64().or(call["x402Version"].as_u64());
        Self { version, ..Self::of(&call["paymentRequirements"]) }
    }

    fn of(kind: &'a Value) -> Self {
        let (scheme, network) = (kind["scheme"].as_str(), kind["network"].as_str());
        Self { version: kind["x402Version"].as_u64(), scheme, network }
    }
}

impl Supported {
    /// `None` for an empty list too, which a facilitator may give while it starts.
    pub(super) fn read(body: &[u8]) -> Option<Self> {
        serde_json::from_slice(body).ok().filter(|read: &Self| !read.kinds.is_empty())
    }

    pub(super) fn lists(&self, wanted: &Kind<'_>) -> bool {
        self.kinds.iter().any(|kind| Kind::of(kind) == *wanted)
    }

    /// Whether it lists `wanted` under a pattern, such as `eip155:*`.
    pub(super) fn covers(&self, wanted: &Kind<'_>) -> bool {
        self.kinds.iter().map(Kind::of).any(|kind| {
            let start = kind.network.and_then(|pattern| pattern.strip_suffix('*'));
            start.zip(wanted.network).is_some_and(|(start, network)| network.starts_with(start))
                && (kind.version, kind.scheme) == (wanted.version, wanted.scheme)
        })
    }

    /// One answer for all. Each kind is as its own facilitator lists it, since it may name that one's fee payer.
    pub(super) fn merge(all: &[&Self]) -> Value {
        let (mut kinds, mut extensions, mut signers) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (index, one) in all.iter().enumerate() {
            let is_new = |kind: &&Value| !all.iter().take(index).any(|it| it.lists(&Kind::of(kind)));
            kinds.extend(one.kinds.iter().filter(is_new));
            add_new(&mut extensions, one.extensions.as_deref());
            for (family, addresses) in one.signers.iter().flatten() {
                add_new(signers.entry(family).or_default(), addresses.as_deref());
            }
        }
        json!({ "kinds": kinds, "extensions": extensions, "signers": signers })
    }
}

fn add_new(list: &mut Vec<Value>, more: Option<&[Value]>) {
    for item in more.unwrap_or_default() {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}
