//! The triggers that keep daily totals, whichever release or person writes a sale.
//!
//! A change to a sale takes its old row out of the totals and puts its new row in, once under its day and once
//! under [`ALL_DAYS`]. SQLite has one writer, which updates the totals in place. On PostgreSQL that would make every
//! replica wait for one row, so there a trigger only inserts, and the rows are merged later.
//!
//! The sales of the days before `TABLE_recount.before_day` may be missing from the totals. Lowering it adds the
//! difference for the days that it passes. So an upgrade locks no table for as long as it takes to count them all.

use crate::{database::Dialect, schema::UNDELIVERED};

pub(super) const ALL_DAYS: i64 = -1;
pub(super) const DAY_MILLIS: u64 = 86_400_000;
/// What a row of the totals is for. A text that is not known is empty.
pub(super) const NAMES: &str = "namespace, network, asset, marks";

/// SQLite's integers have 64 bits, so it adds up an amount in parts of this many digits, the highest first.
pub(super) const PART_DIGITS: usize = 9;
const SQLITE_PARTS: usize = 9;

/// The columns of a sale that the totals depend on.
const COUNTED: [&str; 12] = [
    "made_at",
    "namespace",
    "network",
    "asset",
    "amount",
    "refund_amount",
    "refund_hash",
    "is_delivered",
    "is_retried",
    "is_unprotected",
    "is_fulfilled",
    "is_postponed",
];

pub(super) fn parts(dialect: Dialect) -> usize {
    if dialect == Dialect::Sqlite { SQLITE_PARTS } else { 1 }
}

/// The columns that are added up: the count, the parts of the amount, and those of the refunds.
pub(super) fn sums(dialect: Dialect) -> Vec<String> {
    let parts = |name| (0..parts(dialect)).map(move |part| format!("{name}_{part}"));
    ["sales".to_owned()].into_iter().chain(parts("amount")).chain(parts("refunded")).collect()
}

/// The sums, each in the place of the `?` in `pattern`.
pub(super) fn each_sum(dialect: Dialect, pattern: &str, separator: &str) -> String {
    sums(dialect).iter().map(|sum| pattern.replace('?', sum)).collect::<Vec<_>>().join(separator)
}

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
            true,
            &format!(
                "SELECT *, 1 AS sign FROM {sales}
             WHERE made_at >= NEW.before_day * {DAY_MILLIS} AND made_at < OLD.before_day * {DAY_MILLIS}"
            )
        ),
        each_sum(dialect, "-?", ", "),
    ));
    let start_recount = [
        format!("CREATE TABLE {recount} (before_day BIGINT NOT NULL PRIMARY KEY)"),
        format!("INSERT INTO {recount} SELECT coalesce(max(made_at) / {DAY_MILLIS} + 1, 0) FROM {sales}"),
    ];
    if dialect == Dialect::Sqlite {
        let add_row = |row: &str, sign: i8| {
            let columns = COUNTED.map(|column| format!("{row}.{column} AS {column}")).join(", ");
            add(changes(dialect, false, &format!("SELECT {columns}, {sign} AS sign")))
        };
        let (put_in, take_out) = (add_row("NEW", 1), add_row("OLD", -1));
        let has_changed = COUNTED.map(|column| format!("NEW.{column} IS NOT OLD.{column}")).join(" OR ");
        let trigger = |name: &str, event: String, body: &str| {
            format!("CREATE TRIGGER \"{table}_{name}\" AFTER {event} BEGIN {body}; END")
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
        [new, &format!("{new} UNION ALL {old}"), old].map(|rows| add(changes(dialect, true, rows)));
    let trigger = |name: &str, event: String| {
        format!("CREATE TRIGGER {name} AFTER {event} EXECUTE FUNCTION \"{table}_count\"()")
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
    // The function has its owner's rights, so that a role that could write sales before still can.
    vec![format!(
        "DO $upgrade$ DECLARE path TEXT := current_setting('search_path'); BEGIN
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
             PERFORM set_config('search_path', path, TRUE);
         END $upgrade$",
        start_recount.join("; "),
        each_sum(dialect, "? NUMERIC NOT NULL", ", "),
        triggers.join("; "),
    )]
}

/// Adds `changes` to the totals of their days, and to those of all days.
fn add(dialect: Dialect, totals: &str, changes: &str) -> String {
    let (sums, day) =
        (each_sum(dialect, "?", ", "), format!("CASE WHEN is_all THEN {ALL_DAYS} ELSE day END"));
    let insert = format!("INSERT INTO {totals} (day, {NAMES}, {sums}) SELECT {day}, {NAMES}");
    let from = format!(
        "FROM ({changes}) AS changes CROSS JOIN (SELECT TRUE AS is_all UNION ALL SELECT FALSE) AS copies"
    );
    match dialect {
        Dialect::Sqlite => format!(
            "{insert}, {sums} {from} WHERE TRUE ON CONFLICT (day, {NAMES}) DO UPDATE SET {}",
            each_sum(dialect, "? = ? + excluded.?", ", ")
        ),
        Dialect::Postgres => format!(
            "{insert}, {} {from} GROUP BY 1, {NAMES} HAVING {}",
            each_sum(dialect, "sum(?)", ", "),
            each_sum(dialect, "sum(?) <> 0", " OR ")
        ),
    }
}

/// What `rows` of sales, each with a `sign`, add to the totals. Nothing in a sale can make it fail.
fn changes(dialect: Dialect, are_many: bool, rows: &str) -> String {
    let is_number = |text: &str| match dialect {
        Dialect::Postgres => format!("length({text}) BETWEEN 1 AND 78 AND ltrim({text}, '0123456789') = ''"),
        Dialect::Sqlite => format!("length({text}) BETWEEN 1 AND 78 AND {text} NOT GLOB '*[^0-9]*'"),
    };
    // In the order of their bits, from the lowest.
    let marks = [
        &is_number("amount"),
        "is_retried",
        "is_unprotected",
        UNDELIVERED,
        "refund_hash IS NOT NULL",
        "is_fulfilled",
        "is_postponed",
    ];
    let marks = (0..).zip(marks).map(|(bit, mark)| format!("CASE WHEN {mark} THEN {} ELSE 0 END", 1 << bit));
    let (count, grouping) =
        if are_many { ("sum(sign)", "GROUP BY 1, 2, 3, 4, 5, 6, 7") } else { ("sign", "") };
    let parts = |name: &str| -> Vec<_> {
        let part = |part: usize| match dialect {
            Dialect::Postgres => format!("CAST({name} AS NUMERIC)"),
            Dialect::Sqlite => {
                format!(
                    "CAST(substr({name}, -{}, {PART_DIGITS}) AS INTEGER)",
                    (SQLITE_PARTS - part) * PART_DIGITS
                )
            }
        };
        (0..parts(dialect)).map(|at| format!("sales * {} AS {name}_{at}", part(at))).collect()
    };
    // The offset keeps SQLite from working out each amount anew for each of its parts.
    let once = if dialect == Dialect::Sqlite { "LIMIT -1 OFFSET 0" } else { "" };
    let refund = "coalesce(refund_amount, amount)";
    format!(
        "SELECT day, {NAMES}, sales, {} FROM (
             SELECT made_at / {DAY_MILLIS} AS day, namespace, coalesce(network, '') AS network,
                    coalesce(asset, '') AS asset, {} AS marks,
                    CASE WHEN {} THEN amount ELSE '0' END AS amount,
                    CASE WHEN refund_hash IS NOT NULL AND {} THEN {refund} ELSE '0' END AS refunded,
                    {count} AS sales
             FROM ({rows}) AS signed {grouping} {once}
         ) AS alike",
        [parts("amount"), parts("refunded")].concat().join(", "),
        marks.collect::<Vec<_>>().join(" + "),
        is_number("amount"),
        is_number(refund),
    )
}
