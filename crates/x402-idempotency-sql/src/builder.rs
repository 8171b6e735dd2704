use std::time::Duration;

use url::form_urlencoded;

#[cfg(feature = "postgres")]
use crate::postgres;
#[cfg(feature = "sqlite")]
use crate::sqlite;
use crate::{
    ConnectError, SqlLedger, SqlStore,
    database::Opened,
    error::{invalid_parameter, invalid_settings},
    schema::Tables,
};

const USUAL_TABLE: &str = "x402_records";

/// PostgreSQL cuts names at 63 bytes, and the indexes add to this one.
const LONGEST_TABLE: usize = 48;

/// Settings for a [`SqlStore`] or a [`SqlLedger`]. Where one is also a parameter of the URL, the URL wins.
#[derive(Clone, Debug)]
#[must_use]
pub struct SqlStoreBuilder {
    pub(crate) table: String,
    pub(crate) tables: Tables,
    pub(crate) timeout: Duration,
    pub(crate) max_connections: u32,
    pub(crate) max_bytes: Option<u64>,
    pub(crate) create: bool,
    pub(crate) accepts_data_loss: bool,
}

impl Default for SqlStoreBuilder {
    fn default() -> Self {
        Self {
            table: USUAL_TABLE.to_owned(),
            tables: Tables::Store,
            timeout: Duration::from_millis(1400),
            max_connections: 10,
            max_bytes: None,
            create: true,
            accepts_data_loss: false,
        }
    }
}

impl SqlStoreBuilder {
    /// Names the table; `x402_records` by default, `table` in a URL. Stores with different tables
    /// share nothing, so changing it forgets every purchase. Up to 48 of `a-z`, `0-9` and `_`.
    pub fn table(mut self, table: impl Into<String>) -> Self {
        self.table = table.into();
        self
    }

    /// Limits each statement, with its wait for a connection; 1.4 s by default, `timeout_ms` in a
    /// URL. Keep it under the layer's own store timeout: running into this one is what replaces a
    /// silent connection. PostgreSQL cancels a statement that runs into it.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sizes the pool that [`connect`](Self::connect) makes; 10 by default, `max_connections` in a URL.
    pub fn max_connections(mut self, connections: u32) -> Self {
        self.max_connections = connections;
        self
    }

    /// SQLite only: refuses new purchases while the database holds this many bytes; no limit by
    /// default, `max_bytes` in a URL.
    ///
    /// Purchases that were admitted below it still store their responses, and the write-ahead log is
    /// not counted. The [crate](crate#how-far-sqlite-can-pass-max_bytes) says how much room to leave.
    pub fn max_bytes(mut self, bytes: u64) -> Self {
        self.max_bytes = Some(bytes);
        self
    }

    /// Whether to create the file and tables if they are missing; on by default. A tool turns it
    /// off, so that a mistyped URL is an error and not an empty store.
    pub fn create(mut self, create: bool) -> Self {
        self.create = create;
        self
    }

    /// Opens a database that does not sync to disk, with a [`Warning`](crate::Warning) in place of an error; off by
    /// default, `accept_data_loss` in a URL. The buyer of a lost record is charged again on a retry.
    pub fn accept_data_loss(mut self, accept: bool) -> Self {
        self.accepts_data_loss = accept;
        self
    }

    /// Connects to `sqlite://PATH` or `postgres://…`, and creates what is missing.
    ///
    /// # Errors
    ///
    /// If the URL is wrong, the database is out of reach, or the tables are from a later release.
    pub async fn connect(mut self, url: &str) -> Result<SqlStore, ConnectError> {
        let url = self.take_parameters(url)?;
        self.validate()?;
        SqlStore::start(self.open(&url).await?, self).await
    }

    /// The same for a ledger. Its table is `x402_sales`, or where the store's is named, that name and `_sales`. So a
    /// store's URL opens the ledger beside it.
    ///
    /// # Errors
    ///
    /// As [`connect`](Self::connect).
    pub async fn connect_ledger(mut self, url: &str) -> Result<SqlLedger, ConnectError> {
        let url = self.take_parameters(url)?;
        self.validate()?;
        let settings = self.for_ledger();
        Ok(SqlLedger::start(settings.open(&url).await?, &settings))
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
        SqlStore::start(postgres::open(pool, None, &self).await?, self).await
    }

    /// Uses your own SQLite pool. Open it in WAL mode with `synchronous = FULL`.
    ///
    /// # Errors
    ///
    /// As [`connect`](Self::connect).
    #[cfg(feature = "sqlite")]
    pub async fn connect_sqlite(self, pool: sqlx::SqlitePool) -> Result<SqlStore, ConnectError> {
        self.validate()?;
        SqlStore::start(sqlite::open(pool.clone(), pool, &self).await?, self).await
    }

    pub(crate) fn for_ledger(self) -> Self {
        let stem = if self.table == USUAL_TABLE { "x402" } else { &self.table };
        Self { table: format!("{stem}_sales"), tables: Tables::Ledger, ..self }
    }

    async fn open(&self, url: &str) -> Result<Opened, ConnectError> {
        let scheme = url.split_once(':').map_or("", |(scheme, _)| scheme);
        match scheme.trim_start().to_ascii_lowercase().as_str() {
            #[cfg(feature = "sqlite")]
            "sqlite" => sqlite::connect(&format!("sqlite{}", &url[scheme.len()..]), self).await,
            #[cfg(not(feature = "sqlite"))]
            "sqlite" => Err(invalid_settings("SQLite needs the `sqlite` feature")),
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => postgres::connect(url, self).await,
            #[cfg(not(feature = "postgres"))]
            "postgres" | "postgresql" => Err(invalid_settings("PostgreSQL needs the `postgres` feature")),
            _ => Err(invalid_settings("the URL must start with sqlite:// or postgres://")),
        }
    }

    /// Reads this crate's parameters, and returns the URL with only the driver's.
    fn take_parameters(&mut self, url: &str) -> Result<String, ConnectError> {
        let (location, query) = url.split_once('?').unwrap_or((url, ""));
        let mut kept = Vec::new();
        for pair in query.split('&') {
            let Some((name, value)) = form_urlencoded::parse(pair.as_bytes()).next() else { continue };
            let (name, value) = (name.trim().to_ascii_lowercase(), value.trim());
            let bad = |_| invalid_parameter(&name, "timeouts and sizes must be whole numbers");
            match name.as_str() {
                "table" => self.table = value.to_owned(),
                "timeout_ms" => self.timeout = Duration::from_millis(value.parse().map_err(bad)?),
                "max_connections" | "connection_limit" => {
                    self.max_connections = value.parse().map_err(bad)?
                }
                "max_bytes" => self.max_bytes = Some(value.parse().map_err(bad)?),
                "accept_data_loss" => {
                    let choice = value.to_ascii_lowercase().parse();
                    self.accepts_data_loss =
                        choice.map_err(|_| invalid_parameter(&name, "it must be true or false"))?;
                }
                _ => kept.push(pair),
            }
        }
        Ok(if kept.is_empty() { location.to_owned() } else { format!("{location}?{}", kept.join("&")) })
    }

    fn validate(&self) -> Result<(), ConnectError> {
        // The name goes into statements as it is.
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
        if !(1..=LONGEST_TABLE).contains(&self.table.len()) || !self.table.bytes().all(is_plain) {
            return Err(invalid_settings("`table` must be 1 to 48 characters of a-z, 0-9 and _"));
        }
        if !(Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&self.timeout) {
            return Err(invalid_settings("the timeout must be from a millisecond to an hour"));
        }
        if !(1..=10_000).contains(&self.max_connections) {
            return Err(invalid_settings("`max_connections` must be from 1 to 10000"));
        }
        Ok(())
    }
}
