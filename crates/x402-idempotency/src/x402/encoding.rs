//! The base64 that payment headers are written in.

use std::sync::LazyLock;

use base64::{
    Engine,
    engine::general_purpose::{PAD_INDIFFERENT, URL_SAFE_NO_PAD, URL_SAFE_PAD_INDIFFERENT},
};
use http::HeaderValue;

cfg_select! {
    any(target_arch = "x86_64", all(target_arch = "aarch64", target_feature = "neon")) => {
        static STANDARD: LazyLock<base64::engine::Simd> = LazyLock::new(|| base64::engine::Simd::standard(PAD_INDIFFERENT));
    }
    _ => {
        static STANDARD: LazyLock<base64::engine::Scalar> =
            LazyLock::new(|| base64::engine::Scalar::new(&base64::alphabet::STANDARD, PAD_INDIFFERENT));
    }
}

/// Decodes the form that x402 prescribes: the standard alphabet, padded.
pub(crate) fn decode_standard(text: &[u8]) -> Option<Vec<u8>> {
    STANDARD.decode(text).ok().filter(|_| text.len().is_multiple_of(4))
}

/// Decodes either alphabet, padded or not.
pub(crate) fn decode(text: &[u8]) -> Option<Vec<u8>> {
    STANDARD.decode(text).or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(text)).ok()
}

/// Decodes as the most lenient decoders do, which skip what is in neither alphabet. Stray bytes may
/// follow the real ones.
pub(super) fn decode_loosely(text: &str) -> Option<Vec<u8>> {
    let digit = |byte| match byte {
        b'+' | b'-' => Some(b'+'),
        b'/' | b'_' => Some(b'/'),
        _ => byte.is_ascii_alphanumeric().then_some(byte),
    };
    let mut digits: Vec<u8> = text.bytes().filter_map(digit).collect();
    let length = digits.len() * 3 / 4;
    digits.resize(digits.len().next_multiple_of(4), b'A');
    let mut bytes = STANDARD.decode(digits).ok()?;
    bytes.truncate(length);
    Some(bytes)
}

/// Decodes as Python does, which skips what is not a digit and stops at the padding. Here that may be missing, and
/// `has_url_digits` says whether `-` and `_` are digits.
pub(super) fn decode_to_padding(text: &[u8], has_url_digits: bool) -> Option<Vec<u8>> {
    let (mut digits, mut pads) = (String::new(), 0);
    for &byte in text {
        if byte.is_ascii_alphanumeric() || b"+/".contains(&byte) || (has_url_digits && b"-_".contains(&byte))
        {
            digits.push(byte.into());
            pads = 0;
        } else if byte == b'=' && digits.len() % 4 >= 2 {
            pads += 1;
            if digits.len() % 4 + pads == 4 {
                break;
            }
        }
    }
    decode_loosely(&digits)
}

pub(super) fn encode_text(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

pub(crate) fn encode_url_safe(bytes: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

pub(crate) fn encode(json: &[u8]) -> HeaderValue {
    HeaderValue::try_from(encode_text(json)).expect("base64 is a valid header value")
}
