use std::time::SystemTime;

use crate::base::Key;

/// Which sales to list. The default takes all, and each field that you set must match.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// Those made at this time or later.
    pub since: Option<SystemTime>,
    /// Those made before this time.
    pub until: Option<SystemTime>,
    /// The one with this id.
    pub id: Option<Key>,
    /// Those of the purchase with this key.
    pub key: Option<Key>,
    /// Those of this payer, compared in its [`search_form`].
    pub payer: Option<String>,
    /// Those that were paid in this transaction, compared in its [`search_form`].
    pub transaction: Option<String>,
    /// Those that were refunded in this transaction, compared in its [`search_form`].
    pub refund: Option<String>,
    /// Those with exactly this route.
    pub route: Option<String>,
    /// Those with exactly this label.
    pub label: Option<String>,
    /// Those that are known not to be delivered, and are not refunded.
    pub undelivered: bool,
    /// Those that are neither fulfilled nor refunded.
    pub unfulfilled: bool,
}

/// One spelling for an address or a hash, however it was pasted. Spaces round it go. Hex goes to lower case and
/// loses its `0x`. Any other text keeps its case, since that matters in base58.
pub fn search_form(text: &str) -> String {
    let text = text.trim();
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")).unwrap_or(text);
    if digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        digits.to_ascii_lowercase()
    } else {
        text.to_owned()
    }
}

/// Whether a field of a sale is known, and is `wanted` in any spelling.
pub(crate) fn is_same(field: Option<&str>, wanted: &str) -> bool {
    field.is_some_and(|field| search_form(field) == search_form(wanted))
}
