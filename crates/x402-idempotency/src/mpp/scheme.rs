//! Finds the `Payment` scheme among those of an HTTP authentication header.

use http::{HeaderMap, HeaderValue, header::WWW_AUTHENTICATE};

pub(super) const NAME: &str = "Payment";

/// Whether a response's headers ask for a payment.
pub fn has_challenge(headers: &HeaderMap) -> bool {
    headers.get_all(WWW_AUTHENTICATE).iter().flat_map(items).any(|item| after_name(item).is_some())
}

/// A hop may join several headers with commas.
pub(super) fn items(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    value.as_bytes().split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

/// `None` for an item of another scheme.
pub(super) fn after_name(item: &[u8]) -> Option<&[u8]> {
    let (name, rest) = item.split_at_checked(NAME.len())?;
    (name.eq_ignore_ascii_case(NAME.as_bytes()) && rest.first()?.is_ascii_whitespace())
        .then(|| rest.trim_ascii())
}
