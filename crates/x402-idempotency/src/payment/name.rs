use super::identifier::Identifier;

/// What a buyer calls its purchase, so that a retry finds it.
pub(crate) enum Name {
    Identifier(Identifier),
    /// An `Idempotency-Key`, which names a purchase of one payer.
    Key(String),
    /// It gave no name, so its authorization stands for one.
    Authorization,
}

impl Name {
    pub(crate) fn key(&self) -> Option<&str> {
        if let Self::Key(key) = self { Some(key) } else { None }
    }
}
