//! A request body and its media type, apart from how they are spelled.

use std::fmt::Write;

use http::{HeaderMap, header};
use mime::Mime;

use super::target;
use crate::{
    digest::{Digest, Domain, Hasher},
    json::{self, JsonFault},
};

/// The default stands for no body, whatever media type the request names.
#[derive(Default)]
pub(crate) struct Content {
    pub(super) media_type: String,
    pub(super) digest: Option<Digest>,
}

/// A JSON body that nests past the limit.
#[derive(Debug)]
pub(crate) struct TooDeep;

impl Content {
    pub(crate) fn of(headers: &HeaderMap, body: &[u8]) -> Result<Self, TooDeep> {
        if body.is_empty() {
            return Ok(Self::default());
        }
        let declared = headers.get(header::CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
        let media = parse(declared);
        let mut media_type = match &media {
            Some(media) => canonical(media, body),
            None => declared.escape_ascii().to_string(),
        };
        let mut encodings = headers.get_all(header::CONTENT_ENCODING).iter().peekable();
        let readable = media.filter(|_| encodings.peek().is_none());
        for encoding in encodings {
            _ = write!(media_type, "\n{}", encoding.as_bytes().to_ascii_lowercase().escape_ascii());
        }
        let digest = match readable {
            Some(media) => by_meaning(&media, body)?,
            None => None,
        };
        let digest = digest.unwrap_or_else(|| Hasher::new(Domain::Part).tag(b'b').field(body).finish());
        Ok(Self { media_type, digest: Some(digest) })
    }
}

/// The parser takes no white space around a `;`, which HTTP allows.
fn parse(declared: &[u8]) -> Option<Mime> {
    let declared = str::from_utf8(declared).ok()?;
    declared.parse().ok().or_else(|| {
        let pieces: Vec<_> = declared.split(';').map(str::trim).filter(|piece| !piece.is_empty()).collect();
        pieces.join(";").parse().ok()
    })
}

fn is_json(media: &Mime) -> bool {
    media.subtype() == mime::JSON || media.suffix() == Some(mime::JSON)
}

fn canonical(media: &Mime, body: &[u8]) -> String {
    let mut parameters: Vec<_> = media
        .params()
        .filter(|(name, value)| match *name {
            mime::BOUNDARY => media.type_() != mime::MULTIPART,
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
        return match str::from_utf8(body).map(json::digest) {
            Ok(Ok(digest)) => Ok(Some(digest)),
            Ok(Err(JsonFault::TooDeep)) => Err(TooDeep),
            _ => Ok(None),
        };
    }
    let mut hasher = Hasher::new(Domain::Part);
    if media.essence_str() == mime::APPLICATION_WWW_FORM_URLENCODED.as_ref() && body.len() <= MAX_FORM_BYTES {
        target::query(body, hasher.tag(b'f'));
    } else if let Some(boundary) =
        media.get_param(mime::BOUNDARY).filter(|_| media.type_() == mime::MULTIPART)
    {
        multipart(body, boundary.as_str(), hasher.tag(b'm'));
    } else {
        return Ok(None);
    }
    Ok(Some(hasher.finish()))
}

/// Sorting a form takes many times its size in memory, so a larger one compares as bytes.
const MAX_FORM_BYTES: usize = 64 * 1024;

/// Hashes what lies between the delimiters, so that the boundary itself does not count.
fn multipart(body: &[u8], boundary: &str, hasher: &mut Hasher) {
    let delimiter = format!("--{boundary}");
    let mut start = 0;
    for at in memchr::memmem::find_iter(body, &delimiter) {
        let (before, after) = (&body[..at], &body[at + delimiter.len()..]);
        let opens_line = before.is_empty() || before.ends_with(b"\r\n");
        if opens_line && (after.starts_with(b"\r\n") || after.starts_with(b"--")) {
            hasher.field(&body[start..at]);
            start = at + delimiter.len();
        } else {
            // Some parsers would split here and others not, so this boundary has to count.
            hasher.tag(b'!').field(boundary);
        }
    }
    hasher.field(&body[start..]);
}
