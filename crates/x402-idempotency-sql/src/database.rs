//! Runs a statement on either database, within the timeout.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use sqlx::{Arguments, Encode, SqlStr, Type};

use crate::{ConnectError, SqlStoreBuilder, Warning, error::CallError, queries::Dialect, row::Rows};

/// How long start-up waits for the database, and for another replica's migration.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(30);

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    fn dialect(&self) -> Dialect;

    async fn read(self: Arc<Self>, statement: Statement, timeout: Duration) -> Result<Rows, CallError>;

    /// Returns the number of rows changed, once that is committed. Of the `timeout`, no more than `lock_timeout`
    /// should go to waiting for any one lock.
    async fn write(
        self: Arc<Self>,
        statement: Statement,
        timeout: Duration,
        lock_timeout: Duration,
    ) -> Result<u64, CallError>;

    /// Opens other tables on the same connections.
    async fn open_beside(self: Arc<Self>, settings: &SqlStoreBuilder) -> Result<Opened, ConnectError>;
}

/// A database whose tables are ready.
pub(crate) struct Opened {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) warnings: Vec<Warning>,
}

pub(crate) struct Statement {
    pub(crate) sql: SqlStr,
    parameters: Vec<Parameter>,
}

pub(crate) enum Parameter {
    Bytes(Option<Bytes>),
    Integer(Option<i64>),
    Flag(Option<bool>),
    Text(Option<String>),
}

impl Parameter {
    pub(crate) fn copy_of(bytes: &[u8]) -> Self {
        Self::Bytes(Some(Bytes::copy_from_slice(bytes)))
    }

    /// PostgreSQL's text cannot hold a NUL.
    pub(crate) fn text(text: Option<&str>) -> Self {
        Self::Text(text.map(|text| text.replace('\0', "\u{fffd}")))
    }

    #[cfg(feature = "postgres")]
    fn literal(&self) -> String {
        match self {
            Self::Bytes(Some(bytes)) => format!("decode('{bytes:x}', 'hex')"),
            Self::Integer(Some(integer)) => format!("({integer})"),
            Self::Flag(Some(flag)) => flag.to_string(),
            Self::Text(Some(text)) => {
                format!("convert_from({}, 'UTF8')", Self::copy_of(text.as_bytes()).literal())
            }
            Self::Bytes(None) | Self::Integer(None) | Self::Flag(None) | Self::Text(None) => {
                "NULL".to_owned()
            }
        }
    }
}

impl Statement {
    pub(crate) fn new(sql: &SqlStr, parameters: impl IntoIterator<Item = Parameter>) -> Self {
        Self { sql: sql.clone(), parameters: parameters.into_iter().collect() }
    }

    /// The text for PostgreSQL with each parameter in its place. Text is logged, so this is for keys
    /// and never for records.
    #[cfg(feature = "postgres")]
    pub(crate) fn with_literals(&self) -> String {
        let parameters = self.parameters.iter().enumerate().rev();
        parameters.fold(self.sql.as_str().to_owned(), |text, (index, parameter)| {
            text.replace(&format!("${}", index + 1), &parameter.literal())
        })
    }

    pub(crate) fn arguments<D: sqlx::Database>(&self) -> Result<D::Arguments, sqlx::Error>
    where
        for<'a> Option<&'a [u8]>: Encode<'a, D> + Type<D>,
        for<'a> Option<i64>: Encode<'a, D> + Type<D>,
        for<'a> Option<bool>: Encode<'a, D> + Type<D>,
        for<'a> Option<&'a str>: Encode<'a, D> + Type<D>,
    {
        let mut arguments = D::Arguments::default();
        for parameter in &self.parameters {
            match parameter {
                Parameter::Bytes(bytes) => arguments.add(bytes.as_deref()),
                Parameter::Integer(integer) => arguments.add(*integer),
                Parameter::Flag(flag) => arguments.add(*flag),
                Parameter::Text(text) => arguments.add(text.as_deref()),
            }
            .map_err(sqlx::Error::Encode)?;
        }
        Ok(arguments)
    }
}

pub(crate) struct Database {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) timeout: Duration,
}

impl Database {
    pub(crate) async fn read(&self, statement: Statement) -> Result<Rows, CallError> {
        self.backend.clone().read(statement, self.timeout).await
    }

    /// Returns the number of rows changed, once that is committed.
    pub(crate) async fn write(&self, statement: Statement) -> Result<u64, CallError> {
        self.write_within(self.timeout, statement).await
    }

    pub(crate) async fn write_within(
        &self,
        timeout: Duration,
        statement: Statement,
    ) -> Result<u64, CallError> {
        self.backend.clone().write(statement, timeout, self.timeout).await
    }
}

pub(crate) async fn start_within<T>(
    timeout: Duration,
    step: impl Future<Output = Result<T, ConnectError>>,
) -> Result<T, ConnectError> {
    tokio::time::timeout(timeout, step).await.map_err(|_| CallError::TimedOut(timeout))?
}
