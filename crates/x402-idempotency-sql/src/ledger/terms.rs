//! The columns of the totals, and what one sale adds to each.

use crate::database::Dialect;

pub(super) const ALL_DAYS: i64 = -1;
pub(super) const DAY_MILLIS: u64 = 86_400_000;
/// What a row of the totals is for. A text that is not known is empty.
pub(super) const NAMES: &str = "namespace, network, asset, marks";

/// SQLite's integers have 64 bits, so it adds up an amount in parts of this many digits, the highest first.
pub(super) const PART_DIGITS: usize = 9;
const SQLITE_PARTS: usize = 9;

/// The columns of a sale that the totals depend on.
pub(super) const COUNTED: [&str; 12] = [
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

/// Expressions for a sale's day, its [`NAMES`] and its [`sums`]. Nothing in a sale can make one fail.
pub(super) struct Terms {
    pub(super) day: String,
    pub(super) names: [String; 4],
    pub(super) sums: Vec<String>,
}

pub(super) fn terms(dialect: Dialect, sale: &str) -> Terms {
    let is_number = |text: &str, least_digits: usize| {
        format!("length({text}) BETWEEN {least_digits} AND 78 AND ltrim({text}, '0123456789') = ''")
    };
    let amount = format!("{sale}.amount");
    let refunded =
        format!("CASE WHEN {sale}.refund_hash IS NOT NULL THEN coalesce({sale}.refund_amount, {amount}) END");
    let mut sums = vec!["1".to_owned()];
    for text in [&amount, &refunded] {
        sums.extend((0..parts(dialect)).rev().map(|place| {
            let below = place * PART_DIGITS;
            let part = match dialect {
                Dialect::Postgres => format!("CAST({text} AS NUMERIC)"),
                Dialect::Sqlite => {
                    format!("CAST(substr({text}, -{}, {PART_DIGITS}) AS INTEGER)", below + PART_DIGITS)
                }
            };
            format!("CASE WHEN {} THEN {part} ELSE 0 END", is_number(text, below + 1))
        }));
    }
    // In the order of their bits, from the lowest.
    let marks = [
        is_number(&amount, 1),
        format!("{sale}.is_retried"),
        format!("{sale}.is_unprotected"),
        format!("NOT {sale}.is_delivered AND {sale}.refund_hash IS NULL"),
        format!("{sale}.refund_hash IS NOT NULL"),
        format!("{sale}.is_fulfilled"),
        format!("{sale}.is_postponed"),
    ];
    let marks = (0..).zip(marks).map(|(bit, mark)| format!("CASE WHEN {mark} THEN {} ELSE 0 END", 1 << bit));
    let [network, asset] = ["network", "asset"].map(|column| format!("coalesce({sale}.{column}, '')"));
    Terms {
        day: format!("{sale}.made_at / {DAY_MILLIS}"),
        names: [format!("{sale}.namespace"), network, asset, marks.collect::<Vec<_>>().join(" + ")],
        sums,
    }
}
