use std::time::Duration;

use url::form_urlencoded;

use crate::error::{ConnectError, invalid_parameter, invalid_settings};

const USUAL_TABLE: &str = "x402_records";

/// PostgreSQL cuts names at 63 bytes, and the indexes add to this one.
const LONGEST_TABLE: usize = 48;

/// Settings for a [`SqlStore`](crate::SqlStore) or a [`SqlLedger`](crate::SqlLedger). Where one is also a parameter of
/// the URL, the URL wins.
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

#[derive(Clone, Copy, Debug)]
pub(crate) enum Tables {
    Store,
    Ledger,
}

impl Tables {
    pub(crate) fn missing(self) -> ConnectError {
        match self {
            Self::Store => ConnectError::Missing,
            Self::Ledger => ConnectError::MissingLedger,
        }
    }
}

impl Default for SqlStoreBuilder {
    fn default() -> Self {
        Self {
            table: USUAL_TABLE.to_owned(),
            tables: Tables::Store,
            timeout: x402_idempotency::store::USUAL_TIMEOUT,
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

    /// Limits each call to the store, with its wait for a connection; 1.5 s by default, `timeout_ms` in a URL. A
    /// connection that is silent for so long is replaced.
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

    pub(crate) fn for_ledger(self) -> Self {
        let stem = if self.table == USUAL_TABLE { "x402" } else { &self.table };
        Self { table: format!("{stem}_sales"), tables: Tables::Ledger, ..self }
    }

    /// Reads this crate's parameters, and returns the URL with only the driver's.
    pub(crate) fn take_parameters(&mut self, url: &str) -> Result<String, ConnectError> {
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

    pub(crate) fn validate(&self) -> Result<(), ConnectError> {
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
