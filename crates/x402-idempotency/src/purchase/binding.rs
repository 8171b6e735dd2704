use crate::base::Key;

/// Ties what an authorization spends to the one purchase that it may buy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Binding {
    /// `None` stands for all payments with no identifier.
    pub(crate) purchase: Option<Key>,
    /// The latest expiry of any authorization bound here, in Unix seconds, or 0 once it is free.
    pub(crate) expires_at: u64,
}

impl Binding {
    pub(crate) fn freed(self) -> Self {
        Self { expires_at: 0, ..self }
    }

    pub(crate) fn is_free(self) -> bool {
        self.expires_at == 0
    }
}
