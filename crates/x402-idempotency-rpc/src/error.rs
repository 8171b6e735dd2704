use std::time::Duration;

/// The address of a node is not an `http` or `https` URL.
///
/// The message leaves the URL out, since such URLs often hold an API key.
#[derive(Debug, thiserror::Error)]
#[error("an RPC node's address must be an http or https URL, such as http://127.0.0.1:8545")]
#[non_exhaustive]
pub struct InvalidUrl;

/// Why a call to a node has no result. The first field of most is the call's method.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No answer came.
    #[error("{0} failed: {1:.300}")]
    Unreachable(&'static str, String),
    /// The answer is an error, or cannot be read.
    #[error("{0} failed: {1:.300}")]
    Failed(&'static str, String),
    /// The node's rate limit did not let the call through in time.
    #[error("the node's rate limit would hold {0} up for too long")]
    RateLimited(&'static str),
    /// The node's time is used up.
    #[error("the node did not decide within {0:?}")]
    Timeout(Duration),
    /// The node belongs to the other [`Family`](crate::Family).
    #[error("the node serves another kind of chain")]
    OtherFamily,
}

impl Error {
    /// Whether time ran out. That says nothing about the question, which can be put again later.
    pub fn is_out_of_time(&self) -> bool {
        matches!(self, Self::Timeout(_) | Self::RateLimited(_))
    }
}
