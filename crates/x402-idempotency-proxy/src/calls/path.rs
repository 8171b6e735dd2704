//! Reads a path on the inner listener, which a facilitator might read in another way.

use percent_encoding::percent_decode_str;

pub(super) struct Path(String);

impl Path {
    pub(super) fn new(path: &str) -> Self {
        Self(percent_decode_str(path).decode_utf8_lossy().to_ascii_lowercase())
    }

    /// Its last segment. A paywall's URL may have kept the path of the real facilitator's.
    pub(super) fn name(&self) -> &str {
        self.0.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
    }

    /// Whether it stays below the facilitator's URL, which is all that the proxy's credentials are for.
    pub(super) fn stays_below(&self) -> bool {
        let is_odd = |letter: char| letter.is_control() || matches!(letter, '%' | '\\');
        self.0.starts_with('/') && !self.0.contains("..") && !self.0.contains(is_odd)
    }

    /// Whether some server could take it for `/settle`, as with `/settle.json` or `/settle;a`.
    pub(super) fn may_settle(&self) -> bool {
        !self.0.is_ascii()
            || self.0.split(|it: char| !it.is_ascii_alphanumeric()).any(|word| word == "settle")
    }
}
