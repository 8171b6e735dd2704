//! Keeps from the app any payment that the guard would not see.
//!
//! The app's calls for such a payment would be taken for those of another request that shows it.

use std::fmt;

use http::{
    HeaderMap,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::call::ToolCall;
use crate::{base::mend_json, x402::META_PAYMENT};

const PLAIN_JSON: &str = "Send plain JSON in UTF-8, uncompressed, that nests at most 100 levels deep.";

/// Refuses a message that the app would decode first, and so read otherwise than we do.
fn check_encoding(headers: &HeaderMap) -> Result<(), &'static str> {
    let values = |name| {
        headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase())
    };
    let is_utf_8 = |rest: &str| {
        let charset = rest.split(';').next().unwrap_or_default();
        matches!(charset.trim_matches(['=', '"', ' ', '\t']), "utf-8" | "utf8" | "us-ascii")
    };
    let is_plain = values(CONTENT_ENCODING).all(|encoding| encoding == "identity")
        && values(CONTENT_TYPE).all(|media_type| media_type.split("charset").skip(1).all(is_utf_8));
    is_plain.then_some(()).ok_or(PLAIN_JSON)
}

/// The tool call that `message` is, if it is one. The error says why it cannot be passed on.
pub(crate) fn screen(headers: &HeaderMap, message: &[u8]) -> Result<Option<ToolCall>, &'static str> {
    check_encoding(headers)?;
    if message.is_empty() {
        return Ok(None);
    }
    let Payments(payments) = serde_json::from_str(&mend_json(message)).map_err(|_| PLAIN_JSON)?;
    let call = ToolCall::read(message);
    match payments > usize::from(call.as_ref().is_some_and(ToolCall::has_payment)) {
        true => Err(
            "Send a payment only once, in the `_meta` of one `tools/call` that has an `id`, and not in a batch.",
        ),
        false => Ok(call),
    }
}

/// How many members, at any depth, have a payment's key and a value.
struct Payments(usize);

impl<'de> Deserialize<'de> for Payments {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(0))
    }
}

macro_rules! none_in {
    ($($visit:ident($($value:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $value)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Payments {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    none_in!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Self(inside)) = items.next_element()? {
            self.0 += inside;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(key) = members.next_key::<String>()? {
            // Go matches keys in any case.
            self.0 += match key.eq_ignore_ascii_case(META_PAYMENT) {
                true => members.next_value::<Option<IgnoredAny>>()?.is_some().into(),
                false => members.next_value::<Self>()?.0,
            };
        }
        Ok(self)
    }
}
