//! A request body and its media type, apart from how they are spelled.

use std::fmt::Write;

use http::{HeaderMap, HeaderValue, header};
use mime::Mime;

use super::target;
use crate::base::{Digest, Domain, Hasher, JsonFault, json};

/// The default stands for no body, whatever media type the request names.
#[derive(Default)]
pub(crate) struct Content {
    pub(super) media_type: String,
    pub(super) digest: Option<Digest>,
    /// Stands in for that where the body is a call, of which a retry need not repeat everything.
    pub(crate) call: Option<Digest>,
}

/// A JSON body that nests past the limit.
#[derive(Debug)]
pub(crate) struct TooDeep;

impl Content {
    pub(crate) fn of(headers: &HeaderMap, body: &[u8]) -> Result<Self, TooDeep> {
        if body.is_empty() {
            return Ok(Self::default());
        }
        // Servers disagree on which of two media types counts, so two are compared as written.
        let declared: Vec<_> =
            headers.get_all(header::CONTENT_TYPE).iter().map(HeaderValue::as_bytes).collect();
        let declared = declared.join(&b'\n');
        let media = parse(&declared);
        let encodings = headers.get_all(header::CONTENT_ENCODING).iter();
        let mut encodings = encodings
            .map(|name| name.as_bytes().to_ascii_lowercase())
            .filter(|name| name != b"identity")
            .peekable();
        let meaning = match &media {
            Some(media) if encodings.peek().is_none() => by_meaning(media, body)?,
            _ => None,
        };
        let mut media_type = match &media {
            Some(media) => canonical(media, body, meaning.is_some()),
            None => declared.escape_ascii().to_string(),
        };
        for encoding in encodings {
            _ = write!(media_type, "\n{}", encoding.escape_ascii());
        }
        let digest = meaning.unwrap_or_else(|| Hasher::new(Domain::Part).tag(b'b').field(body).finish());
        Ok(Self { media_type, digest: Some(digest), call: None })
    }
}

/// The parser takes no white space around a `;`, which HTTP allows.
fn parse(declared: &[u8]) -> Option<Mime> {
    let declared = str::from_utf8(declared).ok()?;
    declared.parse().ok().or_else(|| {
        let pieces: Vec<_> = declared
            .split(';')
            .map(|piece| piece.trim_matches([' ', '\t']))
            .filter(|piece| !piece.is_empty())
            .collect();
        pieces.join(";").parse().ok()
    })
}

fn is_json(media: &Mime) -> bool {
    media.subtype() == mime::JSON || media.suffix() == Some(mime::JSON)
}

/// The boundary of a multipart body, if it has just one.
fn boundary(media: &Mime) -> Option<&str> {
    let mut all = media.params().filter(|(name, _)| *name == mime::BOUNDARY).map(|(_, value)| value.as_str());
    all.next().filter(|_| media.type_() == mime::MULTIPART && all.next().is_none())
}

/// The boundary counts unless the body was split by it.
fn canonical(media: &Mime, body: &[u8], was_read: bool) -> String {
    let was_split = was_read && !is_json(media) && boundary(media).is_some();
    let mut parameters: Vec<_> = media
        .params()
        .filter(|(name, value)| match *name {
            mime::BOUNDARY => !was_split,
            mime::CHARSET => !reads_as_utf8(value.as_str(), body),
            _ => true,
        })
        .map(|(name, value)| format!(";{name}={:?}", value.as_str()))
        .collect();
    parameters.sort();
    media.essence_str().to_owned() + &parameters.concat()
}

/// Whether naming this charset changes nothing about the body.
fn reads_as_utf8(charset: &str, body: &[u8]) -> bool {
    let charset = charset.to_ascii_lowercase();
    let extends_ascii = ["us-ascii", "iso-8859-", "windows-125"].iter().any(|name| charset.starts_with(name));
    matches!(&*charset, "utf-8" | "utf8") || (extends_ascii && body.is_ascii())
}

/// `None` where only the bytes can be compared.
fn by_meaning(media: &Mime, body: &[u8]) -> Result<Option<Digest>, TooDeep> {
    if is_json(media) {
        // Some .NET writers put a byte-order mark first, and JSON lets a reader ignore it.
        let text = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        return match str::from_utf8(text).map(json::digest) {
            Ok(Ok(digest)) => Ok(Some(digest)),
            Ok(Err(JsonFault::TooDeep)) => Err(TooDeep),
            _ => Ok(None),
        };
    }
    let mut hasher = Hasher::new(Domain::Part);
    if media.essence_str() == mime::APPLICATION_WWW_FORM_URLENCODED.as_ref() {
        target::query(body, hasher.tag(b'f'));
    } else if let Some(boundary) = boundary(media) {
        multipart(body, boundary, hasher.tag(b'm'));
    } else {
        return Ok(None);
    }
    Ok(Some(hasher.finish()))
}

/// Hashes what lies between the delimiters, so that the boundary itself does not count.
fn multipart(body: &[u8], boundary: &str, hasher: &mut Hasher) {
    let delimiter = format!("--{boundary}");
    let mut start = 0;
    for at in memchr::memmem::find_iter(body, &delimiter) {
        let (before, after) = (&body[..at], &body[at + delimiter.len()..]);
        let opens_line = before.is_empty() || before.ends_with(b"\r\n");
        if opens_line && (after.starts_with(b"\r\n") || after.starts_with(b"--")) {
            hasher.tag(b'-').field(&body[start..at]);
            start = at + delimiter.len();
        } else {
            // Some parsers would split here and others not, so this boundary has to count.
            hasher.tag(b'!').field(boundary);
        }
    }
    hasher.tag(b'-').field(&body[start..]);
}
