//! The base64 that x402 headers are written in.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT},
};
use http::HeaderValue;

/// Decodes the form that x402 prescribes: the standard alphabet, padded.
pub(crate) fn decode_standard(text: &[u8]) -> Option<Vec<u8>> {
    STANDARD.decode(text).ok()
}

/// Decodes either alphabet, padded or not.
pub(crate) fn decode(text: &[u8]) -> Option<Vec<u8>> {
    STANDARD_PAD_INDIFFERENT.decode(text).or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(text)).ok()
}

pub(crate) fn encode(json: &[u8]) -> HeaderValue {
    HeaderValue::try_from(STANDARD.encode(json)).expect("base64 is a valid header value")
}
