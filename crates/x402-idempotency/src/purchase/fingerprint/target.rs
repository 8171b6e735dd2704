//! The path and the query, apart from how they are spelled.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use crate::base::Hasher;

/// Segments are decoded one by one, so `%2F` is not a `/`.
pub(super) fn path(path: &str, hasher: &mut Hasher) {
    for segment in path.split('/') {
        hasher.field(decoded(segment.as_bytes()));
    }
}

/// Sorting takes many times the size of short parameters in memory, so any past these keep their order.
const MAX_SORTED: usize = 10_000;

/// Parameters are sorted by name, and those of one name keep their order.
pub(super) fn query(query: &[u8], hasher: &mut Hasher) {
    let mut parameters = query.split(|&byte| byte == b'&');
    let mut sorted: Vec<&[u8]> = parameters.by_ref().take(MAX_SORTED).collect();
    sorted.sort_by_cached_key(|parameter| order(split(parameter).0));
    for parameter in sorted.into_iter().chain(parameters) {
        let (name, value) = split(parameter);
        component(name, hasher.tag(b'&'));
        if let Some(value) = value {
            component(value, hasher.tag(b'='));
        }
    }
}

fn split(parameter: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut halves = parameter.splitn(2, |&byte| byte == b'=');
    (halves.next().unwrap_or_default(), halves.next())
}

/// Names that some server reads as one parameter sort as equal, so that their order counts: `a+b`
/// with `a%20b`, and `a[][x]` with `a[][y]`.
fn order(name: &[u8]) -> Vec<u8> {
    let name = decoded(name);
    let stem = memchr::memmem::find(&name, b"[]").unwrap_or(name.len());
    name.iter().take(stem).map(|&byte| if byte == b'+' { b' ' } else { byte }).collect()
}

/// A literal `+` matches neither `%20` nor `%2B`, because servers disagree on which it means.
fn component(text: &[u8], hasher: &mut Hasher) {
    for piece in text.split(|&byte| byte == b'+') {
        hasher.tag(b'+').field(decoded(piece));
    }
}

fn decoded(text: &[u8]) -> Cow<'_, [u8]> {
    percent_decode(text).into()
}
