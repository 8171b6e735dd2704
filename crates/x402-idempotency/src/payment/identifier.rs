use super::{model::Payment, randomness::looks_random};
use crate::base::{Domain, Hasher, Key};

/// A payment identifier of valid grammar. It is a secret, so it has no `Debug` or `Display`.
#[derive(Clone, PartialEq)]
pub(crate) struct Identifier(Box<str>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InvalidIdentifier {
    Grammar,
    Disagreement,
}

impl Identifier {
    pub(crate) fn parse(text: &str) -> Result<Self, InvalidIdentifier> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
        if (16..=128).contains(&text.len()) && text.bytes().all(allowed) {
            Ok(Self(text.into()))
        } else {
            Err(InvalidIdentifier::Grammar)
        }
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
    pub(crate) fn is_guessable(&self, payment: &Payment, known_payer: Option<&str>) -> bool {
        let payer = known_payer.or(payment.payer.as_deref()).unwrap_or_default().to_ascii_lowercase();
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
