mod rows;
mod statements;
mod terms;
mod totals;
pub(crate) mod triggers;

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use x402_idempotency::{
    BoxError,
    ledger::{Backlog, Day, Filter, Ledger, Sale, Subtotal},
    store::Key,
};

use self::{
    statements::{Order, Statements},
    totals::Totals,
};
use crate::{
    ConnectError, SqlStoreBuilder,
    database::{Database, Opened},
    error::CallError,
    open,
    statement::Statement,
};

/// A [`Ledger`] on SQLite or PostgreSQL. Clones share its connections.
#[derive(Clone, derive_more::Debug)]
#[debug("SqlLedger {{ .. }}")]
pub struct SqlLedger(Arc<Inner>);

struct Inner {
    database: Database,
    statements: Statements,
    totals: Arc<Totals>,
}

impl SqlLedger {
    /// Connects to `sqlite://PATH` or `postgres://…`, and creates what is missing. For other settings, see
    /// [`SqlStoreBuilder::connect_ledger`].
    ///
    /// # Errors
    ///
    /// If the URL is wrong, the database is out of reach, or the tables are from a later release.
    pub async fn connect(url: &str) -> Result<Self, ConnectError> {
        SqlStoreBuilder::default().connect_ledger(url).await
    }

    pub(crate) fn start(Opened { backend, warnings }: Opened, settings: &SqlStoreBuilder) -> Self {
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let statements = Statements::new(backend.dialect(), &settings.table);
        let database = Database { backend, timeout: settings.timeout };
        let totals = Totals::start(database.clone(), &settings.table);
        Self(Arc::new(Inner { database, statements, totals }))
    }

    async fn read(&self, statement: Statement) -> Result<Vec<Sale>, BoxError> {
        let found = self.0.database.read(statement).await?;
        Ok(found.iter().map(|row| rows::sale(&**row)).collect::<Result<_, _>>()?)
    }

    async fn write(&self, statement: Statement) -> Result<u64, BoxError> {
        Ok(self.0.database.write(statement).await?)
    }
}

impl SqlStoreBuilder {
    /// Connects to a ledger. Its table is `x402_sales`, or where the store's is named, that name and `_sales`. So a
    /// store's URL opens the ledger beside it.
    ///
    /// # Errors
    ///
    /// As [`connect`](Self::connect).
    pub async fn connect_ledger(mut self, url: &str) -> Result<SqlLedger, ConnectError> {
        let url = self.take_parameters(url)?;
        self.validate()?;
        let settings = self.for_ledger();
        Ok(SqlLedger::start(open::by_url(&url, &settings).await?, &settings))
    }
}

#[async_trait]
impl Ledger for SqlLedger {
    async fn append(&self, sale: &Sale) -> Result<(), BoxError> {
        self.0.statements.append.call(&self.0.database, sale.id.as_bytes(), rows::values(sale)).await?;
        Ok(())
    }

    async fn sales(
        &self,
        filter: &Filter,
        after: Option<&Sale>,
        limit: usize,
    ) -> Result<Vec<Sale>, BoxError> {
        self.read(self.0.statements.sales(filter, Order::OldestFirst, after, limit)).await
    }

    async fn due(&self, namespace: &str, limit: usize) -> Result<Vec<Sale>, BoxError> {
        self.read(self.0.statements.due(namespace, limit)).await
    }

    async fn hold(&self, id: &Key, period: Duration) -> Result<bool, BoxError> {
        Ok(self.write(self.0.statements.put_off(id, period, true)).await? > 0)
    }

    async fn postpone(&self, id: &Key, period: Duration) -> Result<(), BoxError> {
        self.write(self.0.statements.put_off(id, period, false)).await.map(drop)
    }

    async fn erase_labels(&self, payer: &str) -> Result<u64, BoxError> {
        let mut erased = 0;
        while let changed @ 1.. = self.write(self.0.statements.erase_some_labels(payer)).await? {
            erased += changed;
        }
        Ok(erased)
    }

    async fn backlog(&self, namespace: &str) -> Result<Option<Backlog>, BoxError> {
        let rows = self.0.database.read(self.0.statements.backlog(namespace)).await?;
        let (row, mut backlog) = (rows.first().ok_or("a count gave no row")?, Backlog::default());
        (backlog.undelivered, backlog.unfulfilled) =
            (row.integer(0)?.try_into()?, row.integer(1)?.try_into()?);
        Ok(Some(backlog))
    }

    async fn check_write(&self) -> Result<(), BoxError> {
        let none = Key::from_bytes([0; 32]);
        match self
            .0
            .database
            .write(self.0.statements.insert_twice(&Sale::new(none, none, SystemTime::now())))
            .await
        {
            Err(CallError::Driver(sqlx::Error::Database(error))) if error.is_unique_violation() => {
                self.postpone(&none, Duration::ZERO).await
            }
            Err(error) => Err(error.into()),
            Ok(_) => Err("its table takes one sale twice".into()),
        }
    }

    async fn replace_refund(&self, sale: &Sale) -> Result<(), BoxError> {
        self.write(self.0.statements.replace_refund(sale)).await.map(drop)
    }

    async fn latest(
        &self,
        filter: &Filter,
        before: Option<&Sale>,
        limit: usize,
    ) -> Result<Vec<Sale>, BoxError> {
        self.read(self.0.statements.sales(filter, Order::NewestFirst, before, limit)).await
    }

    async fn subtotals(&self, days: Option<Range<Day>>) -> Result<Vec<Subtotal>, BoxError> {
        self.0.totals.read(days).await
    }
}
