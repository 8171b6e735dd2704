use std::{fmt, sync::Arc, time::Duration};

use x402_idempotency::{BoxError, store::StoreError};

/// Why a store could not be opened. No message repeats the URL, which can hold a password.
// The message has the cause, so `r#source` keeps thiserror from returning it as well.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The URL or a setting is wrong.
    #[error(
        "invalid database settings: {}{expected}",
        parameter.as_ref().map(|name| format!("cannot use `{name}` in the URL: ")).unwrap_or_default()
    )]
    #[non_exhaustive]
    InvalidSettings {
        /// What is expected.
        expected: &'static str,
        /// The URL's parameter that is at fault, if one is and its name is surely no part of a password.
        parameter: Option<String>,
    },
    /// The database could not be reached, or refused the credentials or a statement.
    #[error("cannot use the database: {source}")]
    #[non_exhaustive]
    Unavailable {
        /// What went wrong.
        r#source: BoxError,
    },
    /// The store does not exist, and [creating it](crate::SqlStoreBuilder::create) is off.
    #[error("there is no store here. Check the URL's path or database, and its `table`")]
    Missing,
    /// The same of a ledger.
    #[error("there is no ledger here. Check the URL's path or database, and its `table`")]
    MissingLedger,
    /// The database can lose records, and that was not [accepted](crate::SqlStoreBuilder::accept_data_loss).
    #[error(
        "{risk}. To accept that a buyer can be charged twice, set `accept_data_loss=true` in the URL or on the builder"
    )]
    #[non_exhaustive]
    CanLoseRecords {
        /// The setting.
        risk: crate::Warning,
    },
    /// The server is a standby, whose answers can be stale.
    #[error("this PostgreSQL server is a standby. Connect to its primary")]
    Standby,
    /// The tables are an earlier release's, and could not be brought up to date.
    #[error("cannot upgrade the tables: {source}. Start again, or have their owner run `{statement}`")]
    #[non_exhaustive]
    NotMigrated {
        /// What has to be run.
        statement: String,
        /// What went wrong.
        r#source: BoxError,
    },
    /// A later release has changed the tables.
    #[error("the tables have layout {layout}, from a later release. Upgrade x402-idempotency-sql")]
    #[non_exhaustive]
    UnknownLayout {
        /// The number of the tables' layout.
        layout: i64,
    },
}

impl ConnectError {
    /// Whether the database gave no answer, is starting up or has a table locked, so that a later try may succeed with
    /// nothing changed.
    pub fn is_temporary(&self) -> bool {
        let (Self::Unavailable { source } | Self::NotMigrated { source, .. }) = self else { return false };
        match source.downcast_ref() {
            // Class 57 is a server that is starting or stopping. The others are a lock's timeout and a deadlock.
            Some(sqlx::Error::Database(error)) => {
                error.code().is_some_and(|code| code.starts_with("57") || matches!(&*code, "55P03" | "40P01"))
            }
            // rustls reports a certificate that it refuses as invalid data.
            Some(sqlx::Error::Io(error)) => error.kind() != std::io::ErrorKind::InvalidData,
            Some(error) => matches!(error, sqlx::Error::PoolTimedOut),
            None => matches!(source.downcast_ref(), Some(CallError::TimedOut(_))),
        }
    }
}

pub(crate) fn invalid_settings(expected: &'static str) -> ConnectError {
    ConnectError::InvalidSettings { expected, parameter: None }
}

pub(crate) fn invalid_parameter(name: &str, expected: &'static str) -> ConnectError {
    ConnectError::InvalidSettings { expected, parameter: Some(name.to_owned()) }
}

// `main` and `unwrap` print this form, and the message is what says how to fix it.
impl fmt::Debug for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<CallError> for ConnectError {
    fn from(error: CallError) -> Self {
        Self::Unavailable { source: error.into() }
    }
}

impl From<sqlx::Error> for ConnectError {
    fn from(error: sqlx::Error) -> Self {
        // PgBouncer's words. Its code for them is the one that it gives every refusal.
        if error
            .as_database_error()
            .is_some_and(|error| error.message().contains("unsupported startup parameter"))
        {
            let advice = "Open your own pool with `extra_float_digits(None)`, or list that name in the pooler's \
                          `ignore_startup_parameters`. In place of `options`, use `schema` or set them on the role";
            return Self::Unavailable { source: format!("{error}. {advice}").into() };
        }
        Self::Unavailable { source: error.into() }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error(transparent)]
    Driver(#[from] sqlx::Error),
    /// Of the statement that a call shared with others.
    #[error(transparent)]
    Shared(Arc<Self>),
    #[error("the database did not answer within {0:?}")]
    TimedOut(Duration),
    #[cfg(feature = "postgres")]
    #[error("the database did not answer within {0:?}, because of a lock")]
    Locked(Duration),
    #[cfg(feature = "postgres")]
    #[error("the server has become a standby or read-only, so its answers can be stale")]
    Demoted,
    #[error("a stored row is corrupt")]
    Corrupt,
    #[error("the key kept changing hands")]
    Contended,
}

impl CallError {
    /// For the failure of a write itself, which a full disk rolls back.
    pub(crate) fn into_write_error(self) -> StoreError {
        const SQLITE_FULL: &str = "13";
        const POSTGRES_DISK_FULL: &str = "53100";
        match if let Self::Shared(shared) = &self { shared } else { &self } {
            Self::Driver(error) if has_code(error, &[SQLITE_FULL, POSTGRES_DISK_FULL]) => StoreError::Full,
            _ => self.into(),
        }
    }

    /// Whether the statement surely had no effect. A server that is shutting down can end a commit that it has made.
    pub(crate) fn is_refusal(&self) -> bool {
        const SHUTTING_DOWN: &[&str] = &["57P01", "57P02", "08P01", "08006"];
        match self {
            Self::Driver(error @ sqlx::Error::Database(_)) => !has_code(error, SHUTTING_DOWN),
            #[cfg(feature = "postgres")]
            Self::Locked(_) => true,
            _ => false,
        }
    }
}

impl From<CallError> for StoreError {
    fn from(error: CallError) -> Self {
        Self::unavailable(error)
    }
}

pub(crate) fn has_code(error: &sqlx::Error, codes: &[&str]) -> bool {
    error.as_database_error().and_then(|error| error.code()).is_some_and(|code| codes.contains(&&*code))
}
