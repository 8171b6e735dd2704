use http::HeaderMap;

use super::{
    fields::Field,
    headers::PAYMENT_IDENTIFIER,
    payment::{Payment, Term},
    randomness::looks_random,
};
use crate::base::{Domain, Hasher, Key};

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
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() | (byte == b'_') | (byte == b'-');
        if (16..=128).contains(&text.len()) && text.bytes().fold(true, |all, byte| all & allowed(byte)) {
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
        let mut all = Self::all(payment, headers);
        let Some(first) = all.next().transpose()? else { return Ok(None) };
        for other in all {
            if other?.0 != first.0 {
                return Err(InvalidIdentifier::Disagreement);
            }
        }
        Ok(Some(first))
    }

    /// Each place in which a request gives an identifier, the payment first.
    pub(crate) fn all<'a>(
        payment: Option<&Payment<'_>>,
        headers: &'a HeaderMap,
    ) -> impl Iterator<Item = Result<Self, InvalidIdentifier>> + use<'a> {
        let given = payment.map(|payment| &payment.fields).filter(|fields| fields.has(Field::Id));
        let in_payment = given.map(|fields| Self::parse(fields.text(Field::Id).unwrap_or_default()));
        let in_headers = headers.get_all(PAYMENT_IDENTIFIER).into_iter();
        in_payment
            .into_iter()
            .chain(in_headers.map(|value| Self::parse(value.to_str().unwrap_or_default().trim())))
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

    /// Whether a stranger could think of it. The payer's address looks random, and is public.
    pub(crate) fn is_guessable(&self, payment: &Payment<'_>, known_payer: Option<&str>) -> bool {
        let claimed = payment.term(Term::Payer);
        let payer = known_payer.or(claimed.as_deref()).unwrap_or_default().to_ascii_lowercase();
        let payer = payer.trim_start_matches("0x");
        let mut text = self.0.as_bytes().to_vec();
        if let Some(at) = self.0.to_ascii_lowercase().find(payer) {
            text.drain(at..at + payer.len());
        }
        !looks_random(&text)
    }

    /// Makes another party's text fit for a log: a facilitator's error can quote our request.
    pub(crate) fn redact(&self, text: &str) -> String {
        text.replace(self.expose(), "[identifier]").chars().take(500).collect()
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}
