//! The tables, as the README lays them out. Every later release must open them.

use sqlx::{ColumnIndex, Decode, Executor, IntoArguments, Type, database::HasStatementCache};

use crate::{
    ConnectError, SqlStoreBuilder,
    queries::{Dialect, checked},
};

const LAYOUT: i64 = 1;

/// Creates the tables or checks their layout. The caller holds a lock and a transaction, so
/// replicas that start together take turns. An existing store needs no right to create tables.
pub(crate) async fn migrate<D>(
    connection: &mut D::Connection,
    dialect: Dialect,
    settings: &SqlStoreBuilder,
) -> Result<(), ConnectError>
where
    D: sqlx::Database<Arguments: IntoArguments<D>> + HasStatementCache,
    for<'c> &'c mut D::Connection: Executor<'c, Database = D>,
    for<'r> i64: Decode<'r, D> + Type<D>,
    usize: ColumnIndex<D::Row>,
{
    let table = &settings.table;
    let exists = checked(match dialect {
        Dialect::Postgres => {
            format!(
                "SELECT count(*) FROM pg_class WHERE relname = '{table}_layout' AND pg_table_is_visible(oid)"
            )
        }
        Dialect::Sqlite => format!("SELECT count(*) FROM sqlite_schema WHERE name = '{table}_layout'"),
    });
    if sqlx::query_scalar::<D, i64>(exists).persistent(false).fetch_one(&mut *connection).await? == 0 {
        if !settings.create {
            return Err(ConnectError::Missing);
        }
        for statement in definition(dialect, table) {
            sqlx::query::<D>(checked(statement)).persistent(false).execute(&mut *connection).await?;
        }
    }
    let layout = checked(format!("SELECT layout FROM \"{table}_layout\""));
    match sqlx::query_scalar::<D, i64>(layout).persistent(false).fetch_optional(&mut *connection).await? {
        // Somebody emptied every table, which leaves their shape as it was.
        Some(LAYOUT) | None => Ok(()),
        Some(layout) => Err(ConnectError::UnknownLayout { layout }),
    }
}

fn definition(dialect: Dialect, table: &str) -> [String; 6] {
    let bytes = match dialect {
        Dialect::Postgres => "BYTEA",
        Dialect::Sqlite => "BLOB",
    };
    let index = |suffix: &str, column: &str, condition: &str| {
        format!("CREATE INDEX \"{table}_{suffix}\" ON \"{table}\" ({column}) WHERE {condition}")
    };
    [
        // The response comes last, so that SQLite reads the rest without going through it.
        format!(
            "CREATE TABLE \"{table}\" (
                 written_at BIGINT NOT NULL,
                 expires_at BIGINT,
                 response_expires_at BIGINT,
                 is_open BOOLEAN NOT NULL,
                 key {bytes} NOT NULL PRIMARY KEY,
                 version {bytes} NOT NULL,
                 record {bytes} NOT NULL,
                 response {bytes}
             )"
        ),
        index("open", "key", "is_open"),
        index("expiry", "expires_at", "expires_at IS NOT NULL"),
        index("responses", "response_expires_at", "response_expires_at IS NOT NULL"),
        format!("CREATE TABLE \"{table}_layout\" (layout BIGINT NOT NULL PRIMARY KEY)"),
        format!("INSERT INTO \"{table}_layout\" VALUES ({LAYOUT})"),
    ]
}
