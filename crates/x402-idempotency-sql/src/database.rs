//! Runs a statement on either database, within the timeout.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use crate::{ConnectError, SqlStoreBuilder, Warning, error::CallError, row::Rows, statement::Statement};

/// How long start-up waits for the database, and for another replica's migration.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(all(feature = "postgres", feature = "sqlite")), allow(dead_code))]
pub(crate) enum Dialect {
    Postgres,
    Sqlite,
}

impl Dialect {
    /// The time in Unix milliseconds.
    pub(crate) fn now(self) -> &'static str {
        match self {
            Self::Postgres => "floor(extract(epoch FROM statement_timestamp()) * 1000)::bigint",
            Self::Sqlite => "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)",
        }
    }
}

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    fn dialect(&self) -> Dialect;

    async fn read(self: Arc<Self>, statement: Statement, timeout: Duration) -> Result<Rows, CallError>;

    /// Gives the rows that it returns, once it is committed. Of the `timeout`, no more than `lock_timeout`
    /// should go to waiting for any one lock.
    async fn write(
        self: Arc<Self>,
        statement: Statement,
        timeout: Duration,
        lock_timeout: Duration,
    ) -> Result<Rows, CallError>;

    /// Opens other tables on the same connections.
    async fn open_beside(self: Arc<Self>, settings: &SqlStoreBuilder) -> Result<Opened, ConnectError>;
}

/// A database whose tables are ready.
pub(crate) struct Opened {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) warnings: Vec<Warning>,
}

#[derive(Clone)]
pub(crate) struct Database {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) timeout: Duration,
}

impl Database {
    pub(crate) async fn read(&self, statement: Statement) -> Result<Rows, CallError> {
        self.backend.clone().read(statement, self.timeout).await
    }

    /// Counts the rows that it returns, once it is committed.
    pub(crate) async fn write(&self, statement: Statement) -> Result<u64, CallError> {
        self.write_within(self.timeout, statement).await
    }

    pub(crate) async fn write_within(
        &self,
        timeout: Duration,
        statement: Statement,
    ) -> Result<u64, CallError> {
        Ok(self.backend.clone().write(statement, timeout, self.timeout).await?.len() as u64)
    }
}

pub(crate) async fn start_within<T>(
    timeout: Duration,
    step: impl Future<Output = Result<T, ConnectError>>,
) -> Result<T, ConnectError> {
    tokio::time::timeout(timeout, step).await.map_err(|_| CallError::TimedOut(timeout))?
}
