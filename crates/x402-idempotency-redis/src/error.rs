use std::{fmt, io, time::Duration};

use redis::{ErrorKind, RedisError, ServerErrorKind};
use x402_idempotency::{BoxError, store::StoreError};

use crate::Warning;

/// Why a store could not be opened. No message repeats the URL, which can hold a password.
// The message has the cause, so `r#source` keeps thiserror from returning it as well.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The URL or a setting is wrong.
    #[error("invalid Redis settings: {expected}")]
    #[non_exhaustive]
    InvalidSettings {
        /// What is expected.
        expected: &'static str,
    },
    /// A file named in the URL could not be read.
    #[error("cannot read the file in the Redis URL's `{parameter}`: {source}")]
    #[non_exhaustive]
    UnreadableFile {
        /// The URL's parameter.
        parameter: &'static str,
        /// What the system said.
        r#source: io::Error,
    },
    /// The server did not answer, or refused the credentials or a command.
    #[error("cannot use Redis: {source}")]
    #[non_exhaustive]
    Unavailable {
        /// What went wrong.
        r#source: BoxError,
    },
    /// The server's eviction policy can drop records.
    #[error(
        "Redis has `maxmemory-policy {policy}`, which can drop the record of a payment and so charge a buyer twice. \
         Set `maxmemory-policy noeviction` on the primary and its replicas, or use a Redis apart from your cache"
    )]
    #[non_exhaustive]
    Evicts {
        /// Its `maxmemory-policy`.
        policy: String,
    },
    /// The server's settings can lose records, and that was not [accepted](crate::RedisStoreBuilder::accept_data_loss).
    #[error(
        "{}. If this server is durable in another way, or you accept that a buyer can be charged twice, add \
         `accept_data_loss=true` to the URL",
        risks.iter().map(ToString::to_string).collect::<Vec<_>>().join(". ")
    )]
    #[non_exhaustive]
    CanLoseRecords {
        /// Each such setting.
        risks: Vec<Warning>,
    },
    /// The server is older than Redis 7.0.
    #[error("this server is Redis {version}. Upgrade it to Redis 7.0 or later, or to Valkey")]
    #[non_exhaustive]
    TooOld {
        /// Its version.
        version: String,
    },
    /// The server is a replica.
    #[error("this Redis is a replica. Connect to its primary, or through `redis+sentinel://`")]
    Replica,
    /// The server is a Cluster node, but the URL names a single server.
    #[error("this Redis is part of a Cluster. Connect through `redis+cluster://`")]
    ClusterNode,
    /// Acknowledgement by disk was asked of a server that cannot give it.
    #[error(
        "`ack_disk` needs `appendonly yes` and Redis 7.2 or later. On 7.0, set `appendfsync always` and leave \
         `ack_disk` out"
    )]
    NoDiskAcknowledgement,
}

pub(crate) fn invalid_settings(expected: &'static str) -> ConnectError {
    ConnectError::InvalidSettings { expected }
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

impl From<RedisError> for ConnectError {
    fn from(error: RedisError) -> Self {
        CallError::from(error).into()
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error(transparent)]
    Driver(#[from] RedisError),
    #[error("Redis did not answer within {0:?}")]
    TimedOut(Duration),
    #[error("Redis gave a reply of an unexpected shape")]
    UnexpectedReply,
    #[error("a stored value is corrupt, or was written by a later release")]
    UnknownFormat,
    #[error("{got} of {wanted} replicas acknowledged the write in time")]
    TooFewReplicas { got: u32, wanted: u32 },
    #[error("the write did not reach the disk in time")]
    NotOnDisk,
    #[error("the write was replaced or lost before it was acknowledged")]
    Superseded,
}

impl CallError {
    /// Whether the connection is closed, or leads to a server that is no longer the primary.
    pub(crate) fn is_lost_connection(&self) -> bool {
        matches!(self, Self::Driver(error) if error.is_io_error()
            || error.is_unrecoverable_error()
            || error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly))
    }

    pub(crate) fn code(&self) -> Option<&str> {
        match self {
            Self::Driver(error) => error.code(),
            _ => None,
        }
    }
}

impl From<CallError> for StoreError {
    fn from(error: CallError) -> Self {
        Self::unavailable(error)
    }
}
