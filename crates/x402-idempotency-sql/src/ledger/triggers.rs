//! The triggers that keep daily totals, whichever release or person writes a sale.
//!
//! A change to a sale takes its old row out of the totals and puts its new row in, once under its day and once
//! under [`ALL_DAYS`]. SQLite has one writer, which updates the totals in place. On PostgreSQL that would make every
//! replica wait for one row, so there a trigger only inserts, and the rows are merged later.
//!
//! The sales of the days before `TABLE_recount.before_day` may be missing from the totals. Lowering it adds the
//! difference for the days that it passes. So an upgrade locks no table for as long as it takes to count them all.

use super::terms::{ALL_DAYS, COUNTED, DAY_MILLIS, NAMES, Terms, each_sum, sums, terms};
use crate::database::Dialect;

/// It replaces whatever is left of earlier totals.
pub(crate) fn definition(dialect: Dialect, table: &str) -> Vec<String> {
    let [sales, totals, recount] = ["", "_totals", "_recount"].map(|suffix| format!("\"{table}{suffix}\""));
    let names = "day BIGINT NOT NULL, namespace TEXT NOT NULL, network TEXT NOT NULL, asset TEXT NOT NULL,
                 marks BIGINT NOT NULL";
    let add = |changes: String| add(dialect, &totals, &changes);
    // One statement, so that it sees the sales and the totals of one moment.
    let add_difference = add(format!(
        "{} UNION ALL SELECT day, {NAMES}, {} FROM {totals} WHERE day >= NEW.before_day AND day < OLD.before_day",
        changes(
            dialect,
            &format!(
                "SELECT *, 1 AS sign FROM {sales}
             WHERE made_at >= NEW.before_day * {DAY_MILLIS} AND made_at < OLD.before_day * {DAY_MILLIS}"
            )
        ),
        each_sum(dialect, "-?", ", "),
    ));
    let start_recount = [
        format!("DROP TABLE IF EXISTS {totals}"),
        format!("DROP TABLE IF EXISTS {recount}"),
        format!("CREATE TABLE {recount} (before_day BIGINT NOT NULL PRIMARY KEY)"),
        format!("INSERT INTO {recount} SELECT coalesce(max(made_at) / {DAY_MILLIS} + 1, 0) FROM {sales}"),
    ];
    if dialect == Dialect::Sqlite {
        let (put_in, take_out) = (add_one(&totals, "NEW", 1), add_one(&totals, "OLD", -1));
        let has_changed = COUNTED.map(|column| format!("NEW.{column} IS NOT OLD.{column}")).join(" OR ");
        let trigger = |name: &str, event: String, body: &str| {
            let name = format!("\"{table}_{name}\"");
            format!("DROP TRIGGER IF EXISTS {name}; CREATE TRIGGER {name} AFTER {event} BEGIN {body}; END")
        };
        let mut statements = Vec::from(start_recount);
        statements.extend([
            format!(
                "CREATE TABLE {totals} ({names}, {}, PRIMARY KEY (day, {NAMES})) WITHOUT ROWID",
                each_sum(dialect, "? BIGINT NOT NULL", ", ")
            ),
            trigger("insert", format!("INSERT ON {sales}"), &put_in),
            trigger(
                "update",
                format!("UPDATE ON {sales} WHEN {has_changed}"),
                &format!("{take_out}; {put_in}"),
            ),
            trigger("delete", format!("DELETE ON {sales}"), &take_out),
            trigger("catch_up", format!("UPDATE ON {recount}"), &add_difference),
        ]);
        return statements;
    }
    let (new, old) = ("SELECT *, 1 AS sign FROM new_sales", "SELECT *, -1 AS sign FROM old_sales");
    let [inserted, updated, deleted] =
        [new, &format!("{new} UNION ALL {old}"), old].map(|rows| add(changes(dialect, rows)));
    let trigger = |name: &str, event: String| {
        format!(
            "DROP TRIGGER IF EXISTS {name} ON {sales};
             CREATE TRIGGER {name} AFTER {event} EXECUTE FUNCTION \"{table}_count\"()"
        )
    };
    let triggers = [
        trigger("count_insert", format!("INSERT ON {sales} REFERENCING NEW TABLE AS new_sales")),
        trigger(
            "count_update",
            format!("UPDATE ON {sales} REFERENCING NEW TABLE AS new_sales OLD TABLE AS old_sales"),
        ),
        trigger("count_delete", format!("DELETE ON {sales} REFERENCING OLD TABLE AS old_sales")),
        trigger("count_truncate", format!("TRUNCATE ON {sales}")),
        trigger("catch_up", format!("UPDATE ON {recount} FOR EACH ROW")),
    ];
    // The function has its owner's rights, so that a role that could write sales before still can. All of it goes to
    // the owner of the sales, since an admin's command can be the first to open the ledger.
    vec![format!(
        "DO $upgrade$ DECLARE path TEXT := current_setting('search_path');
             seller TEXT := (SELECT relowner::regrole::text FROM pg_class WHERE oid = '{sales}'::regclass);
         BEGIN
             SET LOCAL client_min_messages = warning;
             PERFORM set_config('search_path', relnamespace::regnamespace || ', pg_temp', TRUE)
                 FROM pg_class WHERE oid = '{sales}'::regclass;
             LOCK TABLE {sales} IN SHARE ROW EXCLUSIVE MODE;
             {};
             CREATE TABLE {totals} ({names}, {}, is_merged BOOLEAN NOT NULL DEFAULT FALSE);
             ALTER TABLE {totals} REPLICA IDENTITY FULL;
             CREATE INDEX \"{table}_days\" ON {totals} (day);
             CREATE OR REPLACE FUNCTION \"{table}_count\"() RETURNS trigger LANGUAGE plpgsql
             SECURITY DEFINER SET search_path FROM CURRENT AS $count$ BEGIN
                 IF TG_LEVEL = 'ROW' THEN {add_difference};
                 ELSIF TG_OP = 'INSERT' THEN {inserted};
                 ELSIF TG_OP = 'UPDATE' THEN {updated};
                 ELSIF TG_OP = 'DELETE' THEN {deleted};
                 ELSE DELETE FROM {totals};
                 END IF;
                 RETURN NULL;
             END $count$;
             REVOKE ALL ON FUNCTION \"{table}_count\"() FROM PUBLIC;
             {};
             EXECUTE 'ALTER TABLE {totals} OWNER TO ' || seller;
             EXECUTE 'ALTER TABLE {recount} OWNER TO ' || seller;
             EXECUTE 'ALTER FUNCTION \"{table}_count\"() OWNER TO ' || seller;
             PERFORM set_config('search_path', path, TRUE);
         END $upgrade$",
        start_recount.join("; "),
        each_sum(dialect, "? NUMERIC NOT NULL", ", "),
        triggers.join("; "),
    )]
}

/// Adds `changes` to the totals of their days, and to those of all days.
fn add(dialect: Dialect, totals: &str, changes: &str) -> String {
    let rows = format!(
        "SELECT CASE WHEN is_all THEN {ALL_DAYS} ELSE day END, {NAMES}, {}
         FROM ({changes}) AS changes CROSS JOIN (SELECT TRUE AS is_all UNION ALL SELECT FALSE) AS copies
         GROUP BY 1, {NAMES} HAVING {}",
        each_sum(dialect, "sum(?)", ", "),
        each_sum(dialect, "sum(?) <> 0", " OR ")
    );
    insert(dialect, totals, &rows)
}

/// SQLite runs this for each row of each write, so it has no subquery, which would need a temporary table.
fn add_one(totals: &str, row: &str, sign: i8) -> String {
    let Terms { day, names, sums } = terms(Dialect::Sqlite, row);
    let sums = sums.iter().map(|sum| format!("{sign} * {sum}")).collect::<Vec<_>>().join(", ");
    let insert =
        |day| insert(Dialect::Sqlite, totals, &format!("VALUES ({day}, {}, {sums})", names.join(", ")));
    [day, ALL_DAYS.to_string()].map(insert).join("; ")
}

fn insert(dialect: Dialect, totals: &str, rows: &str) -> String {
    let insert = format!("INSERT INTO {totals} (day, {NAMES}, {}) {rows}", each_sum(dialect, "?", ", "));
    match dialect {
        Dialect::Postgres => insert,
        Dialect::Sqlite => {
            let sums = each_sum(dialect, "? = ? + excluded.?", ", ");
            format!("{insert} ON CONFLICT (day, {NAMES}) DO UPDATE SET {sums}")
        }
    }
}

/// What `rows` of sales, each with a `sign`, add to the totals.
fn changes(dialect: Dialect, rows: &str) -> String {
    let Terms { day, names, sums: terms } = terms(dialect, "sale");
    let sums = terms.iter().zip(sums(dialect)).map(|(term, name)| format!("sum(sign * {term}) AS {name}"));
    let names = names.iter().zip(NAMES.split(", ")).map(|(term, name)| format!("{term} AS {name}"));
    let columns = names.chain(sums).collect::<Vec<_>>().join(", ");
    format!("SELECT {day} AS day, {columns} FROM ({rows}) AS sale GROUP BY 1, 2, 3, 4, 5")
}
