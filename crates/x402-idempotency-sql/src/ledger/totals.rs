//! Reads the totals that the [triggers](super::triggers) keep, and looks after them.

use std::{
    ops::Range,
    sync::{Arc, Weak},
    time::Duration,
};

use sqlx::SqlStr;
use x402_idempotency::{
    BoxError,
    ledger::{Amount, Day, Subtotal},
};

use super::terms::{ALL_DAYS, DAY_MILLIS, NAMES, PART_DIGITS, each_sum, parts};
use crate::{
    database::{Database, Dialect},
    error::CallError,
    row::Row,
    statement::{Parameter, Statement, checked},
};

const UPKEEP_EVERY: Duration = Duration::from_secs(5);
/// For counting the sales of one day, or merging a batch of rows. No buyer's call waits for either on PostgreSQL.
const UPKEEP_TIMEOUT: Duration = Duration::from_secs(120);
const MERGE_BATCH: usize = 100_000;

pub(super) struct Totals {
    database: Database,
    table: String,
    read: SqlStr,
    is_behind: SqlStr,
    count_a_day: SqlStr,
    merge: SqlStr,
}

impl Totals {
    pub(super) fn start(database: Database, table: &str) -> Arc<Self> {
        let dialect = database.backend.dialect();
        let [sales, totals, recount] =
            ["", "_totals", "_recount"].map(|suffix| format!("\"{table}{suffix}\""));
        let started = Arc::new(Self {
            database,
            table: table.to_owned(),
            read: checked(format!(
                "SELECT day, {NAMES}, {} FROM {totals} WHERE day >= $1 AND day < $2
                 GROUP BY day, {NAMES} HAVING sum(sales) <> 0",
                each_sum(dialect, "CAST(sum(?) AS TEXT)", ", ")
            )),
            is_behind: checked(format!("SELECT before_day FROM {recount} WHERE before_day > 0")),
            count_a_day: checked(format!(
                "UPDATE {recount} SET before_day =
                     coalesce((SELECT max(made_at) FROM {sales} WHERE made_at < before_day * {DAY_MILLIS}), 0) / {DAY_MILLIS}
                 WHERE before_day > 0 RETURNING 1"
            )),
            merge: checked(format!(
                "WITH taken AS (DELETE FROM {totals} WHERE ctid = ANY (ARRAY(
                     SELECT ctid FROM {totals} WHERE day IN (SELECT day FROM {totals} WHERE NOT is_merged)
                     ORDER BY is_merged LIMIT {MERGE_BATCH} FOR UPDATE SKIP LOCKED)) RETURNING *)
                 INSERT INTO {totals} SELECT day, {NAMES}, {}, TRUE FROM taken GROUP BY day, {NAMES} HAVING {}",
                each_sum(dialect, "sum(?)", ", "),
                each_sum(dialect, "sum(?) <> 0", " OR ")
            )),
        });
        tokio::spawn(keep_up(Arc::downgrade(&started), dialect));
        started
    }

    pub(super) async fn read(&self, days: Option<Range<Day>>) -> Result<Vec<Subtotal>, BoxError> {
        self.catch_up().await?;
        let bounds = days.map_or([ALL_DAYS, ALL_DAYS + 1], |days| [days.start.0.into(), days.end.0.into()]);
        let statement = Statement::new(&self.read, bounds.map(|day| Parameter::Integer(Some(day))));
        let (rows, parts) = (self.database.read(statement).await?, parts(self.database.backend.dialect()));
        let subtotals = rows.iter().map(|row| subtotal(&**row, parts)).collect::<Result<_, _>>();
        subtotals.map_err(|_| {
            let table = &self.table;
            format!(
                "its totals do not fit its sales. To count them anew, run `DELETE FROM {table}_totals; \
                 DELETE FROM {table}_recount; INSERT INTO {table}_recount VALUES ({})` in one transaction",
                Day::LAST.0
            )
            .into()
        })
    }

    /// Counts the sales from before the triggers, a day at a time. Once that is done it only reads.
    async fn catch_up(&self) -> Result<(), CallError> {
        while !self.database.read(Statement::new(&self.is_behind, [])).await?.is_empty() {
            self.write(&self.count_a_day).await?;
        }
        Ok(())
    }

    async fn write(&self, sql: &SqlStr) -> Result<(), CallError> {
        let backend = self.database.backend.clone();
        backend.write(Statement::new(sql, []), UPKEEP_TIMEOUT, UPKEEP_TIMEOUT).await.map(drop)
    }
}

/// A failure is usual for a role that may only read, so it is reported once.
async fn keep_up(totals: Weak<Totals>, dialect: Dialect) {
    let (mut has_caught_up, mut has_warned) = (false, false);
    while !has_caught_up || dialect == Dialect::Postgres {
        tokio::time::sleep(UPKEEP_EVERY).await;
        let Some(totals) = totals.upgrade() else { return };
        has_caught_up = has_caught_up || totals.catch_up().await.is_ok();
        if dialect == Dialect::Postgres
            && let Err(error) = totals.write(&totals.merge).await
            && !std::mem::replace(&mut has_warned, true)
        {
            tracing::warn!(
                %error,
                "the ledger's totals were not merged. {}_totals grows with each sale unless a seller's role may write to it",
                totals.table
            );
        }
    }
}

fn subtotal(row: &(dyn Row + 'static), parts: usize) -> Result<Subtotal, CallError> {
    let known = |column| Ok::<_, CallError>(row.text(column)?.filter(|text| !text.is_empty()));
    let amount = |first: usize| {
        let mut amount = Amount::ZERO;
        for part in 0..parts {
            let digits = known(first + part)?.ok_or(CallError::Corrupt)?;
            if digits != "0" {
                let zeros = "0".repeat((parts - 1 - part) * PART_DIGITS);
                amount += Amount::parse(&(digits + &zeros)).ok_or(CallError::Corrupt)?;
            }
        }
        Ok::<_, CallError>(amount)
    };
    let mut subtotal = Subtotal::default();
    subtotal.day = Day(row.integer(0)?.try_into().unwrap_or_default());
    (subtotal.namespace, subtotal.network, subtotal.asset) =
        (known(1)?.unwrap_or_default(), known(2)?, known(3)?);
    let (bits, it) = (row.integer(4)?, &mut subtotal.marks);
    [it.has_amount, it.retried, it.unprotected, it.owed, it.refunded, it.fulfilled, it.postponed] =
        std::array::from_fn(|bit| bits >> bit & 1 == 1);
    subtotal.sales = known(5)?.and_then(|count| count.parse().ok()).ok_or(CallError::Corrupt)?;
    (subtotal.amount, subtotal.refunded) = (amount(6)?, amount(6 + parts)?);
    Ok(subtotal)
}
