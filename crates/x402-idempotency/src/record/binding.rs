use crate::base::Key;

/// Ties what an authorization spends to the one purchase that it may buy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Binding {
    /// `None` stands for all payments with no identifier.
    pub(crate) purchase: Option<Key>,
    /// The latest expiry of any authorization bound here, in Unix seconds.
    pub(crate) expires_at: u64,
}
