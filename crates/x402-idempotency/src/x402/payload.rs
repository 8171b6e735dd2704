use std::{borrow::Cow, collections::BTreeMap};

use serde_json::value::RawValue;

use super::{network, passed::is_passed, terms::Terms};
use crate::{
    base::{Json, JsonFault},
    payment::InvalidPayment,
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
    json: Json<'a>,
    /// The buyer's terms, or the seller's over them.
    pub(super) terms: Terms<'a>,
    pub(super) v1: bool,
    /// Whether either names another way to transfer than the token's own.
    is_redirected: bool,
    /// Whether its numbers count by their value, as they do once a paywall has written it anew.
    is_respelled: bool,
}

impl<'a> Payload<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, InvalidPayment> {
        let json = Json::parse(text)?;
        let v1 = match &json["x402Version"] {
            Json::Null => json["accepted"].is_null(),
            version => version.as_number().is_some_and(|version| version.as_f64() == Some(1.0)),
        };
        let terms = Terms::of(&json["accepted"]);
        let mut read =
            Self { text, json, is_redirected: terms.are_redirected(), terms, v1, is_respelled: false };
        if v1 {
            // A v1 paywall never reads `accepted`, so neither may we.
            let signed = read.authorization();
            let given = match read.is_permit2() {
                true => [&signed["permitted"]["amount"], &signed["witness"]["to"]],
                false => [&signed["value"], &signed["to"]],
            };
            let [amount, recipient] = given.map(Json::clone);
            let [scheme, network] = ["scheme", "network"].map(|name| read.json[name].clone());
            read.terms = Terms { scheme, network, amount, recipient, ..Terms::default() };
        }
        if read.signed().as_object().is_none() {
            return Err(InvalidPayment("the payment has no `payload` object"));
        }
        if read.scheme().is_none() || read.terms.network.as_str().is_none() {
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
        let passes_as_accepted = || is_passed(&Terms { flow: Json::Null, ..Terms::of(accepted) });
        self.v1 && accepted["scheme"].as_str().is_some() && passes_as_accepted() != is_passed(&self.terms)
    }

    pub(super) fn under(mut self, requirements: &'a str) -> Result<Self, InvalidPayment> {
        self.terms.overwrite_with(&Json::parse(requirements)?);
        self.is_redirected |= self.terms.are_redirected();
        Ok(self)
    }

    pub(super) fn respelled(self) -> Self {
        Self { is_respelled: true, ..self }
    }

    pub(super) fn scheme(&self) -> Option<&str> {
        self.terms.scheme.as_str()
    }

    pub(super) fn network(&self) -> &str {
        self.terms.network()
    }

    pub(super) fn may_be_evm(&self) -> bool {
        network::may_be_evm(self.network())
    }

    pub(super) fn identifier(&self) -> &Json<'a> {
        &self.json["extensions"]["payment-identifier"]["info"]["id"]
    }

    /// `mppx` takes x402 too, and its challenge has an extension that clients repeat.
    pub(super) fn is_for_mppx(&self) -> bool {
        self.json["extensions"]["mppx"].as_object().is_some()
    }

    /// The part whose form depends on the scheme and the network.
    pub(super) fn signed(&self) -> &Json<'a> {
        &self.json["payload"]
    }

    pub(super) fn signed_text(&self) -> Option<Cow<'a, str>> {
        if self.is_respelled {
            return Some(self.signed().to_value().to_string().into());
        }
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(self.text).ok()?;
        Some(members.get("payload")?.get().into())
    }

    /// What stands for a signed part that has no canonical form.
    pub(super) fn pin_to_digest(&self) -> String {
        let anew = self.is_respelled.then(|| self.json.to_value().to_string());
        anew.and_then(|text| Some(Payload::parse(&text).ok()?.to_pin())).unwrap_or_else(|| self.to_pin())
    }

    pub(super) fn is_permit2(&self) -> bool {
        !self.signed()["permit2Authorization"].is_null()
    }

    /// What it has of an EIP-3009 or a Permit2 authorization.
    pub(super) fn authorization(&self) -> &Json<'a> {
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
        let start_of = |key: &Cow<'_, str>| match key {
            Cow::Borrowed(key) => Some(key.as_ptr().addr() - self.text.as_ptr().addr() - 1),
            Cow::Owned(_) => None,
        };
        let cut = || {
            let mut keys =
                self.json.as_object()?.iter().map(|(key, _)| key).skip_while(|key| *key != "extensions");
            let before = &self.text[..start_of(keys.next()?)?];
            Some(match keys.next() {
                Some(next) => [before, r#""extensions":null,"#, &self.text[start_of(next)?..]].concat(),
                None => [before, r#""extensions":null}"#].concat(),
            })
        };
        cut().unwrap_or_else(|| self.text.to_owned())
    }
}

/// Text, or a number as text: some clients write amounts and times as numbers.
pub(super) fn scalar<'a>(value: &'a Json<'_>) -> Option<Cow<'a, str>> {
    value.as_str().map(Cow::from).or_else(|| Some(value.as_number()?.as_u64()?.to_string().into()))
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
            let (json, terms) = (Json::parse(text).unwrap(), Terms::default());
            let payment = Payload { text, json, terms, v1: false, is_redirected: false, is_respelled: false };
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
    fn a_paywalls_spelling_changes_no_respelled_digest() {
        for (sent, anew) in [("1.50", "1.5"), ("1e308", "1e+308")] {
            let [sent, anew] = [(sent, " "), (anew, "")].map(|(number, space)| {
                let terms = r#"{"scheme":"exact","network":"solana:1"}"#;
                let json = format!(r#"{{"accepted":{space}{terms},"payload":{{"a":{number}}}}}"#);
                Payload::parse(&json).unwrap().respelled().digest()
            });
            assert_eq!(sent, anew);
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
