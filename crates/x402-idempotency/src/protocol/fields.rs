//! One pass over a payment's JSON that picks out the fields we use, and refuses duplicate keys
//! anywhere: decoders disagree on which duplicate wins.

use std::{borrow::Cow, fmt, ops::Range};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::shape;
use crate::base::{JsonFault, MAX_DEPTH, ObjectKey};

/// A place in a payment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    Payment,
    Version,
    SchemeV1,
    NetworkV1,
    Terms,
    Scheme,
    Network,
    Asset,
    Amount,
    AmountV1,
    PayTo,
    Timeout,
    Extra,
    Flow,
    Extensions,
    Extension,
    Info,
    Id,
    /// Not values, but the key `extensions` and the key after it.
    ExtensionsKey,
    NextKey,
    Payload,
    Signature,
    Eip3009,
    Permit2,
    Permitted,
    Witness,
    From,
    To,
    Value,
    Nonce,
    Expiry,
    /// Of a receipt, which is read as a payment is, so that its shape is remembered too.
    Success,
    Elsewhere,
}

impl Field {
    fn child(self, key: &str) -> Self {
        match (self, key) {
            (Self::Payment, "x402Version") => Self::Version,
            (Self::Payment, "scheme") => Self::SchemeV1,
            (Self::Payment, "network") => Self::NetworkV1,
            (Self::Payment, "accepted") => Self::Terms,
            (Self::Payment, "extensions") => Self::Extensions,
            (Self::Payment, "payload") => Self::Payload,
            (Self::Payment, "success") => Self::Success,
            (Self::Terms, "scheme") => Self::Scheme,
            (Self::Terms, "network") => Self::Network,
            (Self::Terms, "asset") => Self::Asset,
            (Self::Terms, "amount") => Self::Amount,
            (Self::Terms, "maxAmountRequired") => Self::AmountV1,
            (Self::Terms, "payTo") => Self::PayTo,
            (Self::Terms, "maxTimeoutSeconds") => Self::Timeout,
            (Self::Terms, "extra") => Self::Extra,
            (Self::Extra, "paymentFlow") => Self::Flow,
            (Self::Extensions, "payment-identifier") => Self::Extension,
            (Self::Extension, "info") => Self::Info,
            (Self::Info, "id") => Self::Id,
            (Self::Payload, "signature") => Self::Signature,
            (Self::Payload, "authorization") => Self::Eip3009,
            (Self::Payload, "permit2Authorization") => Self::Permit2,
            (Self::Permit2, "permitted") => Self::Permitted,
            (Self::Permit2, "witness") => Self::Witness,
            (Self::Eip3009 | Self::Permit2, "from") => Self::From,
            (Self::Eip3009 | Self::Permit2, "nonce") => Self::Nonce,
            (Self::Eip3009 | Self::Witness, "to") => Self::To,
            (Self::Eip3009, "value") | (Self::Permitted, "amount") => Self::Value,
            (Self::Eip3009, "validBefore") | (Self::Permit2, "deadline") => Self::Expiry,
            _ => Self::Elsewhere,
        }
    }
}

/// What stands at a [`Field`]. `null` is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Found {
    #[default]
    Absent,
    /// A string, at these bytes of the payment.
    Text(Span),
    /// A string that had escapes or is from another text, at these bytes of the copies.
    Copied(Span),
    Number(u64),
    Object,
    True,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Span(u32, u32);

impl Span {
    fn new(start: usize, length: usize) -> Option<Self> {
        Some(Self(start.try_into().ok()?, (start + length).try_into().ok()?))
    }

    pub(super) fn range(self) -> Range<usize> {
        self.0 as usize..self.1 as usize
    }
}

pub(super) type Places = [Found; Field::Elsewhere as usize];

pub(super) struct Fields<'a> {
    pub(super) payment: &'a str,
    copies: String,
    places: Places,
}

impl<'a> Fields<'a> {
    #[inline]
    pub(super) fn of(payment: &'a str) -> Result<Self, JsonFault> {
        let mut fields = Self { payment, copies: String::new(), places: Places::default() };
        if !shape::recall(payment, &mut fields.places) {
            let strings = fields.read(Field::Payment, payment)?;
            if fields.copies.is_empty() {
                shape::remember(payment, &strings, &fields.places);
            }
        }
        Ok(fields)
    }

    /// Reads `text` as the value of `root`, and returns where the payment's string values are.
    pub(super) fn read(&mut self, root: Field, text: &'a str) -> Result<Vec<Span>, JsonFault> {
        let (keys, strings) = (Vec::with_capacity(24), Vec::with_capacity(32));
        let mut walk = Walk { fields: self, keys, strings, depth: 0, fault: JsonFault::Syntax };
        let mut parser = serde_json::Deserializer::from_str(text);
        match (Step { walk: &mut walk, at: root }).deserialize(&mut parser).and_then(|()| parser.end()) {
            Ok(()) => Ok(walk.strings),
            Err(_) => Err(walk.fault),
        }
    }

    pub(super) fn get(&self, field: Field) -> Found {
        self.places.get(field as usize).copied().unwrap_or_default()
    }

    pub(super) fn has(&self, field: Field) -> bool {
        !matches!(self.get(field), Found::Absent)
    }

    #[inline]
    pub(super) fn text(&self, field: Field) -> Option<&str> {
        match self.get(field) {
            Found::Text(span) => self.payment.get(span.range()),
            Found::Copied(span) => self.copies.get(span.range()),
            _ => None,
        }
    }

    pub(super) fn set(&mut self, field: Field, found: Found) {
        if let Some(place) = self.places.get_mut(field as usize) {
            *place = found;
        }
    }

    /// The payment with `null` for its extensions, which hold the identifier and nothing that is
    /// signed. It stays whole if one of the two keys that mark them is written with escapes.
    pub(super) fn without_extensions(&self) -> Vec<u8> {
        let text = self.payment.as_bytes();
        let pieces = match (self.get(Field::ExtensionsKey), self.get(Field::NextKey)) {
            (Found::Text(key), Found::Absent) => [&text[..key.range().end], b"\":null}", b""],
            (Found::Text(key), Found::Text(next)) => {
                [&text[..key.range().end], b"\":null,\"", &text[next.range().start..]]
            }
            _ => [text, b"", b""],
        };
        pieces.concat()
    }

    fn note_key(&mut self, of: Field, key: &str) {
        let found = self.span_of(key).map_or(Found::Other, Found::Text);
        if of == Field::Extensions {
            self.set(Field::ExtensionsKey, found);
        } else if self.has(Field::ExtensionsKey) && !self.has(Field::NextKey) {
            self.set(Field::NextKey, found);
        }
    }

    /// Where `text` is, if it is a part of the payment.
    fn span_of(&self, text: &str) -> Option<Span> {
        let start = text.as_ptr().addr().checked_sub(self.payment.as_ptr().addr())?;
        Span::new(start, text.len()).filter(|span| span.range().end <= self.payment.len())
    }
}

struct Walk<'f, 'a> {
    fields: &'f mut Fields<'a>,
    /// The keys of every object that is open.
    keys: Vec<Cow<'a, str>>,
    strings: Vec<Span>,
    depth: usize,
    fault: JsonFault,
}

impl Walk<'_, '_> {
    fn enter<E: de::Error>(&mut self) -> Result<(), E> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(JsonFault::TooDeep.raise(&mut self.fault)) } else { Ok(()) }
    }
}

struct Step<'w, 'f, 'a> {
    walk: &'w mut Walk<'f, 'a>,
    at: Field,
}

impl Step<'_, '_, '_> {
    fn found<E>(self, found: Found) -> Result<(), E> {
        self.walk.fields.set(self.at, found);
        Ok(())
    }
}

impl<'a> DeserializeSeed<'a> for Step<'_, '_, 'a> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'a>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Step<'_, '_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.found(if value { Found::True } else { Found::Other })
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.found(Found::Number(value))
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        self.found(Found::Other)
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        self.found(Found::Other)
    }

    fn visit_borrowed_str<E: de::Error>(self, value: &'a str) -> Result<(), E> {
        let Some(span) = self.walk.fields.span_of(value) else { return self.visit_str(value) };
        self.walk.strings.push(span);
        self.found(Found::Text(span))
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        if self.at == Field::Elsewhere {
            return Ok(());
        }
        let copies = &mut self.walk.fields.copies;
        let span = Span::new(copies.len(), value.len());
        copies.push_str(value);
        self.found(span.map_or(Found::Other, Found::Copied))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<(), A::Error> {
        self.walk.enter()?;
        while items.next_element_seed(Step { walk: self.walk, at: Field::Elsewhere })?.is_some() {}
        self.walk.depth -= 1;
        self.found(Found::Other)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut entries: A) -> Result<(), A::Error> {
        self.walk.enter()?;
        let first_key = self.walk.keys.len();
        while let Some(ObjectKey(key)) = entries.next_key()? {
            let at = self.at.child(&key);
            if self.at == Field::Payment {
                self.walk.fields.note_key(at, &key);
            }
            entries.next_value_seed(Step { walk: self.walk, at })?;
            self.walk.keys.push(key);
        }
        if has_duplicate(&mut self.walk.keys[first_key..]) {
            return Err(JsonFault::DuplicateKey.raise(&mut self.walk.fault));
        }
        self.walk.keys.truncate(first_key);
        self.walk.depth -= 1;
        self.found(Found::Object)
    }
}

fn has_duplicate(keys: &mut [Cow<'_, str>]) -> bool {
    // Lengths settle most comparisons without reading the text.
    keys.sort_unstable_by(|a, b| a.len().cmp(&b.len()).then_with(|| a.cmp(b)));
    keys.windows(2).any(|pair| pair[0] == pair[1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extensions_are_cut_out_wherever_they_stand() {
        for (payment, expected) in [
            (r#"{"extensions":{"a":"}"},"b":1,"c":2}"#, r#"{"extensions":null,"b":1,"c":2}"#),
            (
                r#"{"a":{"extensions":1}, "extensions" : [] , "":2 } "#,
                r#"{"a":{"extensions":1}, "extensions":null,"":2 } "#,
            ),
            (r#"{"a":1,"extensions":{"b":2}} "#, r#"{"a":1,"extensions":null}"#),
            (r#"{"extensions":{},"\u0062":1}"#, r#"{"extensions":{},"\u0062":1}"#),
            (r#"{"\u0065xtensions":{},"b":1}"#, r#"{"\u0065xtensions":{},"b":1}"#),
            (r#"{"a":1}"#, r#"{"a":1}"#),
        ] {
            assert_eq!(Fields::of(payment).unwrap().without_extensions(), expected.as_bytes());
        }
    }
}
