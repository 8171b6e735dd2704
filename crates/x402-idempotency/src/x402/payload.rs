use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    fields::{Field, Fields, Found},
    network,
};
use crate::{
    base::JsonFault,
    payment::{InvalidPayment, Payment, Protocol, Term, lower_hex},
};

impl From<JsonFault> for InvalidPayment {
    fn from(fault: JsonFault) -> Self {
        Self(match fault {
            JsonFault::Syntax => "the payment is not valid JSON",
            JsonFault::DuplicateKey => "the payment's JSON has a duplicate key",
            JsonFault::TooDeep => "the payment's JSON nests more than 100 levels deep",
        })
    }
}

/// A v1 or v2 payment, as the buyer wrote it. Nothing in it is verified.
pub(crate) struct Payload<'a> {
    text: &'a str,
    pub(super) fields: Fields<'a>,
    v1: bool,
    /// Whether the buyer's terms or the seller's name another way to transfer than the token's own.
    pub(super) is_redirected: bool,
}

/// Where a v1 payment shows each term, if anywhere.
const V1_TERMS: [(Field, Field); 8] = [
    (Field::Scheme, Field::SchemeV1),
    (Field::Network, Field::NetworkV1),
    (Field::Amount, Field::Value),
    (Field::PayTo, Field::To),
    (Field::Asset, Field::Elsewhere),
    (Field::AmountV1, Field::Elsewhere),
    (Field::Timeout, Field::Elsewhere),
    (Field::Flow, Field::Elsewhere),
];

impl<'a> Payload<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, InvalidPayment> {
        let mut fields = Fields::of(text)?;
        let v1 = match fields.get(Field::Version) {
            Found::Absent => !fields.has(Field::Terms),
            version => *version == Found::Number(1),
        };
        let is_redirected = is_redirected(&fields);
        if v1 {
            // A v1 paywall never reads `accepted`, so neither may we.
            for (term, shown_as) in V1_TERMS {
                fields.set(term, fields.get(shown_as).clone());
            }
        }
        if *fields.get(Field::Payload) != Found::Object {
            return Err(InvalidPayment("the payment has no `payload` object"));
        }
        if fields.text(Field::Scheme).is_none() || fields.text(Field::Network).is_none() {
            return Err(InvalidPayment("the payment names no scheme or no network"));
        }
        if fields.has(Field::Eip3009) && fields.has(Field::Permit2) {
            return Err(InvalidPayment("the payment holds two authorizations"));
        }
        Ok(Self { text, fields, v1, is_redirected })
    }

    pub(super) fn from_bytes(json: &'a [u8]) -> Result<Self, InvalidPayment> {
        Self::parse(str::from_utf8(json).map_err(|_| InvalidPayment("the payment is not UTF-8"))?)
    }

    pub(super) fn under(mut self, requirements: &'a str) -> Result<Self, InvalidPayment> {
        self.fields.read(Field::Terms, requirements)?;
        self.is_redirected |= is_redirected(&self.fields);
        Ok(self)
    }

    /// All that the engine needs of it.
    pub(crate) fn payment(&self) -> Payment {
        let term = |term| self.term(term).map(String::from);
        Payment {
            protocol: if self.v1 { Protocol::X402V1 } else { Protocol::X402V2 },
            scheme: term(Term::Scheme).unwrap_or_default(),
            network: self.network().to_owned(),
            asset: term(Term::Asset),
            amount: term(Term::Amount),
            recipient: term(Term::Recipient),
            payer: term(Term::Payer),
            lists_payer: self.may_be_evm(),
            accounts: self.accounts(),
            signer: self.signer(),
            digest: self.digest(),
            spend: self.spend(),
            settles_once: !self.fields.has(Field::Flow)
                || matches!(self.fields.text(Field::Flow), Some("authorization" | "upfront")),
            asked_validity: self.asked_validity(),
            text: self.text.to_owned(),
            pin: self.to_pin(),
        }
    }

    /// A term, if this version and this rail show it.
    pub(crate) fn term(&self, term: Term) -> Option<Cow<'_, str>> {
        self.fields.scalar(match term {
            Term::Network => return Some(self.network().into()),
            Term::Payer if !self.may_be_evm() => return self.solana_payer().map(Cow::from),
            Term::Payer => Field::From,
            Term::Scheme => Field::Scheme,
            Term::Asset => Field::Asset,
            Term::Amount if self.v1 && self.fields.has(Field::AmountV1) => Field::AmountV1,
            Term::Amount => Field::Amount,
            Term::Recipient => Field::PayTo,
        })
    }

    pub(crate) fn network(&self) -> &str {
        network::canonical(self.fields.text(Field::Network).unwrap_or_default())
    }

    /// What a record needs to ask a resolver: the payment with `null` for its extensions, which hold
    /// the identifier and nothing that is signed. A stored digest depends on its exact bytes, so it
    /// is cut as text, and stays whole if one of the two keys that mark the cut has escapes.
    pub(crate) fn to_pin(&self) -> String {
        let start = |key: &str| key.as_ptr().addr() - self.text.as_ptr().addr();
        match (self.fields.get(Field::ExtensionsKey), self.fields.get(Field::NextKey)) {
            (Found::Text(Cow::Borrowed(key)), Found::Absent) => {
                [&self.text[..start(key)], r#"extensions":null}"#].concat()
            }
            (Found::Text(Cow::Borrowed(key)), Found::Text(Cow::Borrowed(next))) => {
                [&self.text[..start(key)], r#"extensions":null,""#, &self.text[start(next)..]].concat()
            }
            _ => self.text.to_owned(),
        }
    }

    pub(super) fn payload_text(&self) -> Option<&'a str> {
        serde_json::from_str::<WithPayload<'a>>(self.text).ok().map(|it| it.payload.get())
    }

    pub(super) fn may_be_evm(&self) -> bool {
        network::may_be_evm(self.network())
    }
}

#[derive(Deserialize)]
struct WithPayload<'a> {
    #[serde(borrow)]
    payload: &'a RawValue,
}

/// A payment through Circle Gateway has the shape of EIP-3009, and is signed for another contract.
fn is_redirected(fields: &Fields<'_>) -> bool {
    let address = |field| fields.text(field).map(lower_hex);
    let is_token =
        || address(Field::Asset).is_some_and(|asset| Some(asset) == address(Field::VerifyingContract));
    let is_usual = matches!(fields.text(Field::TransferMethod), Some("eip3009" | "permit2"));
    (fields.has(Field::VerifyingContract) && !is_token()) || (fields.has(Field::TransferMethod) && !is_usual)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extensions_are_cut_out_wherever_they_stand() {
        for (text, expected) in [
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
            let payment =
                Payload { text, fields: Fields::of(text).unwrap(), v1: false, is_redirected: false };
            assert_eq!(payment.to_pin(), expected);
        }
    }

    #[test]
    fn a_payment_and_its_pin_have_one_digest() {
        for payload in [r#"{"transaction":"AQ=="}"#, r#"{"a":1e308}"#, r#"{"signature":"0x1"}"#] {
            let json = format!(
                r#"{{"accepted":{{"scheme":"exact","network":"solana:1"}},"extensions":{{"a":1}},"payload":{payload}}}"#
            );
            let payment = Payload::parse(&json).unwrap();
            assert_eq!(Payload::parse(&payment.to_pin()).unwrap().digest(), payment.digest(), "{payload}");
        }
    }

    #[test]
    fn the_digest_of_a_payload_with_no_canonical_form_is_part_of_the_stored_format() {
        let json =
            r#"{"accepted":{"scheme":"exact","network":"solana:1"},"extensions":{},"payload":{"a":1e308}}"#;
        assert_eq!(
            hex::encode(Payload::parse(json).unwrap().digest()),
            "b47e55d63961325d6d63295c8af89a7ff182328dedadcb91322d022f10d533e4"
        );
    }
}
