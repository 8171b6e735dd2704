//! The ledger's statements. `due_at` is null once a sale is fulfilled or refunded.

use std::time::Duration;

use sqlx::SqlStr;
use x402_idempotency::{
    ledger::{Filter, Sale, search_form},
    store::Key,
};

use super::rows::{COLUMNS, millis, optional_time, time, values};
use crate::{
    database::Dialect,
    grouped::{Access, Grouped},
    queries::CLEAN_UP_BATCH,
    schema::{REFUND_SEARCH, UNDELIVERED},
    statement::{CALLS, Parameter, Statement, checked},
};

/// With no fulfilment hook every sale waits for one, so a count needs an end.
const MOST_COUNTED: usize = 10_000;

pub(super) struct Statements {
    table: String,
    pub(super) append: Grouped,
    due: SqlStr,
    put_off: SqlStr,
    erase_labels: SqlStr,
    replace_refund: SqlStr,
    backlog: SqlStr,
}

#[derive(Clone, Copy)]
pub(super) enum Order {
    OldestFirst,
    NewestFirst,
}

impl Statements {
    pub(super) fn new(dialect: Dialect, table: &str) -> Self {
        let (table, now) = (format!("\"{table}\""), dialect.now());
        let values = (1..=27).map(|number| format!("column{number}")).collect::<Vec<_>>().join(", ");
        Self {
            append: Grouped::new(Access::Booking, format!(
                "INSERT INTO {table} AS found ({COLUMNS}, payer_search, transaction_search, due_at)
                 SELECT {values}, CASE WHEN NOT column8 AND column9 IS NULL THEN {now} END FROM {CALLS} WHERE TRUE
                 ON CONFLICT (id) DO UPDATE SET
                     status = CASE WHEN found.is_delivered THEN found.status
                                   ELSE coalesce(excluded.status, found.status) END,
                     is_delivered = CASE WHEN excluded.is_delivered THEN TRUE ELSE found.is_delivered END,
                     is_resent = CASE WHEN found.is_delivered THEN found.is_resent ELSE excluded.is_resent END,
                     is_orphaned = found.is_orphaned OR excluded.is_orphaned,
                     is_fulfilled = found.is_fulfilled OR excluded.is_fulfilled,
                     is_retried = found.is_retried OR excluded.is_retried,
                     refund_amount = CASE WHEN found.refund_hash IS NULL THEN excluded.refund_amount
                                          ELSE found.refund_amount END,
                     refunded_at = CASE WHEN found.refund_hash IS NULL THEN excluded.refunded_at
                                        ELSE found.refunded_at END,
                     refund_hash = coalesce(found.refund_hash, excluded.refund_hash),
                     due_at = CASE WHEN excluded.due_at IS NOT NULL THEN found.due_at END"
            )),
            due: checked(format!(
                "SELECT {COLUMNS} FROM {table} WHERE namespace = $1 AND due_at <= {now} ORDER BY due_at LIMIT $2"
            )),
            put_off: checked(format!(
                "UPDATE {table} SET due_at = {now} + $2, is_postponed = is_postponed OR NOT $3
                 WHERE id = $1 AND due_at IS NOT NULL AND (NOT $3 OR due_at <= {now}) RETURNING 1"
            )),
            erase_labels: checked(format!(
                "UPDATE {table} SET label = NULL WHERE id IN
                     (SELECT id FROM {table} WHERE payer_search = $1 AND label IS NOT NULL LIMIT {CLEAN_UP_BATCH})
                 RETURNING 1"
            )),
            replace_refund: checked(format!(
                "UPDATE {table} SET refund_hash = $2, refund_amount = $3, refunded_at = $4,
                     due_at = CASE WHEN $2 IS NULL AND NOT is_fulfilled THEN coalesce(due_at, {now}) END
                 WHERE id = $1 RETURNING 1"
            )),
            backlog: checked(format!(
                "SELECT (SELECT count(*) FROM (SELECT 1 FROM {table} WHERE {UNDELIVERED} AND namespace = $1
                                               LIMIT {MOST_COUNTED}) AS owed),
                        (SELECT count(*) FROM (SELECT 1 FROM {table} WHERE namespace = $1 AND due_at IS NOT NULL
                                               LIMIT {MOST_COUNTED}) AS waiting)"
            )),
            table,
        }
    }

    /// A page of sales, which goes on in its order from the `last` of the page before.
    pub(super) fn sales(
        &self,
        filter: &Filter,
        order: Order,
        last: Option<&Sale>,
        limit: usize,
    ) -> Statement {
        let (after, before, order) = match order {
            Order::OldestFirst => (last, None, "made_at, id"),
            Order::NewestFirst => (None, last, "made_at DESC, id DESC"),
        };
        let refund = format!("refund_hash IS NOT NULL AND {REFUND_SEARCH} = ?");
        let key = |key: Key| Parameter::copy_of(key.as_bytes());
        let (text, searched) =
            (|text| Parameter::text(Some(text)), |text| Parameter::text(Some(&search_form(text))));
        let conditions = [
            // One lower bound, so that each page starts in the index where the last ended.
            ("made_at >= ?", filter.since.max(after.map(|sale| sale.time)).map(time)),
            ("(made_at > ?", after.map(|sale| time(sale.time))),
            ("id > ?)", after.map(|sale| key(sale.id))),
            ("made_at <= ?", before.map(|sale| time(sale.time))),
            ("(made_at < ?", before.map(|sale| time(sale.time))),
            ("id < ?)", before.map(|sale| key(sale.id))),
            ("made_at < ?", filter.until.map(time)),
            ("id = ?", filter.id.map(key)),
            ("key = ?", filter.key.map(key)),
            ("payer_search = ?", filter.payer.as_deref().map(searched)),
            ("transaction_search = ?", filter.transaction.as_deref().map(searched)),
            (&refund, filter.refund.as_deref().map(refund_search)),
            ("route = ?", filter.route.as_deref().map(text)),
            ("label = ?", filter.label.as_deref().map(text)),
        ];
        let mut sql = format!("SELECT {COLUMNS} FROM {} WHERE ", self.table);
        sql += if filter.undelivered { UNDELIVERED } else { "TRUE" };
        sql += if filter.unfulfilled { " AND due_at IS NOT NULL" } else { "" };
        let mut parameters = Vec::new();
        for (condition, parameter) in conditions.into_iter().filter_map(|(sql, value)| Some((sql, value?))) {
            parameters.push(parameter);
            sql += if condition.ends_with(')') { " OR " } else { " AND " };
            sql += &condition.replace('?', &format!("${}", parameters.len()));
        }
        parameters.push(count(limit));
        Statement::new(&checked(format!("{sql} ORDER BY {order} LIMIT ${}", parameters.len())), parameters)
    }

    /// The second row fails, and so takes the first back before anything can see it.
    pub(super) fn insert_twice(&self, sale: &Sale) -> Statement {
        let parameters: Vec<_> =
            [Parameter::copy_of(sale.id.as_bytes())].into_iter().chain(values(sale)).collect();
        let row = (1..=parameters.len()).map(|number| format!("${number}")).collect::<Vec<_>>().join(", ");
        let sql = format!(
            "INSERT INTO {} ({COLUMNS}, payer_search, transaction_search) VALUES ({row}), ({row})",
            self.table
        );
        Statement::new(&checked(sql), parameters)
    }

    pub(super) fn due(&self, namespace: &str, limit: usize) -> Statement {
        Statement::new(&self.due, [Parameter::text(Some(namespace)), count(limit)])
    }

    pub(super) fn put_off(&self, id: &Key, period: Duration, only_if_due: bool) -> Statement {
        let parameters =
            [Parameter::copy_of(id.as_bytes()), millis(period), Parameter::Flag(Some(only_if_due))];
        Statement::new(&self.put_off, parameters)
    }

    pub(super) fn replace_refund(&self, sale: &Sale) -> Statement {
        let [hash, amount] = [&sale.refund, &sale.refund_amount].map(|text| Parameter::text(text.as_deref()));
        let id = Parameter::copy_of(sale.id.as_bytes());
        Statement::new(&self.replace_refund, [id, hash, amount, optional_time(sale.refunded_at)])
    }

    pub(super) fn backlog(&self, namespace: &str) -> Statement {
        Statement::new(&self.backlog, [Parameter::text(Some(namespace))])
    }

    pub(super) fn erase_some_labels(&self, payer: &str) -> Statement {
        Statement::new(&self.erase_labels, [Parameter::text(Some(&search_form(payer)))])
    }
}

/// As [`REFUND_SEARCH`] spells a hash.
fn refund_search(hash: &str) -> Parameter {
    Parameter::text(Some(&hash.trim().to_ascii_lowercase().replace("0x", "")))
}

fn count(limit: usize) -> Parameter {
    Parameter::Integer(Some(limit.try_into().unwrap_or(i64::MAX)))
}
