//! One pass over a payment's JSON that picks out the fields we use, and refuses duplicate keys
//! anywhere: decoders disagree on which duplicate wins.

use std::{borrow::Cow, cell::Cell, fmt};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use crate::base::{JsonFault, MAX_DEPTH, ObjectKey};

/// A place in a payment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Field {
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
    VerifyingContract,
    TransferMethod,
    Delegation,
    Extensions,
    Extension,
    Info,
    Id,
    /// Not values, but the key `extensions` and the key after it.
    ExtensionsKey,
    NextKey,
    Payload,
    Signature,
    Transaction,
    Eip3009,
    Permit2,
    Permitted,
    Witness,
    From,
    To,
    Value,
    Nonce,
    Expiry,
    /// Of a receipt, which is read as a payment is.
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
            (Self::Extra, "verifyingContract") => Self::VerifyingContract,
            (Self::Extra, "assetTransferMethod") => Self::TransferMethod,
            (Self::Payload, "delegationManager" | "permissionContext" | "delegator") => Self::Delegation,
            (Self::Extensions, "payment-identifier") => Self::Extension,
            (Self::Extension, "info") => Self::Info,
            (Self::Info, "id") => Self::Id,
            (Self::Payload, "signature") => Self::Signature,
            (Self::Payload, "transaction") => Self::Transaction,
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
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Found<'a> {
    #[default]
    Absent,
    True,
    Number(u64),
    /// Borrowed unless it has escapes.
    Text(Cow<'a, str>),
    Object,
    Other,
}

pub(super) struct Fields<'a>([Found<'a>; Field::Elsewhere as usize]);

impl<'a> Fields<'a> {
    pub(super) fn of(payment: &'a str) -> Result<Self, JsonFault> {
        let mut fields = Self([const { Found::Absent }; _]);
        fields.read(Field::Payment, payment).map(|()| fields)
    }

    /// Reads `text` as the value of `root`, over what is there.
    pub(super) fn read(&mut self, root: Field, text: &'a str) -> Result<(), JsonFault> {
        let fault = Cell::new(JsonFault::Syntax);
        let mut walk = Walk { fields: self, keys: Vec::with_capacity(24), fault };
        let mut parser = serde_json::Deserializer::from_str(text);
        let read = Visit { walk: &mut walk, at: root, depth: 0 }.deserialize(&mut parser);
        read.and_then(|()| parser.end()).map_err(|_| walk.fault.get())
    }

    pub(super) fn get(&self, field: Field) -> &Found<'a> {
        self.0.get(field as usize).unwrap_or(const { &Found::Absent })
    }

    pub(super) fn set(&mut self, field: Field, found: Found<'a>) {
        if let Some(place) = self.0.get_mut(field as usize) {
            *place = found;
        }
    }

    pub(super) fn has(&self, field: Field) -> bool {
        !matches!(self.get(field), Found::Absent)
    }

    pub(super) fn text(&self, field: Field) -> Option<&str> {
        if let Found::Text(text) = self.get(field) { Some(text) } else { None }
    }

    /// Text, or a number as text: some clients write amounts and times as numbers.
    pub(super) fn scalar(&self, field: Field) -> Option<Cow<'_, str>> {
        match self.get(field) {
            Found::Number(number) => Some(number.to_string().into()),
            _ => self.text(field).map(Cow::from),
        }
    }
}

struct Walk<'f, 'a> {
    fields: &'f mut Fields<'a>,
    /// The keys of every object that is open.
    keys: Vec<Cow<'a, str>>,
    fault: Cell<JsonFault>,
}

struct Visit<'w, 'f, 'a> {
    walk: &'w mut Walk<'f, 'a>,
    at: Field,
    depth: usize,
}

impl<'a> Visit<'_, '_, 'a> {
    fn found<E>(self, found: Found<'a>) -> Result<(), E> {
        self.walk.fields.set(self.at, found);
        Ok(())
    }

    fn deeper<E: de::Error>(&self) -> Result<usize, E> {
        if self.depth == MAX_DEPTH {
            Err(JsonFault::TooDeep.raise(&self.walk.fault))
        } else {
            Ok(self.depth + 1)
        }
    }
}

impl<'a> DeserializeSeed<'a> for Visit<'_, '_, 'a> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'a>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Visit<'_, '_, 'a> {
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

    fn visit_borrowed_str<E>(self, value: &'a str) -> Result<(), E> {
        self.found(Found::Text(value.into()))
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        self.found(Found::Text(value.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<(), A::Error> {
        let depth = self.deeper()?;
        while items.next_element_seed(Visit { walk: self.walk, at: Field::Elsewhere, depth })?.is_some() {}
        self.found(Found::Other)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut entries: A) -> Result<(), A::Error> {
        let (depth, first) = (self.deeper()?, self.walk.keys.len());
        while let Some(ObjectKey(key)) = entries.next_key()? {
            entries.next_value_seed(Visit { walk: self.walk, at: self.at.child(&key), depth })?;
            self.walk.keys.push(key);
        }
        let Walk { fields, keys, fault } = self.walk;
        if self.at == Field::Payment {
            let from_extensions = keys.iter().skip_while(|key| *key != "extensions");
            for (field, key) in [Field::ExtensionsKey, Field::NextKey].into_iter().zip(from_extensions) {
                fields.set(field, Found::Text(key.clone()));
            }
        }
        keys[first..].sort_unstable_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        if keys[first..].windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(JsonFault::DuplicateKey.raise(fault));
        }
        keys.truncate(first);
        self.found(Found::Object)
    }
}
