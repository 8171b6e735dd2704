//! The tables, as the README lays them out. Every later release must open them.

use sqlx::{ColumnIndex, Decode, Executor, IntoArguments, SqlStr, Type, database::HasStatementCache};

use crate::{
    ConnectError, SqlStoreBuilder, builder::Tables, database::Dialect, ledger::triggers, statement::checked,
};

const LAYOUT: i64 = 1;

/// A query must say this in these very words to use its index.
pub(crate) const UNDELIVERED: &str = "NOT is_delivered AND refund_hash IS NULL";

/// What the index of refunds holds. It needs no column, so it also has the refunds that an earlier release records.
pub(crate) const REFUND_SEARCH: &str = "replace(lower(refund_hash), '0x', '')";

/// Each is added to a ledger that lacks it. The layout stays, since a release that does not know them can do without.
const LATER_COLUMNS: [(&str, &str); 6] = [
    ("is_resent", LATER_FLAG),
    ("is_unprotected", LATER_FLAG),
    ("is_retried", LATER_FLAG),
    ("is_postponed", LATER_FLAG),
    ("refund_amount", "TEXT"),
    ("refunded_at", "BIGINT"),
];
const LATER_FLAG: &str = "BOOLEAN NOT NULL DEFAULT FALSE";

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
    let exists = has_relation(dialect, &format!("{table}_layout"));
    if sqlx::query_scalar::<D, i64>(exists).persistent(false).fetch_one(&mut *connection).await? == 0 {
        if !settings.create {
            return Err(settings.tables.missing());
        }
        for statement in definition(dialect, settings.tables, table) {
            sqlx::query::<D>(checked(statement)).persistent(false).execute(&mut *connection).await?;
        }
    }
    let layout = checked(format!("SELECT layout FROM \"{table}_layout\""));
    match sqlx::query_scalar::<D, i64>(layout).persistent(false).fetch_optional(&mut *connection).await? {
        // Somebody emptied every table, which leaves their shape as it was.
        Some(LAYOUT) | None => {}
        Some(layout) => return Err(ConnectError::UnknownLayout { layout }),
    }
    let mut missing = Vec::new();
    for (is_there, statements) in later_parts(dialect, settings.tables, table) {
        if sqlx::query_scalar::<D, i64>(is_there).persistent(false).fetch_one(&mut *connection).await? == 0 {
            missing.extend(statements);
        }
    }
    if dialect == Dialect::Postgres && !missing.is_empty() {
        // While this waits for a long report, every other replica's sales wait behind it.
        sqlx::query::<D>("SET LOCAL lock_timeout = '2s'").persistent(false).execute(&mut *connection).await?;
    }
    for statement in &missing {
        let added =
            sqlx::query::<D>(checked(statement.clone())).persistent(false).execute(&mut *connection).await;
        added.map_err(|error| ConnectError::NotMigrated {
            statement: missing.join("; ").split_whitespace().collect::<Vec<_>>().join(" "),
            source: error.into(),
        })?;
    }
    Ok(())
}

/// What the tables have gained since their first release: a query that counts each part, and what adds it.
fn later_parts(dialect: Dialect, tables: Tables, table: &str) -> Vec<(SqlStr, Vec<String>)> {
    let Tables::Ledger = tables else { return Vec::new() };
    let column = |(name, kind)| {
        (has_column(dialect, table, name), vec![format!("ALTER TABLE \"{table}\" ADD COLUMN {name} {kind}")])
    };
    let refunds = format!(
        "CREATE INDEX \"{table}_refund\" ON \"{table}\" (({REFUND_SEARCH}), made_at) WHERE refund_hash IS NOT NULL"
    );
    let mut parts = Vec::from(LATER_COLUMNS.map(column));
    parts.push((has_relation(dialect, &format!("{table}_refund")), vec![refunds]));
    parts.push((has_totals(dialect, table), triggers::definition(dialect, table)));
    parts
}

fn has_relation(dialect: Dialect, name: &str) -> SqlStr {
    checked(match dialect {
        Dialect::Postgres => {
            format!("SELECT count(*) FROM pg_class WHERE relname = '{name}' AND pg_table_is_visible(oid)")
        }
        Dialect::Sqlite => format!("SELECT count(*) FROM sqlite_schema WHERE name = '{name}'"),
    })
}

/// The triggers go with a sales table that is dropped, while its totals stay.
fn has_totals(dialect: Dialect, table: &str) -> SqlStr {
    let trigger = match dialect {
        Dialect::Postgres => {
            format!("pg_trigger WHERE tgrelid = '\"{table}\"'::regclass AND tgname = 'count_insert'")
        }
        Dialect::Sqlite => format!("sqlite_schema WHERE tbl_name = '{table}' AND name = '{table}_insert'"),
    };
    let [totals, recount] =
        ["totals", "recount"].map(|name| has_relation(dialect, &format!("{table}_{name}")));
    checked(format!(
        "SELECT (SELECT count(*) FROM {trigger}) * ({}) * ({})",
        totals.as_str(),
        recount.as_str()
    ))
}

fn has_column(dialect: Dialect, table: &str, name: &str) -> SqlStr {
    checked(match dialect {
        Dialect::Postgres => format!(
            "SELECT count(*) FROM pg_attribute WHERE attrelid = '\"{table}\"'::regclass AND attname = '{name}'"
        ),
        Dialect::Sqlite => format!("SELECT count(*) FROM pragma_table_info('{table}') WHERE name = '{name}'"),
    })
}

fn definition(dialect: Dialect, tables: Tables, table: &str) -> Vec<String> {
    let (bytes, storage) = match dialect {
        // A row is longest for the moment that it settles. That is not worth compressing and moving out of line.
        Dialect::Postgres => ("BYTEA", "WITH (toast_tuple_target = 4080)"),
        Dialect::Sqlite => ("BLOB", ""),
    };
    let index = |suffix: &str, column: &str, condition: &str| {
        format!("CREATE INDEX \"{table}_{suffix}\" ON \"{table}\" ({column}) WHERE {condition}")
    };
    let mut statements = match tables {
        Tables::Store => vec![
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
             ) {storage}"
            ),
            index("open", "key", "is_open"),
            index("expiry", "expires_at", "expires_at IS NOT NULL"),
            index("responses", "response_expires_at", "response_expires_at IS NOT NULL"),
        ],
        Tables::Ledger => vec![
            format!(
                "CREATE TABLE \"{table}\" (
                     made_at BIGINT NOT NULL, status BIGINT, due_at BIGINT,
                     is_delivered BOOLEAN, is_recovered BOOLEAN NOT NULL, is_orphaned BOOLEAN NOT NULL,
                     is_fulfilled BOOLEAN NOT NULL,
                     id {bytes} NOT NULL PRIMARY KEY, key {bytes} NOT NULL, namespace TEXT NOT NULL,
                     method TEXT, route TEXT, label TEXT,
                     scheme TEXT, network TEXT, asset TEXT, amount TEXT, recipient TEXT,
                     payer TEXT, transaction_hash TEXT, refund_hash TEXT,
                     payer_search TEXT, transaction_search TEXT
                 )"
            ),
            format!("CREATE INDEX \"{table}_time\" ON \"{table}\" (made_at)"),
            format!("CREATE INDEX \"{table}_key\" ON \"{table}\" (key, made_at)"),
            index("payer", "payer_search, made_at", "payer_search IS NOT NULL"),
            index("hash", "transaction_search, made_at", "transaction_search IS NOT NULL"),
            index("label", "label, made_at", "label IS NOT NULL"),
            index("owed", "made_at", UNDELIVERED),
            index("due", "namespace, due_at", "due_at IS NOT NULL"),
        ],
    };
    statements.push(format!("CREATE TABLE \"{table}_layout\" (layout BIGINT NOT NULL PRIMARY KEY)"));
    statements.push(format!("INSERT INTO \"{table}_layout\" VALUES ({LAYOUT})"));
    statements
}
