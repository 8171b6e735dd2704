use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use x402_idempotency::store::{
    DurableStore, Entry, Fetch, Key, ResponseWrite, Store, StoreError, Version, Write,
};

use crate::{
    ConnectError, SqlLedger, SqlStoreBuilder, Warning,
    database::{Database, Opened, START_TIMEOUT},
    error::CallError,
    open,
    queries::{CLEAN_UP_BATCH, Queries},
    statement::{Parameter, Statement},
};

const CLEAN_UP_EVERY: Duration = Duration::from_secs(10);
/// A batch of large responses can take longer than a buyer may wait. Cancelled each time, it would never go.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(30);
/// The key of a row whose age is the store's. It lives among the records so that it goes with them.
const MARKER: &[u8] = b"";
/// An insert starts again only if its key was both taken and freed between two statements.
const INSERT_TRIES: usize = 8;

/// A [`Store`] on SQLite or PostgreSQL. Clones share its connections.
#[derive(Clone, derive_more::Debug)]
#[debug("SqlStore {{ table: {:?}, .. }}", _0.settings.table)]
pub struct SqlStore(Arc<Inner>);

struct Inner {
    database: Database,
    queries: Queries,
    settings: SqlStoreBuilder,
    warnings: Vec<Warning>,
}

impl SqlStore {
    /// Connects to `sqlite://PATH` or `postgres://…`, and creates what is missing.
    ///
    /// # Errors
    ///
    /// If the URL is wrong, the database is out of reach, or the tables are from a later release.
    pub async fn connect(url: &str) -> Result<Self, ConnectError> {
        Self::builder().connect(url).await
    }

    /// For other settings, or your own pool.
    pub fn builder() -> SqlStoreBuilder {
        SqlStoreBuilder::default()
    }

    /// A ledger in this store's database, on its connections. On SQLite the two then share their commits. On
    /// PostgreSQL prefer [`SqlLedger::connect`], so that a ledger that stalls cannot take the store's connections.
    ///
    /// # Errors
    ///
    /// If the database fails, or the ledger's tables are from a later release.
    pub async fn ledger(&self) -> Result<SqlLedger, ConnectError> {
        if self.0.settings.max_bytes.is_some() {
            tracing::warn!(
                "sales never expire, and count towards `max_bytes`; give the ledger a file of its own"
            );
        }
        let settings = self.0.settings.clone().for_ledger();
        Ok(SqlLedger::start(self.0.database.backend.clone().open_beside(&settings).await?, &settings))
    }

    /// What was amiss with the database at start-up. Each was also logged.
    pub fn warnings(&self) -> &[Warning] {
        &self.0.warnings
    }

    /// Deletes expired records and responses, a batch at a time, and returns how many. The store
    /// does this by itself every ten seconds; what has expired is absent either way.
    ///
    /// # Errors
    ///
    /// If the database fails. Batches already deleted stay deleted.
    pub async fn remove_expired(&self) -> Result<u64, StoreError> {
        let Inner { database, queries, .. } = &*self.0;
        let timeout = database.timeout.max(CLEAN_UP_TIMEOUT);
        let mut removed = 0;
        loop {
            let records = database.write_within(timeout, Statement::new(&queries.delete_records, [])).await?;
            let responses =
                database.write_within(timeout, Statement::new(&queries.delete_responses, [])).await?;
            removed += records + responses;
            if records.max(responses) < CLEAN_UP_BATCH {
                return Ok(removed);
            }
        }
    }

    async fn start(opened: Opened, settings: SqlStoreBuilder) -> Result<Self, ConnectError> {
        let Opened { backend, warnings } = opened;
        if let Some(risk) = warnings.iter().find(|it| it.risks_records() && !settings.accepts_data_loss) {
            return Err(ConnectError::CanLoseRecords { risk: risk.clone() });
        }
        for warning in &warnings {
            tracing::warn!("{warning}");
        }
        let database = Database { backend, timeout: START_TIMEOUT };
        let queries = Queries::new(database.backend.dialect(), &settings.table);
        let mut inner = Inner { database, queries, settings, warnings };
        inner.age().await?;
        inner.database.timeout = inner.settings.timeout;
        let store = Self(Arc::new(inner));
        tokio::spawn(clean_up(Arc::downgrade(&store.0)));
        Ok(store)
    }
}

impl SqlStoreBuilder {
    /// Connects to `sqlite://PATH` or `postgres://…`, and creates what is missing.
    ///
    /// # Errors
    ///
    /// If the URL is wrong, the database is out of reach, or the tables are from a later release.
    pub async fn connect(mut self, url: &str) -> Result<SqlStore, ConnectError> {
        let url = self.take_parameters(url)?;
        self.validate()?;
        SqlStore::start(open::by_url(&url, &self).await?, self).await
    }

    /// Uses your own PostgreSQL pool. The tables go in the first schema of its search path.
    ///
    /// Behind PgBouncer, open the pool with `PgConnectOptions::extra_float_digits(None)`.
    ///
    /// # Errors
    ///
    /// As [`connect`](Self::connect).
    #[cfg(feature = "postgres")]
    pub async fn connect_postgres(self, pool: sqlx::PgPool) -> Result<SqlStore, ConnectError> {
        self.validate()?;
        SqlStore::start(crate::postgres::open(pool, None, &self).await?, self).await
    }

    /// Uses your own SQLite pool. Open it in WAL mode with `synchronous = FULL`.
    ///
    /// # Errors
    ///
    /// As [`connect`](Self::connect).
    #[cfg(feature = "sqlite")]
    pub async fn connect_sqlite(self, pool: sqlx::SqlitePool) -> Result<SqlStore, ConnectError> {
        self.validate()?;
        SqlStore::start(crate::sqlite::open(pool.clone(), pool, &self).await?, self).await
    }
}

impl Inner {
    async fn get(&self, key: &[u8], fetch: Fetch) -> Result<Option<Entry>, CallError> {
        let get =
            if fetch == Fetch::WithResponse { &self.queries.get_short } else { &self.queries.get_record };
        let mut row = get.call(&self.database, key, []).await?;
        if row.as_ref().is_some_and(|row| matches!(row.optional_bytes(5), Ok(Some(_)))) {
            row = self
                .database
                .read(Statement::new(&self.queries.get_long, [Parameter::copy_of(key)]))
                .await?
                .pop();
        }
        let Some(row) = row else { return Ok(None) };
        let version = Version::from_bytes(row.array(1)?);
        let record = Bytes::copy_from_slice(row.bytes(2)?);
        let response = row.optional_bytes(3)?.map(Bytes::copy_from_slice);
        // A clock that was set back makes a write seem new, which only lengthens a lease.
        let age = Duration::from_millis(row.integer(4)?.try_into().unwrap_or(0));
        Ok(Some(Entry::new(version, record, response, age)))
    }

    async fn insert_if_absent(&self, key: &[u8], write: &Write) -> Result<bool, CallError> {
        Ok(self.queries.insert.call(&self.database, key, columns(write)).await?.is_some())
    }

    async fn is_full(&self) -> Result<bool, CallError> {
        let Some(limit) = self.settings.max_bytes else { return Ok(false) };
        let used = self.database.read(Statement::new(&self.queries.used_bytes, [])).await?;
        Ok(used.first().ok_or(CallError::Corrupt)?.integer(0)?.unsigned_abs() >= limit)
    }

    async fn age(&self) -> Result<Duration, CallError> {
        if let Some(marker) = self.get(MARKER, Fetch::Record).await? {
            return Ok(marker.age());
        }
        self.insert_if_absent(MARKER, &Write::new(Version::random(), Bytes::new())).await?;
        Ok(Duration::ZERO)
    }
}

impl DurableStore for SqlStore {}

#[async_trait]
impl Store for SqlStore {
    fn timeout(&self) -> Duration {
        self.0.settings.timeout
    }

    async fn insert(&self, key: &Key, write: Write) -> Result<Option<Entry>, StoreError> {
        if write.is_likely_new() && self.0.settings.max_bytes.is_none() {
            match self.0.insert_if_absent(key.as_bytes(), &write).await.map_err(CallError::into_write_error) {
                Ok(true) => return Ok(None),
                Ok(false) | Err(StoreError::Full) => {}
                Err(error) => return Err(error),
            }
        }
        for _ in 0..INSERT_TRIES {
            // Reading first keeps a replay free of writes and locks.
            if let Some(entry) = self.0.get(key.as_bytes(), Fetch::WithResponse).await? {
                return Ok((entry.version() != write.version()).then_some(entry));
            }
            if self.0.is_full().await? {
                return Err(StoreError::Full);
            }
            if self.0.insert_if_absent(key.as_bytes(), &write).await.map_err(CallError::into_write_error)? {
                return Ok(None);
            }
        }
        Err(CallError::Contended.into())
    }

    async fn get(&self, key: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError> {
        Ok(self.0.get(key.as_bytes(), fetch).await?)
    }

    async fn swap(&self, key: &Key, expected: Version, write: Write) -> Result<bool, StoreError> {
        let keeps_response = matches!(write.response(), ResponseWrite::Keep);
        let parameters = columns(&write)
            .into_iter()
            .chain([Parameter::copy_of(expected.as_bytes()), Parameter::Flag(Some(keeps_response))]);
        let changed = self.0.queries.swap.call(&self.0.database, key.as_bytes(), parameters).await;
        if changed.map_err(CallError::into_write_error)?.is_some() {
            return Ok(true);
        }
        let found = self.0.get(key.as_bytes(), Fetch::Record).await?;
        Ok(found.is_some_and(|entry| entry.version() == write.version()))
    }

    async fn remove(&self, key: &Key, expected: Version) -> Result<bool, StoreError> {
        let expected = [Parameter::copy_of(expected.as_bytes())];
        Ok(self.0.queries.remove.call(&self.0.database, key.as_bytes(), expected).await?.is_some())
    }

    async fn list_open(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>, StoreError> {
        let parameters = [
            Parameter::copy_of(after.map_or(b"", |key| key.as_bytes())),
            Parameter::Integer(Some(limit.try_into().unwrap_or(i64::MAX))),
        ];
        let rows = self.0.database.read(Statement::new(&self.0.queries.list_open, parameters)).await?;
        Ok(rows.iter().map(|row| row.array(0).map(Key::from_bytes)).collect::<Result<_, _>>()?)
    }

    async fn age(&self) -> Result<Duration, StoreError> {
        Ok(self.0.age().await?)
    }
}

/// The parameters that `insert` and `swap` share, after the key.
fn columns(write: &Write) -> [Parameter; 6] {
    let millis = |ttl: Duration| i64::try_from(ttl.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX);
    let (response, response_ttl) = match write.response() {
        ResponseWrite::Put(bytes, ttl) => (Some(bytes.clone()), Some(millis(*ttl))),
        ResponseWrite::Keep | ResponseWrite::Clear => (None, None),
    };
    [
        Parameter::copy_of(write.version().as_bytes()),
        Parameter::Bytes(Some(write.record().clone())),
        Parameter::Integer(write.ttl().map(millis)),
        Parameter::Flag(Some(write.is_open())),
        Parameter::Bytes(response),
        Parameter::Integer(response_ttl),
    ]
}

async fn clean_up(store: Weak<Inner>) {
    loop {
        tokio::time::sleep(CLEAN_UP_EVERY).await;
        let Some(store) = store.upgrade().map(SqlStore) else { return };
        if let Err(error) = store.remove_expired().await {
            tracing::warn!(%error, "could not remove expired rows; trying again shortly");
        }
    }
}
