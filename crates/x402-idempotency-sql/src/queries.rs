//! The statements. Each is atomic by itself, and reads the time from the database's clock.

use sqlx::{SqlSafeStr, SqlStr};

use crate::{
    database::Dialect,
    grouped::{Access, Grouped, MOST_BYTES},
    statement::{CALLS, KEYS, checked},
};

/// Rows that one statement of the clean-up touches, so that it never holds a lock for long.
pub(crate) const CLEAN_UP_BATCH: u64 = 200;

pub(crate) struct Queries {
    pub(crate) get_record: Grouped,
    /// With the response if it is short. Its last column is not null if a long one was left out.
    pub(crate) get_short: Grouped,
    /// `$1` key.
    pub(crate) get_long: SqlStr,
    /// Key, version, record, lifetime, open, response and its lifetime.
    pub(crate) insert: Grouped,
    /// As `insert`, and then the expected version and whether to keep the response.
    pub(crate) swap: Grouped,
    /// Key and expected version.
    pub(crate) remove: Grouped,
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
        let [live, live_when_timed] =
            [now, "now"].map(|now| format!("(expires_at IS NULL OR expires_at >= {now})"));
        let columns = "key, version, record, written_at, expires_at, is_open, response, response_expires_at";
        let due = |column: &str| {
            format!(
                "key IN (SELECT key FROM {table} WHERE {column} < {now}
                         ORDER BY {column} LIMIT {CLEAN_UP_BATCH} {skip_locked})"
            )
        };
        let (records_due, responses_due) = (due("expires_at"), due("response_expires_at"));
        let get = |keys: &str, response: &str, is_left_out: &str| {
            format!(
                "SELECT key, version, record, {response}, {now} - written_at, {is_left_out}
                 FROM {table} WHERE key IN ({keys}) AND {live}"
            )
        };
        let response_if = |condition: &str, value: &str| {
            format!("CASE WHEN response_expires_at >= {now} AND {condition} THEN {value} END")
        };
        let is_long = format!("length(response) > {MOST_BYTES}");
        let timed = format!("(SELECT *, {now} AS now FROM {CALLS}) AS timed");
        // Without a `WHERE`, SQLite would take the `ON` for that of a join.
        let insert = format!(
            "INSERT INTO {table} AS found ({columns})
             SELECT column1, column2, column3, now, now + column4, column5, column6, now + column7 FROM {timed} WHERE TRUE
             ON CONFLICT (key) DO UPDATE SET
                 version = excluded.version, record = excluded.record, written_at = excluded.written_at,
                 expires_at = excluded.expires_at, is_open = excluded.is_open, response = excluded.response,
                 response_expires_at = excluded.response_expires_at
             WHERE found.expires_at < excluded.written_at RETURNING key"
        );
        let insert = Grouped::new(Access::Write, insert);

        Self {
            get_record: Grouped::new(Access::Read, get(KEYS, "NULL", "NULL")),
            get_short: Grouped::new(
                Access::Read,
                get(KEYS, &response_if(&format!("NOT {is_long}"), "response"), &response_if(&is_long, "key")),
            ),
            get_long: checked(get("$1", &response_if("TRUE", "response"), "NULL")),
            swap: insert.beside(format!(
                "UPDATE {table} SET
                     version = column2, record = column3, written_at = now, expires_at = now + column4,
                     is_open = column5, response = CASE WHEN column9 THEN response ELSE column6 END,
                     response_expires_at = CASE WHEN column9 THEN response_expires_at ELSE now + column7 END
                 FROM {timed} WHERE key = column1 AND version = column8 AND {live_when_timed}
                 RETURNING key"
            )),
            remove: insert.beside(format!(
                "DELETE FROM {table} WHERE (key, version) IN (SELECT column1, column2 FROM {CALLS}) AND {live} RETURNING key"
            )),
            insert,
            list_open: checked(format!("SELECT key FROM {table} WHERE is_open AND key > $1 ORDER BY key LIMIT $2")),
            delete_records: checked(format!("DELETE FROM {table} WHERE {records_due} RETURNING 1")),
            delete_responses: checked(match dialect {
                Dialect::Postgres => {
                    format!("UPDATE {table} SET response = NULL, response_expires_at = NULL WHERE {responses_due} RETURNING 1")
                }
                // SQLite never reuses the gap that a shrunken row leaves in an old page. Moving the row frees it.
                Dialect::Sqlite => format!(
                    "REPLACE INTO {table} ({columns})
                     SELECT key, version, record, written_at, expires_at, is_open, NULL, NULL
                     FROM {table} WHERE {responses_due} RETURNING 1"
                ),
            }),
            used_bytes: "SELECT (page_count - freelist_count) * page_size
                         FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
                .into_sql_str(),
        }
    }
}
