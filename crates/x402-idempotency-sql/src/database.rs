//! Runs a statement on either database, within the timeout.

use std::time::Duration;

use bytes::Bytes;
use sqlx::{
    Arguments, Encode, FromRow, PgPool, SqlStr, SqlitePool, Type, pool::PoolConnection, postgres::PgRow,
    sqlite::SqliteRow,
};
use tokio::time::{Instant, timeout_at};

use crate::{error::CallError, queries::Dialect, sqlite::Writer};

/// How long start-up waits for the database, and for another replica's migration.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) enum Pools {
    Postgres(PgPool),
    Sqlite { readers: SqlitePool, writer: Writer },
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
}

impl Statement {
    pub(crate) fn new(sql: &SqlStr, parameters: impl IntoIterator<Item = Parameter>) -> Self {
        Self { sql: sql.clone(), parameters: parameters.into_iter().collect() }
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

    pub(crate) async fn read<T>(&self, statement: Statement) -> Result<Vec<T>, CallError>
    where
        T: for<'r> FromRow<'r, PgRow> + for<'r> FromRow<'r, SqliteRow> + Send + Unpin,
    {
        let (sql, deadline) = (statement.sql.clone(), Instant::now() + self.timeout);
        match &self.pools {
            Pools::Postgres(pool) => {
                let query = sqlx::query_as_with(sql, statement.arguments::<sqlx::Postgres>()?);
                let mut connection = self.until(deadline, acquire(pool)).await?;
                let outcome = self.until(deadline, query.fetch_all(&mut *connection)).await;
                discard_if_silent(connection, outcome)
            }
            Pools::Sqlite { readers, .. } => {
                let query = sqlx::query_as_with(sql, statement.arguments::<sqlx::Sqlite>()?);
                self.until(deadline, query.fetch_all(readers)).await
            }
        }
    }

    /// Returns the number of rows changed, once that is committed.
    pub(crate) async fn write(&self, statement: Statement) -> Result<u64, CallError> {
        let deadline = Instant::now() + self.timeout;
        match &self.pools {
            Pools::Postgres(pool) => {
                let query = sqlx::query_with(statement.sql.clone(), statement.arguments::<sqlx::Postgres>()?);
                let mut connection = self.until(deadline, acquire(pool)).await?;
                let outcome = self.until(deadline, query.execute(&mut *connection)).await;
                Ok(discard_if_silent(connection, outcome)?.rows_affected())
            }
            Pools::Sqlite { writer, .. } => self.until(deadline, writer.write(statement)).await,
        }
    }

    async fn until<T>(
        &self,
        deadline: Instant,
        call: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<T, CallError> {
        Ok(timeout_at(deadline, call).await.map_err(|_| CallError::TimedOut(self.timeout))??)
    }
}

/// A connection being made is left to finish and join the pool. If it were dropped with the call,
/// a server that is slower to connect to than the timeout could never be used.
async fn acquire(pool: &PgPool) -> sqlx::Result<PoolConnection<sqlx::Postgres>> {
    tokio::spawn(pool.acquire()).await.map_err(std::io::Error::from)?
}

/// The pool would wait for the answer before reusing the connection, and from a server that has
/// vanished none comes.
fn discard_if_silent<T>(
    connection: PoolConnection<sqlx::Postgres>,
    outcome: Result<T, CallError>,
) -> Result<T, CallError> {
    if matches!(outcome, Err(CallError::TimedOut(_))) {
        drop(connection.detach());
    }
    outcome
}
