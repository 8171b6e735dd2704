//! Runs a statement on either database, within the timeout.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use sqlx::{Arguments, Encode, SqlStr, SqlitePool, Type};

use crate::{
    ConnectError, Warning, error::CallError, postgres::Calls, queries::Dialect, row::Row, sqlite::Writer,
};

/// How long start-up waits for the database, and for another replica's migration.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) enum Pools {
    Postgres(Arc<Calls>),
    Sqlite { readers: SqlitePool, writer: Writer },
}

/// A database whose tables are ready.
pub(crate) struct Opened {
    pub(crate) pools: Pools,
    pub(crate) warnings: Vec<Warning>,
}

pub(crate) struct Statement {
    pub(crate) sql: SqlStr,
    parameters: Vec<Parameter>,
}

pub(crate) enum Parameter {
    Bytes(Option<Bytes>),
    Integer(Option<i64>),
    Flag(bool),
}

impl Parameter {
    pub(crate) fn copy_of(bytes: &[u8]) -> Self {
        Self::Bytes(Some(Bytes::copy_from_slice(bytes)))
    }

    fn literal(&self) -> String {
        match self {
            Self::Bytes(Some(bytes)) => format!("decode('{bytes:x}', 'hex')"),
            Self::Integer(Some(integer)) => format!("({integer})"),
            Self::Flag(flag) => flag.to_string(),
            Self::Bytes(None) | Self::Integer(None) => "NULL".to_owned(),
        }
    }
}

impl Statement {
    pub(crate) fn new(sql: &SqlStr, parameters: impl IntoIterator<Item = Parameter>) -> Self {
        Self { sql: sql.clone(), parameters: parameters.into_iter().collect() }
    }

    /// The text for PostgreSQL with each parameter in its place. Text is logged, so this is for keys
    /// and never for records.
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
        for<'a> bool: Encode<'a, D> + Type<D>,
    {
        let mut arguments = D::Arguments::default();
        for parameter in &self.parameters {
            match parameter {
                Parameter::Bytes(bytes) => arguments.add(bytes.as_deref()),
                Parameter::Integer(integer) => arguments.add(*integer),
                Parameter::Flag(flag) => arguments.add(*flag),
            }
            .map_err(sqlx::Error::Encode)?;
        }
        Ok(arguments)
    }
}

pub(crate) struct Database {
    pub(crate) pools: Pools,
    pub(crate) timeout: Duration,
}

impl Database {
    pub(crate) fn dialect(&self) -> Dialect {
        match self.pools {
            Pools::Postgres(_) => Dialect::Postgres,
            Pools::Sqlite { .. } => Dialect::Sqlite,
        }
    }

    pub(crate) async fn read(&self, statement: Statement) -> Result<Vec<Row>, CallError> {
        match &self.pools {
            Pools::Postgres(calls) => calls.clone().read(statement, self.timeout).await,
            Pools::Sqlite { readers, .. } => {
                let query = sqlx::query_with(statement.sql.clone(), statement.arguments::<sqlx::Sqlite>()?);
                within(self.timeout, query.map(Row::Sqlite).fetch_all(readers)).await
            }
        }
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
        match &self.pools {
            Pools::Postgres(calls) => calls.clone().write(statement, timeout, self.timeout).await,
            Pools::Sqlite { writer, .. } => within(timeout, writer.write(statement)).await,
        }
    }
}

async fn within<T>(timeout: Duration, call: impl Future<Output = sqlx::Result<T>>) -> Result<T, CallError> {
    Ok(tokio::time::timeout(timeout, call).await.map_err(|_| CallError::TimedOut(timeout))??)
}

pub(crate) async fn start_within<T>(
    timeout: Duration,
    step: impl Future<Output = Result<T, ConnectError>>,
) -> Result<T, ConnectError> {
    tokio::time::timeout(timeout, step).await.map_err(|_| CallError::TimedOut(timeout))?
}
