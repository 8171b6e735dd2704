//! The statements. Each is atomic by itself, and reads the time from the database's clock.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};

/// Rows that one statement of the clean-up touches, so that it never holds a lock for long.
pub(crate) const CLEAN_UP_BATCH: u64 = 200;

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

pub(crate) struct Queries {
    /// `$1` key, `$2` whether to read the response.
    pub(crate) get: SqlStr,
    /// `$1` key, `$2` version, `$3` record, `$4` lifetime, `$5` open, `$6` response, `$7` its lifetime.
    pub(crate) insert: SqlStr,
    /// As `insert`, with `$8` the expected version and `$9` whether to keep the response.
    pub(crate) swap: SqlStr,
    /// `$1` key, `$2` the expected version.
    pub(crate) remove: SqlStr,
    /// `$1` the key to start after, `$2` limit.
    pub(crate) list_open: SqlStr,
    pub(crate) delete_records: SqlStr,
    pub(crate) delete_responses: SqlStr,
    pub(crate) used_bytes: SqlStr,
}

impl Queries {
    pub(crate) fn new(dialect: Dialect, table: &str) -> Self {
        let table = format!("\"{table}\"");
        let now = dialect.now();
        let skip_locked = if dialect == Dialect::Postgres { "FOR UPDATE SKIP LOCKED" } else { "" };
        let live = format!("(expires_at IS NULL OR expires_at >= {now})");
        let columns = "key, version, record, written_at, expires_at, is_open, response, response_expires_at";
        let due = |column: &str| {
            format!(
                "key IN (SELECT key FROM {table} WHERE {column} < {now}
                         ORDER BY {column} LIMIT {CLEAN_UP_BATCH} {skip_locked})"
            )
        };
        let (records_due, responses_due) = (due("expires_at"), due("response_expires_at"));

        Self {
            get: checked(format!(
                "SELECT version, record, CASE WHEN $2 AND response_expires_at >= {now} THEN response END,
                        {now} - written_at
                 FROM {table} WHERE key = $1 AND {live}"
            )),
            insert: checked(format!(
                "INSERT INTO {table} AS found ({columns}) VALUES ($1, $2, $3, {now}, {now} + $4, $5, $6, {now} + $7)
                 ON CONFLICT (key) DO UPDATE SET
                     version = excluded.version, record = excluded.record, written_at = excluded.written_at,
                     expires_at = excluded.expires_at, is_open = excluded.is_open, response = excluded.response,
                     response_expires_at = excluded.response_expires_at
                 WHERE found.expires_at < {now}"
            )),
            swap: checked(format!(
                "UPDATE {table} SET
                     version = $2, record = $3, written_at = {now}, expires_at = {now} + $4, is_open = $5,
                     response = CASE WHEN $9 THEN response ELSE $6 END,
                     response_expires_at = CASE WHEN $9 THEN response_expires_at ELSE {now} + $7 END
                 WHERE key = $1 AND version = $8 AND {live}"
            )),
            remove: checked(format!("DELETE FROM {table} WHERE key = $1 AND version = $2 AND {live}")),
            list_open: checked(format!("SELECT key FROM {table} WHERE is_open AND key > $1 ORDER BY key LIMIT $2")),
            delete_records: checked(format!("DELETE FROM {table} WHERE {records_due}")),
            delete_responses: checked(match dialect {
                Dialect::Postgres => {
                    format!("UPDATE {table} SET response = NULL, response_expires_at = NULL WHERE {responses_due}")
                }
                // SQLite never reuses the gap that a shrunken row leaves in an old page. Moving the row frees it.
                Dialect::Sqlite => format!(
                    "REPLACE INTO {table} ({columns})
                     SELECT key, version, record, written_at, expires_at, is_open, NULL, NULL
                     FROM {table} WHERE {responses_due}"
                ),
            }),
            used_bytes: "SELECT (page_count - freelist_count) * page_size
                         FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
                .into_sql_str(),
        }
    }
}

/// All that varies in a statement's text is numbers, hex, the table's name, which the builder has
/// checked, and the schema's, which the server has quoted.
pub(crate) fn checked(sql: String) -> SqlStr {
    AssertSqlSafe(Arc::<str>::from(sql)).into_sql_str()
}
