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

use crate::{answer, ceilings::Ceilings, offer, payment::Payment};

const IDENTIFIER_PATH: [&str; 4] = ["extensions", "payment-identifier", "info", "id"];

pub(crate) struct Signers {
    pub(crate) schemes: ClientSchemes,
    pub(crate) selector: Box<dyn PaymentSelector>,
    pub(crate) ceilings: Ceilings,
}

/// Why nothing was signed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unsigned {
    #[error("{}", .0.join("; "))]
    Skipped(Vec<String>),
    #[error(transparent)]
    Failed(#[from] X402Error),
}

impl Signers {
    pub(crate) async fn sign(
        &self,
        challenge: Response,
        identifier: &str,
        had_credentials: bool,
    ) -> Result<Payment, Unsigned> {
        let url = challenge.url().clone();
        let mut challenge = parse_payment_required(answer::bounded(challenge))
            .await
            .ok_or_else(|| X402Error::ParseError("it is not an x402 challenge".into()))?;
        let mut skipped = Vec::from_iter(remove_unsupported(&mut challenge));
        let mut candidates = self.schemes.candidates(&challenge);
        skipped.extend(self.ceilings.apply(&mut candidates));
        if candidates.is_empty() && !skipped.is_empty() {
            return Err(Unsigned::Skipped(skipped));
        }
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

/// Returns the first reason, if any was removed.
fn remove_unsupported(challenge: &mut PaymentRequired) -> Option<String> {
    let (offers, is_v1) = match challenge {
        PaymentRequired::V1(challenge) => (&mut challenge.accepts, true),
        PaymentRequired::V2(challenge) => (&mut challenge.accepts, false),
    };
    let mut first = None;
    offers.retain(|offer| offer::check(offer, is_v1).map_err(|reason| *first.get_or_insert(reason)).is_ok());
    first.map(|reason| format!("an offer {reason}"))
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
