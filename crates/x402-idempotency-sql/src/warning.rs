use std::fmt;

/// A database setting under which records can be lost. Its text says what to change.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// PostgreSQL runs with `fsync` off.
    NoFsync,
    /// The PostgreSQL pool's sessions have `synchronous_commit` off.
    AsynchronousCommit,
    /// The SQLite pool does not sync each commit.
    LazySync,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoFsync => {
                "PostgreSQL does not sync to disk, so a power cut can forget purchases. Set `fsync = on`"
            }
            Self::AsynchronousCommit => {
                "PostgreSQL acknowledges commits before they are on disk, so a crash can forget the last \
                 purchases. Set `synchronous_commit = on`"
            }
            Self::LazySync => {
                "SQLite does not sync each commit, so a power cut can forget the last purchases. Open the pool \
                 with `synchronous = FULL`"
            }
        })
    }
}
