use std::{borrow::Cow, collections::BTreeMap};

use serde_json::{Value, json, value::RawValue};

use super::{network, passed::is_passed};
use crate::{
    base::{JsonFault, parse_json},
    payment::{InvalidPayment, lower_hex},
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

/// A v1 or v2 payment, as the buyer wrote it. Nothing in it is verified, and `null` counts as absent.
///
/// It is not read into derived structs, which would refuse a payment for the type of a field that its rail never uses.
pub(crate) struct Payload<'a> {
    pub(super) text: &'a str,
    json: Value,
    /// The buyer's terms, or the seller's over them, with those of `extra` among the rest.
    pub(super) terms: Value,
    pub(super) v1: bool,
    /// Whether either names another way to transfer than the token's own.
    is_redirected: bool,
}

const TERMS: [&str; 7] =
    ["scheme", "network", "asset", "amount", "maxAmountRequired", "payTo", "maxTimeoutSeconds"];
const EXTRA_TERMS: [&str; 3] = ["paymentFlow", "verifyingContract", "assetTransferMethod"];

impl<'a> Payload<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, InvalidPayment> {
        let json = parse_json(text)?;
        let v1 = if json["x402Version"].is_null() {
            json["accepted"].is_null()
        } else {
            json["x402Version"].as_f64() == Some(1.0)
        };
        let accepted = json["accepted"].clone();
        let mut read =
            Self { text, json, terms: Value::Null, v1, is_redirected: false }.with_terms(&accepted);
        if v1 {
            // A v1 paywall never reads `accepted`, so neither may we.
            let signed = read.authorization();
            let (amount, recipient) = match read.is_permit2() {
                true => (&signed["permitted"]["amount"], &signed["witness"]["to"]),
                false => (&signed["value"], &signed["to"]),
            };
            let (scheme, network) = (&read.json["scheme"], &read.json["network"]);
            read.terms =
                json!({ "scheme": scheme, "network": network, "amount": amount, "payTo": recipient });
        }
        if !read.signed().is_object() {
            return Err(InvalidPayment("the payment has no `payload` object"));
        }
        if !read.terms["scheme"].is_string() || !read.terms["network"].is_string() {
            return Err(InvalidPayment("the payment names no scheme or no network"));
        }
        if read.is_permit2() && !read.signed()["authorization"].is_null() {
            return Err(InvalidPayment("the payment holds two authorizations"));
        }
        Ok(read)
    }

    /// Whether it is a v1 payment that passes by one of its two sets of terms, and not by the other. A v2 paywall goes by
    /// its `accepted`.
    pub(super) fn is_of_both_classes(&self) -> bool {
        let accepted = &self.json["accepted"];
        self.v1
            && accepted["scheme"].is_string()
            && is_passed(accepted, &Value::Null) != is_passed(&self.terms, &Value::Null)
    }

    pub(super) fn under(self, requirements: &str) -> Result<Self, InvalidPayment> {
        Ok(self.with_terms(&parse_json(requirements)?))
    }

    pub(super) fn term(&self, name: &str) -> Option<&str> {
        self.terms[name].as_str()
    }

    pub(super) fn network(&self) -> &str {
        network::canonical(self.term("network").unwrap_or_default())
    }

    pub(super) fn may_be_evm(&self) -> bool {
        network::may_be_evm(self.network())
    }

    pub(super) fn identifier(&self) -> &Value {
        &self.json["extensions"]["payment-identifier"]["info"]["id"]
    }

    /// `mppx` takes x402 too, and its challenge has an extension that clients repeat.
    pub(super) fn is_for_mppx(&self) -> bool {
        self.json["extensions"]["mppx"].is_object()
    }

    /// The part whose form depends on the scheme and the network.
    pub(super) fn signed(&self) -> &Value {
        &self.json["payload"]
    }

    pub(super) fn signed_text(&self) -> Option<&'a str> {
        self.member("payload")
    }

    pub(super) fn is_permit2(&self) -> bool {
        !self.signed()["permit2Authorization"].is_null()
    }

    /// What it has of an EIP-3009 or a Permit2 authorization.
    pub(super) fn authorization(&self) -> &Value {
        &self.signed()[if self.is_permit2() { "permit2Authorization" } else { "authorization" }]
    }

    /// Whether it moves the token by the token's own means.
    pub(super) fn is_direct(&self) -> bool {
        let delegation = ["delegationManager", "permissionContext", "delegator"];
        !self.is_redirected && delegation.iter().all(|name| self.signed()[name].is_null())
    }

    /// What a record needs to ask a resolver: the payment with `null` for its extensions, which hold
    /// the identifier and nothing that is signed. A stored digest depends on its exact bytes, so it
    /// is cut as text, and stays whole if one of the two keys that mark the cut has escapes.
    pub(super) fn to_pin(&self) -> String {
        let cut = || {
            let extensions = self.member("extensions")?;
            let start = extensions.as_ptr().addr() - self.text.as_ptr().addr();
            let before = self.text[..start]
                .trim_end()
                .strip_suffix(':')?
                .trim_end()
                .strip_suffix(r#""extensions""#)?;
            let Some(rest) = self.text[start + extensions.len()..].trim_start().strip_prefix(',') else {
                return Some(format!(r#"{before}"extensions":null}}"#));
            };
            let has_escapes = rest.split('"').nth(1)?.contains('\\');
            (!has_escapes).then(|| format!(r#"{before}"extensions":null,{}"#, rest.trim_start()))
        };
        cut().unwrap_or_else(|| self.text.to_owned())
    }

    fn member(&self, name: &str) -> Option<&'a str> {
        serde_json::from_str::<BTreeMap<String, &RawValue>>(self.text)
            .ok()?
            .get(name)
            .map(|value| value.get())
    }

    fn with_terms(mut self, terms: &Value) -> Self {
        let given = TERMS
            .map(|name| (name, &terms[name]))
            .into_iter()
            .chain(EXTRA_TERMS.map(|name| (name, &terms["extra"][name])));
        for (name, value) in given.filter(|(_, value)| !value.is_null()) {
            self.terms[name] = value.clone();
        }
        // A payment through Circle Gateway has the shape of EIP-3009, and is signed for another contract.
        let [token, contract] = ["asset", "verifyingContract"].map(|name| self.term(name).map(lower_hex));
        let is_for_token =
            self.terms["verifyingContract"].is_null() || (token.is_some() && token == contract);
        let method = &self.terms["assetTransferMethod"];
        self.is_redirected |=
            !(is_for_token && (method.is_null() || method == "eip3009" || method == "permit2"));
        self
    }
}

/// Text, or a number as text: some clients write amounts and times as numbers.
pub(super) fn scalar(value: &Value) -> Option<Cow<'_, str>> {
    value.as_str().map(Cow::from).or_else(|| Some(value.as_u64()?.to_string().into()))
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
                Payload { text, json: Value::Null, terms: Value::Null, v1: false, is_redirected: false };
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
