use http::HeaderMap;

use super::{
    Payment,
    fields::{Field, Found},
};
use crate::{
    digest::{Domain, Hasher},
    headers::PAYMENT_IDENTIFIER,
    store::Key,
};

/// A payment identifier of valid grammar. It is a secret, so it has no `Debug` or `Display`.
#[derive(Clone)]
pub(crate) struct Identifier(Box<str>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InvalidIdentifier {
    Grammar,
    Disagreement,
}

impl Identifier {
    pub(crate) fn parse(text: &str) -> Result<Self, InvalidIdentifier> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
        if (16..=128).contains(&text.len()) && text.bytes().all(allowed) {
            Ok(Self(text.into()))
        } else {
            Err(InvalidIdentifier::Grammar)
        }
    }

    /// The one identifier that the payment and the request's headers name, if they name any.
    pub(crate) fn find(
        payment: Option<&Payment<'_>>,
        headers: &HeaderMap,
    ) -> Result<Option<Self>, InvalidIdentifier> {
        let mut found = match payment.map(|payment| payment.fields.get(Field::Id)) {
            None | Some(Found::Absent) => None,
            Some(Found::Text(text)) => Some(Self::parse(text)?),
            Some(_) => return Err(InvalidIdentifier::Grammar),
        };
        for value in headers.get_all(PAYMENT_IDENTIFIER) {
            let other = Self::parse(value.to_str().map_err(|_| InvalidIdentifier::Grammar)?.trim())?;
            if found.as_ref().is_some_and(|first| first.0 != other.0) {
                return Err(InvalidIdentifier::Disagreement);
            }
            found = Some(other);
        }
        Ok(found)
    }

    /// The key of the purchase that this identifier names.
    pub(crate) fn key(&self, namespace: &str, scope: Option<&str>) -> Key {
        let mut hasher = Hasher::new(Domain::Purchase);
        hasher.field(namespace).field(self.expose());
        if let Some(scope) = scope {
            hasher.field(scope);
        }
        Key::from_bytes(hasher.finish())
    }

    /// Makes another party's text fit for a log: a facilitator's error can quote our request.
    pub(crate) fn redact(&self, text: &str) -> String {
        text.replace(self.expose(), "[identifier]").chars().take(500).collect()
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}
