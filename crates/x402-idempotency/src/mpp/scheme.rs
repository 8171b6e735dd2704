//! Finds the `Payment` scheme among those of an HTTP authentication header.

use http::{HeaderMap, HeaderValue, header::WWW_AUTHENTICATE};

pub(super) const NAME: &str = "Payment";

/// Whether a response's headers ask for a payment.
pub fn has_challenge(headers: &HeaderMap) -> bool {
    headers.get_all(WWW_AUTHENTICATE).iter().flat_map(items).any(|item| after_name(item).is_some())
}

/// A hop may join several headers with commas.
pub(super) fn items(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    value.as_bytes().split(|byte| *byte == b',').map(trim)
}

/// `None` for an item of another scheme.
pub(super) fn after_name(item: &[u8]) -> Option<&[u8]> {
    let (name, rest) = item.split_at_checked(NAME.len())?;
    (name.eq_ignore_ascii_case(NAME.as_bytes()) && is_space(rest.first()?)).then(|| trim(rest))
}

/// A server reads a header as Latin-1, which has two more spaces than ASCII. It must not find a credential that we miss.
fn is_space(byte: &u8) -> bool {
    char::from(*byte).is_whitespace()
}

fn trim(text: &[u8]) -> &[u8] {
    let start = text.iter().take_while(|byte| is_space(byte)).count();
    let end = text.len() - text[start..].iter().rev().take_while(|byte| is_space(byte)).count();
    &text[start..end]
}
