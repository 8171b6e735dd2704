//! What is particular to PostgreSQL.

mod calls;
mod url;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use sqlx::{ConnectOptions, Connection, PgConnection, PgPool, Postgres, postgres::PgPoolOptions};

use self::calls::Calls;
use crate::{
    ConnectError, SqlStoreBuilder, Warning,
    database::{Backend, Dialect, Opened, START_TIMEOUT, start_within},
    error::{CallError, invalid_parameter, invalid_settings},
    row::Rows,
    schema,
    statement::{Statement, checked},
};

/// The advisory lock under which tables are created: "x402idem" in ASCII.
const MIGRATION_LOCK: i64 = 0x7834_3032_6964_656d;
const POOL_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection used this recently is taken to be alive, which spares busy stores a ping per call.
const RECENTLY: Duration = Duration::from_millis(250);

pub(crate) async fn connect(url: &str, settings: &SqlStoreBuilder) -> Result<Opened, ConnectError> {
    let target = url::parse(url)?;
    // PgBouncer refuses this start-up parameter, and the store has no floats.
    let options = target.options.extra_float_digits(None);
    // A pool retries until its timeout and then reports only that. One connection tells the cause.
    let first = async { Ok(options.connect().await?.close().await?) };
    start_within(target.connect_timeout.unwrap_or(START_TIMEOUT), first).await?;

    let timeout = settings.timeout;
    let pool = PgPoolOptions::new()
        .max_connections(settings.max_connections)
        .acquire_timeout(timeout.max(target.connect_timeout.unwrap_or(POOL_CONNECT_TIMEOUT)))
        .test_before_acquire(false)
        .before_acquire(move |connection, seen| {
            Box::pin(async move {
                if seen.idle_for >= RECENTLY {
                    tokio::time::timeout(timeout, connection.ping())
                        .await
                        .map_err(std::io::Error::from)??;
                }
                Ok(true)
            })
        })
        .connect_lazy_with(options);
    let mut opened = open(pool, target.schema.as_deref(), settings).await?;
    opened.warnings.extend(target.warnings);
    Ok(opened)
}

pub(crate) async fn open(
    pool: PgPool,
    schema: Option<&str>,
    settings: &SqlStoreBuilder,
) -> Result<Opened, ConnectError> {
    if settings.max_bytes.is_some() {
        return Err(invalid_settings("`max_bytes` is for SQLite only"));
    }
    start_within(START_TIMEOUT, prepare(pool, schema, settings)).await
}

/// One transaction with no named statement, for the reasons in [`calls`].
async fn prepare(
    pool: PgPool,
    schema: Option<&str>,
    settings: &SqlStoreBuilder,
) -> Result<Opened, ConnectError> {
    // At a stricter level the tables that another replica made while we waited would be invisible.
    let begin = format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = {}",
        START_TIMEOUT.as_millis()
    );
    let mut transaction = pool.begin_with(checked(begin)).await?;
    let (is_standby, is_read_only, no_fsync): (bool, bool, bool) = sqlx::query_as(
        "SELECT pg_is_in_recovery(), current_setting('transaction_read_only') = 'on',
                current_setting('fsync') = 'off'",
    )
    .persistent(false)
    .fetch_one(&mut *transaction)
    .await?;
    if is_standby {
        return Err(ConnectError::Standby);
    }
    if let Some(schema) = schema {
        enter(&mut transaction, schema).await?;
    }
    let lock = sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(MIGRATION_LOCK);
    lock.persistent(false).execute(&mut *transaction).await?;
    schema::migrate::<Postgres>(&mut transaction, Dialect::Postgres, settings).await?;
    let search_path = sqlx::query_scalar(
        "SELECT concat_ws(', ', relnamespace::regnamespace,
                          (SELECT string_agg(quote_ident(name), ', ') FROM unnest(current_schemas(false)) AS name))
         FROM pg_class WHERE oid = quote_ident($1)::regclass",
    )
    .bind(&settings.table)
    .persistent(false)
    .fetch_one(&mut *transaction)
    .await?;
    transaction.commit().await?;

    Ok(Opened {
        backend: Arc::new(Calls::new(pool, schema.map(String::from), search_path, is_read_only)),
        warnings: Vec::from_iter(no_fsync.then_some(Warning::NoFsync)),
    })
}

#[async_trait]
impl Backend for Calls {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    async fn read(self: Arc<Self>, statement: Statement, timeout: Duration) -> Result<Rows, CallError> {
        Self::read(self, statement, timeout).await
    }

    async fn write(
        self: Arc<Self>,
        statement: Statement,
        timeout: Duration,
        lock_timeout: Duration,
    ) -> Result<Rows, CallError> {
        Self::write(self, statement, timeout, lock_timeout).await
    }

    async fn open_beside(self: Arc<Self>, settings: &SqlStoreBuilder) -> Result<Opened, ConnectError> {
        open(self.pool.clone(), self.schema.as_deref(), settings).await
    }
}

async fn enter(transaction: &mut PgConnection, schema: &str) -> Result<(), ConnectError> {
    let enter = "SELECT set_config('search_path', quote_ident(nspname), true) FROM pg_namespace
                 WHERE nspname = $1 AND has_schema_privilege(oid, 'USAGE')";
    match sqlx::query(enter).bind(schema).persistent(false).fetch_optional(transaction).await? {
        Some(_) => Ok(()),
        None => {
            Err(invalid_parameter("schema", "it must name a schema that exists and that the role may use"))
        }
    }
}
