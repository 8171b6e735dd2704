use std::error::Error;

/// A setting that the proxy cannot start with. Its message never quotes a URL or a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// A URL is not of the form that it needs.
    #[error("the {of} URL {problem}")]
    #[non_exhaustive]
    Url {
        /// `upstream`, `facilitator`, `webhook` or `paid`.
        of: &'static str,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// A header, key or secret cannot be used.
    #[error("{0}")]
    Credentials(&'static str),
    /// A limit is out of range.
    #[error("{0}")]
    Limit(&'static str),
    /// The settings by path have a wrong key or value, which the message names.
    #[error("{0}")]
    Paths(String),
    /// The system's root certificates could not be loaded.
    #[error("cannot set up an HTTP client: {0}")]
    Client(String),
    /// The inner listener can be reached from other machines.
    #[error(
        "the facilitator listener is not on loopback, and whoever reaches it can settle payments under way"
    )]
    Exposed,
}

/// An error with its causes, since the top one of an HTTP client says little.
pub(crate) fn with_causes(error: &dyn Error) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
