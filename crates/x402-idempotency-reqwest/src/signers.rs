//! From a challenge to a signed payment. The signing itself is `x402-reqwest`'s.

use std::{collections::BTreeMap, time::SystemTime};

use reqwest::Response;
use serde_json::value::{RawValue, to_raw_value};
use x402_reqwest::{ClientSchemes, parse_payment_required};
use x402_types::{
    proto::PaymentRequired,
    scheme::client::{PaymentSelector, X402Error},
    util::Base64Bytes,
};

use crate::{answer, payment::Payment};

const IDENTIFIER_PATH: [&str; 4] = ["extensions", "payment-identifier", "info", "id"];

pub(crate) struct Signers {
    pub(crate) schemes: ClientSchemes,
    pub(crate) selector: Box<dyn PaymentSelector>,
}

impl Signers {
    pub(crate) async fn sign(
        &self,
        challenge: Response,
        identifier: &str,
        had_credentials: bool,
    ) -> Result<Payment, X402Error> {
        let url = challenge.url().clone();
        let challenge = parse_payment_required(answer::bounded(challenge))
            .await
            .ok_or_else(|| X402Error::ParseError("it is not an x402 challenge".into()))?;
        let candidates = self.schemes.candidates(&challenge);
        let candidate = self.selector.select(&candidates).ok_or(X402Error::NoMatchingPaymentOption)?;

        let signed_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let signed = Base64Bytes::from(candidate.sign().await?.as_bytes()).decode();
        let signed = signed
            .ok()
            .and_then(|json| String::from_utf8(json).ok())
            .ok_or_else(|| X402Error::SigningError("the signer's payment is not base64 of JSON".into()))?;

        // A signer echoes the challenge's extensions, so the path is there if the seller declared it.
        let with_identifier = set(&signed, &IDENTIFIER_PATH, identifier);
        Ok(Payment {
            v1: matches!(challenge, PaymentRequired::V1(_)),
            holds_identifier: with_identifier.is_some(),
            json: with_identifier.map_or(signed, |json| json.get().to_owned()),
            asset: candidate.asset.clone(),
            url,
            had_credentials,
            signed_at,
            transaction: None,
        })
    }
}

/// Sets the last key of `path`, if the objects above it exist. All other values stay as they were
/// written, because paywalls compare the echo with what they sent.
fn set(json: &str, path: &[&str], text: &str) -> Option<Box<RawValue>> {
    let (key, below) = path.split_first()?;
    let mut object: BTreeMap<String, Box<RawValue>> = serde_json::from_str(json).ok()?;
    let value = match below {
        [] => to_raw_value(text).ok()?,
        _ => set(object.get(*key)?.get(), below, text)?,
    };
    object.insert((*key).to_owned(), value);
    to_raw_value(&object).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identifier_replaces_the_sellers_and_leaves_the_rest_as_written() {
        let json =
            r#"{"accepted":{"z":1.10,"a":1e400},"extensions":{"payment-identifier":{"info":{"id":"x"}}}}"#;
        assert_eq!(set(json, &IDENTIFIER_PATH, "ours").unwrap().get(), json.replace(r#""x""#, r#""ours""#));
    }

    #[test]
    fn identifier_stays_out_of_a_payment_with_no_declaration() {
        for json in ["{}", r#"{"extensions":null}"#, r#"{"extensions":{"payment-identifier":{"info":1}}}"#] {
            assert!(set(json, &IDENTIFIER_PATH, "ours").is_none(), "{json}");
        }
    }
}
