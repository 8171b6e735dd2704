use std::fmt;

/// A setting under which records can be lost, or which has no effect. Its text says what to change.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// PostgreSQL runs with `fsync` off.
    NoFsync,
    /// The SQLite pool does not sync each commit.
    LazySync,
    /// The URL has a parameter that the store cannot honour, and can run without.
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

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::IgnoredParameter { name, advice } => {
                return write!(f, "`{name}` in the database URL has no effect. {advice}");
            }
            Self::NoFsync => {
                "PostgreSQL does not sync to disk, so a power cut can forget purchases. Set `fsync = on`"
            }
            Self::LazySync => {
                "SQLite does not sync each commit, so a power cut can forget the last purchases. Open the pool \
                 with `synchronous = FULL`"
            }
        })
    }
}
