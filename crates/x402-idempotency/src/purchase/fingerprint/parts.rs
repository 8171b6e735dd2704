use std::{borrow::Cow, sync::Arc};

use axum::extract::OriginalUri;
use http::{HeaderName, header, request::Parts};

use super::{content::Content, credentials::Credentials, target};
use crate::{
    base::{Digest, Domain, Hasher},
    payment::{Payment, Term, lower_hex},
};

/// A part of the fingerprint that a route can [leave out](crate::Route::leave_out).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// The request body and its media type. The body is then neither buffered nor limited, unless the route
    /// reads [JSON-RPC](crate::Route::json_rpc), where a call always counts.
    Body,
    /// All that [tells callers apart](crate::Route::caller_header), so that whoever names a purchase sees its response.
    Credentials,
    /// The payment's scheme.
    Scheme,
    /// The payment's network.
    Network,
    /// The token paid in.
    Asset,
    /// The price.
    Amount,
    /// The address paid to.
    Recipient,
}

/// Reads a name for something from a request.
pub(crate) type Naming = Arc<dyn Fn(&Parts) -> Option<String> + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct FingerprintSettings {
    pub(crate) left_out: Vec<Part>,
    pub(crate) headers: Vec<HeaderName>,
    pub(crate) operation: Option<Naming>,
    pub(crate) credentials: Credentials,
}

/// A part, as a fingerprint lists it. The numbers are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Tag {
    Scheme = 0,
    Network = 1,
    Asset = 2,
    Amount = 3,
    Recipient = 4,
    Payer = 5,
    Method = 6,
    Path = 7,
    Query = 8,
    MediaType = 9,
    Body = 10,
    Range = 11,
    Credentials = 12,
    Operation = 13,
    /// Its value is the digest, then the header's name.
    Header = 14,
    /// Listed in the place of the body.
    Call = 15,
}

/// Every tag in the order of its number, with its name in a conflict and the setting that drops it.
const TAGS: [(Tag, &str, Option<Part>); 16] = [
    (Tag::Scheme, "scheme", Some(Part::Scheme)),
    (Tag::Network, "network", Some(Part::Network)),
    (Tag::Asset, "asset", Some(Part::Asset)),
    (Tag::Amount, "amount", Some(Part::Amount)),
    (Tag::Recipient, "recipient", Some(Part::Recipient)),
    (Tag::Payer, "payer", None),
    (Tag::Method, "method", None),
    (Tag::Path, "path", None),
    (Tag::Query, "query", None),
    (Tag::MediaType, "media_type", Some(Part::Body)),
    (Tag::Body, "body", Some(Part::Body)),
    (Tag::Range, "range", None),
    (Tag::Credentials, "authorization", Some(Part::Credentials)),
    (Tag::Operation, "operation", None),
    (Tag::Header, "header", None),
    (Tag::Call, "call", None),
];

/// The first tags, in their order.
const TERMS: [Term; 6] =
    [Term::Scheme, Term::Network, Term::Asset, Term::Amount, Term::Recipient, Term::Payer];

/// Terms and the method are public, so short ones are kept as they are, which is cheaper than a hash.
const MAX_VERBATIM: usize = 64;
const VERBATIM: u8 = b'=';
const HASHED: u8 = b'#';

/// A sequence of: tag, length (two bytes, big-endian), value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint(pub(crate) Vec<u8>);

impl Fingerprint {
    pub(crate) fn lists_range(&self) -> bool {
        self.lists(Tag::Range)
    }

    pub(crate) fn lists_credentials(&self) -> bool {
        self.lists(Tag::Credentials)
    }

    /// A term of the payment, if it is listed as it was written.
    pub(crate) fn term(&self, term: Term) -> Option<&str> {
        let (_, listed) = self.parts().find(|((tag, ..), _)| TERMS.get(*tag as usize) == Some(&term))?;
        let [_, _, _, VERBATIM, value @ ..] = listed else { return None };
        str::from_utf8(value).ok()
    }

    fn lists(&self, wanted: Tag) -> bool {
        self.parts().any(|((tag, ..), _)| tag == wanted)
    }

    fn parts(&self) -> impl Iterator<Item = (Described, &[u8])> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || next_part(&mut rest))
    }
}

/// A request, as far as its fingerprint goes.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) settings: &'a FingerprintSettings,
    /// Where it is the identifier, a stolen store cannot be searched for a password or a query.
    pub(crate) salt: &'a str,
    pub(crate) scoped: bool,
    pub(crate) payment: &'a Payment,
    pub(crate) head: &'a Parts,
    pub(crate) content: &'a Content,
}

impl Subject<'_> {
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        let mut out = self.parts(|_| true);
        for name in &self.settings.headers {
            self.write(Tag::Header, name.as_str(), &mut out);
        }
        Fingerprint(out)
    }

    /// The parts that say what is bought, whoever asks and whatever it costs.
    pub(super) fn goods(&self) -> Vec<u8> {
        self.parts(|tag| {
            !matches!(tag, Tag::Amount | Tag::Recipient | Tag::Payer | Tag::Range | Tag::Credentials)
        })
    }

    fn parts(&self, is_wanted: impl Fn(Tag) -> bool) -> Vec<u8> {
        let mut out = Vec::with_capacity(320);
        for &(tag, _, part) in &TAGS {
            let is_replaced = tag == Tag::Body && self.content.call.is_some();
            if tag != Tag::Header && !is_replaced && is_wanted(tag) && self.counts(tag, part) {
                self.write(tag, "", &mut out);
            }
        }
        out
    }

    /// The names of the parts that `first` lists and this request does not match.
    pub(crate) fn differences(&self, first: &Fingerprint) -> Vec<Cow<'static, str>> {
        let (mut differences, mut own) = (Vec::new(), Vec::with_capacity(2 * MAX_VERBATIM));
        let mut rest = &first.0[..];
        while !rest.is_empty() {
            let Some(((tag, name, part), listed)) = next_part(&mut rest) else {
                differences.push("fingerprint".into());
                break;
            };
            let header = listed.get(HEADER_NAME_AT..).filter(|_| tag == Tag::Header).unwrap_or_default();
            let header = String::from_utf8_lossy(header);
            own.clear();
            self.write(tag, &header, &mut own);
            let unseen = tag == Tag::Asset && !self.payment.has_own_terms();
            if own != listed && self.counts(tag, part) && !unseen {
                let is_header = tag == Tag::Header;
                differences.push(if is_header { format!("header:{header}").into() } else { name.into() });
            }
        }
        differences
    }

    fn counts(&self, tag: Tag, part: Option<Part>) -> bool {
        match tag {
            Tag::Credentials if self.scoped => false,
            Tag::Operation => self.settings.operation.is_some(),
            _ => part.is_none_or(|part| !self.settings.left_out.contains(&part)),
        }
    }

    /// Appends one part, unless this request does not show it.
    fn write(&self, tag: Tag, header: &str, out: &mut Vec<u8>) {
        let Self { head, content, payment, settings, .. } = self;
        let digest = match tag {
            Tag::Scheme | Tag::Network | Tag::Asset | Tag::Amount | Tag::Recipient | Tag::Payer => {
                let term = TERMS.get(tag as usize).and_then(|term| payment.listed_term(*term));
                return term.map_or((), |value| self.write_public(tag, value, out));
            }
            Tag::Method => return self.write_public(tag, head.method.as_str(), out),
            Tag::MediaType => return self.write_public(tag, &content.media_type, out),
            Tag::Path => {
                // A nested router strips the path, and keeps the query.
                let uri = head.extensions.get::<OriginalUri>().map_or(&head.uri, |original| &original.0);
                Some(self.hash(|hasher| target::path(uri.path(), hasher)))
            }
            Tag::Query => {
                let query = head.uri.query().filter(|query| !query.is_empty());
                query.map(|query| self.hash(|hasher| target::query(query.as_bytes(), hasher)))
            }
            Tag::Body => content.digest.map(|digest| self.hash(|hasher| _ = hasher.field(digest))),
            Tag::Call => match content.call {
                Some(call) => Some(self.hash(|hasher| _ = hasher.field(call))),
                None => return,
            },
            Tag::Range if head.headers.contains_key(header::RANGE) => Some(self.header("range")),
            Tag::Credentials if head.headers.contains_key(header::AUTHORIZATION) => {
                Some(self.header("authorization"))
            }
            Tag::Range | Tag::Credentials => return,
            Tag::Operation => {
                let operation = settings.operation.as_ref().and_then(|name| name(head));
                operation.map(|operation| self.hash(|hasher| _ = hasher.field(operation)))
            }
            Tag::Header => Some(self.header(header)),
        };
        match digest {
            Some(digest) => put(out, tag, HASHED, &digest, header),
            None => put(out, tag, VERBATIM, b"", header),
        }
    }

    fn write_public(&self, tag: Tag, value: &str, out: &mut Vec<u8>) {
        let value = lower_hex(value);
        if value.len() > MAX_VERBATIM {
            put(out, tag, HASHED, &self.hash(|hasher| _ = hasher.field(&*value)), "");
        } else {
            put(out, tag, VERBATIM, value.as_bytes(), "");
        }
    }

    fn header(&self, name: &str) -> Digest {
        self.hash(|hasher| self.head.headers.get_all(name).iter().for_each(|value| _ = hasher.field(value)))
    }

    fn hash(&self, feed: impl FnOnce(&mut Hasher)) -> Digest {
        let mut hasher = Hasher::new(Domain::Part);
        feed(hasher.field(self.salt));
        hasher.finish()
    }
}

fn put(out: &mut Vec<u8>, tag: Tag, form: u8, value: &[u8], header: &str) {
    let [high, low] = u16::try_from(1 + value.len() + header.len()).unwrap_or(u16::MAX).to_be_bytes();
    out.extend_from_slice(&[tag as u8, high, low, form]);
    out.extend_from_slice(value);
    out.extend_from_slice(header.as_bytes());
}

/// After the tag, the length, the form and the digest.
const HEADER_NAME_AT: usize = 4 + size_of::<Digest>();

type Described = (Tag, &'static str, Option<Part>);

fn next_part<'a>(rest: &mut &'a [u8]) -> Option<(Described, &'a [u8])> {
    let &[tag, high, low] = rest.first_chunk()?;
    let part = rest.split_off(..3 + usize::from(u16::from_be_bytes([high, low])))?;
    Some((*TAGS.get(usize::from(tag))?, part))
}
