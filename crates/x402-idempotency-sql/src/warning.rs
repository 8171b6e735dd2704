/// A setting under which records can be lost, or which has no effect. Its text says what to change.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Warning {
    /// PostgreSQL runs with `fsync` off.
    #[error("PostgreSQL does not sync to disk, so a power cut can forget purchases. Set `fsync = on`")]
    NoFsync,
    /// The SQLite pool does not sync each commit.
    #[error(
        "SQLite does not sync each commit, so a power cut can forget the last purchases. Open the pool \
         with `synchronous = FULL`"
    )]
    LazySync,
    /// The URL has a parameter that the store cannot honour, and can run without.
    #[error("`{name}` in the database URL has no effect. {advice}")]
    #[non_exhaustive]
    IgnoredParameter {
        /// The parameter.
        name: String,
        /// What takes its place.
        advice: &'static str,
    },
}

impl Warning {
    pub(crate) fn risks_records(&self) -> bool {
        matches!(self, Self::NoFsync | Self::LazySync)
    }
}
