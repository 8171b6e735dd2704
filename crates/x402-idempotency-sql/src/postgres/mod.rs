//! What is particular to PostgreSQL.

use std::time::Duration;

use sqlx::{
    ConnectOptions, Connection, PgPool, Postgres,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use url::Url;

use crate::{
    ConnectError, SqlStoreBuilder, Warning, database::START_TIMEOUT, error::CallError,
    error::invalid_settings, queries::Dialect, schema,
};

/// The advisory lock under which tables are created: "x402idem" in ASCII.
const MIGRATION_LOCK: i64 = 0x7834_3032_6964_656d;
const SHORTEST_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection used this recently is taken to be alive, which spares busy stores a ping per call.
const RECENTLY: Duration = Duration::from_millis(250);

/// The driver logs any other parameter with its value, and goes on. That would show a password
/// under a misspelt name, and take a misspelt `table` for the default.
const DRIVER_PARAMETERS: &str = "sslmode ssl-mode sslrootcert ssl-root-cert ssl-ca sslcert ssl-cert sslkey ssl-key \
                                 statement-cache-capacity host hostaddr port dbname user password \
                                 application_name options";

pub(crate) async fn connect(url: &str, settings: &SqlStoreBuilder) -> Result<PgPool, ConnectError> {
    let options = options(url)?;
    // A pool retries until its timeout and then reports only that. One connection tells the cause.
    let first = tokio::time::timeout(START_TIMEOUT, options.connect());
    first.await.map_err(|_| CallError::TimedOut(START_TIMEOUT))??.close().await?;

    let timeout = settings.timeout;
    let pool = PgPoolOptions::new()
        .max_connections(settings.max_connections)
        .acquire_timeout(timeout.max(SHORTEST_CONNECT_TIMEOUT))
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
        .after_connect(|connection, _| {
            Box::pin(async move {
                let wait_for_disk = "SELECT set_config('synchronous_commit', 'on', false)
                                     WHERE current_setting('synchronous_commit') = 'off'";
                sqlx::query(wait_for_disk).execute(connection).await.map(drop)
            })
        });
    Ok(pool.connect_lazy_with(options))
}

fn options(url: &str) -> Result<PgConnectOptions, ConnectError> {
    const FORM: &str = "a PostgreSQL URL is postgres://USER:PASSWORD@HOST:PORT/DATABASE, with each / ? # and @ in \
                        the password percent-encoded";
    let url = Url::parse(url).map_err(|_| invalid_settings(FORM))?;
    // Otherwise a piece of the password would be taken for a database, which errors name.
    if url.path().contains('@') || url.fragment().is_some() {
        return Err(invalid_settings(FORM));
    }
    let is_known =
        |name: &str| name.starts_with("options[") || DRIVER_PARAMETERS.split(' ').any(|known| known == name);
    if !url.query_pairs().all(|(name, _)| is_known(&name)) {
        return Err(invalid_settings(
            "the URL's parameters are table, timeout_ms, max_connections, and those of sqlx, such as sslmode",
        ));
    }
    PgConnectOptions::from_url(&url)
        .map_err(|_| invalid_settings("a parameter of the URL has an invalid value"))
}

pub(crate) async fn prepare(pool: &PgPool, settings: &SqlStoreBuilder) -> Result<Vec<Warning>, ConnectError> {
    if settings.max_bytes.is_some() {
        return Err(invalid_settings("`max_bytes` is for SQLite only"));
    }
    // At a stricter level the tables that another replica made while we waited would be invisible.
    let mut transaction = pool.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
    let (is_standby, no_fsync, commits_early): (bool, bool, bool) = sqlx::query_as(
        "SELECT pg_is_in_recovery(), current_setting('fsync') = 'off', current_setting('synchronous_commit') = 'off'",
    )
    .fetch_one(&mut *transaction)
    .await?;
    if is_standby {
        return Err(ConnectError::Standby);
    }
    sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(MIGRATION_LOCK).execute(&mut *transaction).await?;
    schema::migrate::<Postgres>(&mut transaction, Dialect::Postgres, settings).await?;
    transaction.commit().await?;

    let warnings =
        [no_fsync.then_some(Warning::NoFsync), commits_early.then_some(Warning::AsynchronousCommit)];
    Ok(warnings.into_iter().flatten().collect())
}
