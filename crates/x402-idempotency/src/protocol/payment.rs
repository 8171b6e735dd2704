use std::borrow::Cow;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    fields::{Field, Fields, Found},
    network,
};
use crate::base::{Digest, Domain, Hasher, JsonFault, json};

/// JSON that is not an x402 payment. The message never quotes the JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidPayment(pub(crate) &'static str);

impl InvalidPayment {
    pub(crate) const FLOW: Self = Self("only the `authorization` and `upfront` flows are taken here");
}

impl From<JsonFault> for InvalidPayment {
    fn from(fault: JsonFault) -> Self {
        Self(match fault {
            JsonFault::Syntax => "the payment is not valid JSON",
            JsonFault::DuplicateKey => "the payment's JSON has a duplicate key",
            JsonFault::TooDeep => "the payment's JSON nests more than 100 levels deep",
        })
    }
}

/// A term of a payment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Term {
    Scheme,
    Network,
    Asset,
    Amount,
    Recipient,
    Payer,
}

/// A v1 or v2 payment, as the buyer wrote it. Nothing in it is verified.
pub(crate) struct Payment<'a> {
    pub(super) fields: Fields<'a>,
    v1: bool,
}

/// The body of a facilitator's verify and settle calls.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct FacilitatorRequest<'a> {
    #[serde(borrow)]
    pub(super) payment_payload: &'a RawValue,
    #[serde(borrow)]
    pub(super) payment_requirements: &'a RawValue,
}

impl<'a> FacilitatorRequest<'a> {
    pub(super) fn parse(json: &'a str) -> Result<Self, InvalidPayment> {
        serde_json::from_str(json)
            .map_err(|_| InvalidPayment("the request lacks `paymentPayload` or `paymentRequirements`"))
    }
}

const TERMS: [Field; 7] =
    [Field::Scheme, Field::Network, Field::Asset, Field::Amount, Field::PayTo, Field::Timeout, Field::Flow];

impl<'a> Payment<'a> {
    #[inline]
    pub(crate) fn parse(json: &'a str) -> Result<Self, InvalidPayment> {
        let mut fields = Fields::of(json)?;
        let v1 = match fields.get(Field::Version) {
            Found::Absent => !fields.has(Field::Terms),
            version => version == Found::Number(1),
        };
        if v1 {
            // A v1 paywall never reads `accepted`, so neither may we.
            for term in TERMS {
                fields.set(term, Found::Absent);
            }
            for (term, shown_as) in [
                (Field::Scheme, Field::SchemeV1),
                (Field::Network, Field::NetworkV1),
                (Field::Amount, Field::Value),
                (Field::PayTo, Field::To),
            ] {
                fields.set(term, fields.get(shown_as));
            }
        }
        if fields.get(Field::Payload) != Found::Object {
            return Err(InvalidPayment("the payment has no `payload` object"));
        }
        if fields.text(Field::Scheme).is_none() || fields.text(Field::Network).is_none() {
            return Err(InvalidPayment("the payment names no scheme or no network"));
        }
        if fields.has(Field::Eip3009) && fields.has(Field::Permit2) {
            return Err(InvalidPayment("the payment holds two authorizations"));
        }
        Ok(Self { fields, v1 })
    }

    #[inline]
    pub(crate) fn from_bytes(json: &'a [u8]) -> Result<Self, InvalidPayment> {
        Self::parse(simdutf8::basic::from_utf8(json).map_err(|_| InvalidPayment("the payment is not UTF-8"))?)
    }

    /// The payment in a verify or settle request, under the seller's terms in place of the buyer's.
    pub(crate) fn in_request(request: &'a str) -> Result<Self, InvalidPayment> {
        let request = FacilitatorRequest::parse(request)?;
        Self::parse(request.payment_payload.get())?.under(request.payment_requirements.get())
    }

    pub(super) fn under(mut self, requirements: &'a str) -> Result<Self, InvalidPayment> {
        self.fields.set(Field::AmountV1, Found::Absent);
        self.fields.read(Field::Terms, requirements)?;
        if self.v1 && self.fields.has(Field::AmountV1) {
            self.fields.set(Field::Amount, self.fields.get(Field::AmountV1));
        }
        Ok(self)
    }

    /// What a record needs of it to ask a resolver.
    pub(crate) fn to_pin(&self) -> Bytes {
        self.fields.without_extensions().into()
    }

    pub(crate) fn is_v1(&self) -> bool {
        self.v1
    }

    /// A term, if this version and this rail show it.
    #[inline]
    pub(crate) fn term(&self, term: Term) -> Option<Cow<'_, str>> {
        let field = match term {
            Term::Network => return Some(self.network().into()),
            Term::Payer if !self.may_be_evm() => return None,
            Term::Payer => Field::From,
            Term::Scheme => Field::Scheme,
            Term::Asset => Field::Asset,
            Term::Amount => Field::Amount,
            Term::Recipient => Field::PayTo,
        };
        self.scalar(field)
    }

    pub(crate) fn network(&self) -> &str {
        network::canonical(self.fields.text(Field::Network).unwrap_or_default())
    }

    /// Whether the flow settles once: a purchase has room for no more.
    pub(crate) fn settles_once(&self) -> bool {
        !self.fields.has(Field::Flow)
            || matches!(self.fields.text(Field::Flow), Some("authorization" | "upfront"))
    }

    /// Tells one signed payment from another, however it is spelled.
    pub(crate) fn digest(&self) -> Digest {
        let mut hasher = Hasher::new(Domain::Payment);
        match (self.fields.text(Field::Signature), self.scalar(Field::Nonce)) {
            // The signature covers the rest of the authorization.
            (Some(signature), Some(nonce)) if self.may_be_evm() => {
                let expiry = self.scalar(Field::Expiry).unwrap_or_default();
                hasher.field(&*lower_hex(signature.as_bytes()));
                hasher.field(&*lower_hex(nonce.as_bytes())).field(&*expiry)
            }
            _ => hasher.field(self.payload_digest()),
        };
        hasher.finish()
    }

    /// A verify request for this payment under `requirements`, or else under its own terms.
    pub(crate) fn verify_request(&self, requirements: Option<&str>) -> Option<String> {
        let requirements = requirements.or(self.parts()?.accepted.map(RawValue::get))?;
        let (version, payment) = (if self.v1 { 1 } else { 2 }, self.fields.payment);
        Some(format!(
            r#"{{"x402Version":{version},"paymentPayload":{payment},"paymentRequirements":{requirements}}}"#
        ))
    }

    /// The seller's terms in a verify or settle request.
    pub(crate) fn requirements_in(request: &str) -> Option<&str> {
        FacilitatorRequest::parse(request).ok().map(|request| request.payment_requirements.get())
    }

    pub(super) fn payload_digest(&self) -> Digest {
        self.parts()
            .and_then(|parts| json::digest(parts.payload.get()).ok())
            .unwrap_or_else(|| Hasher::new(Domain::Payment).field(self.to_pin()).finish())
    }

    pub(super) fn may_be_evm(&self) -> bool {
        network::may_be_evm(self.network())
    }

    pub(super) fn scalar(&self, field: Field) -> Option<Cow<'_, str>> {
        match self.fields.get(field) {
            Found::Number(number) => Some(number.to_string().into()),
            _ => self.fields.text(field).map(Cow::Borrowed),
        }
    }

    fn parts(&self) -> Option<Parts<'a>> {
        serde_json::from_str(self.fields.payment).ok()
    }
}

#[derive(Deserialize)]
struct Parts<'a> {
    #[serde(borrow)]
    payload: &'a RawValue,
    #[serde(borrow)]
    accepted: Option<&'a RawValue>,
}

/// Whether `text` is `0x` hex, whose case means nothing. Base58 has no `0`, so it never is.
#[inline(always)]
pub(crate) fn is_hex(text: &[u8]) -> bool {
    // With no branch for each digit, since random digits defeat branch prediction.
    let is_digit = |byte: u8| (byte.wrapping_sub(b'0') < 10) | ((byte | 0x20).wrapping_sub(b'a') < 6);
    matches!(text, [b'0', b'x' | b'X', digits @ ..] if digits.iter().fold(0, |others, &byte| others | u8::from(!is_digit(byte))) == 0)
}

/// Lowers the case of `0x` hex.
pub(crate) fn lower_hex(text: &[u8]) -> Cow<'_, [u8]> {
    let has_upper = text.iter().fold(0, |any, byte| any | u8::from(byte.is_ascii_uppercase())) != 0;
    if has_upper && is_hex(text) { text.to_ascii_lowercase().into() } else { text.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payment_and_its_pin_have_one_digest() {
        for payload in [r#"{"transaction":"AQ=="}"#, r#"{"a":1e308}"#, r#"{"signature":"0x1"}"#] {
            let json = format!(
                r#"{{"accepted":{{"scheme":"exact","network":"solana:1"}},"extensions":{{"a":1}},"payload":{payload}}}"#
            );
            let payment = Payment::parse(&json).unwrap();
            assert_eq!(
                Payment::from_bytes(&payment.to_pin()).unwrap().digest(),
                payment.digest(),
                "{payload}"
            );
        }
    }

    #[test]
    fn the_digest_of_a_payload_with_no_canonical_form_is_part_of_the_stored_format() {
        let json =
            r#"{"accepted":{"scheme":"exact","network":"solana:1"},"extensions":{},"payload":{"a":1e308}}"#;
        assert_eq!(
            hex::encode(Payment::parse(json).unwrap().digest()),
            "b47e55d63961325d6d63295c8af89a7ff182328dedadcb91322d022f10d533e4"
        );
    }
}
