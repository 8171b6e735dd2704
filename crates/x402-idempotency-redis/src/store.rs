use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use redis::{Cmd, Value, aio::ConnectionLike};
use x402_idempotency::store::{DurableStore, Entry, Fetch, Key, Store, StoreError, Version, Write};

use crate::{
    ConnectError, RedisStoreBuilder, Warning,
    acknowledge::Acknowledger,
    check,
    connection::{Connection, Connector},
    error::{CallError, invalid_settings},
    layout::{self, Names},
    probe,
    script::{AGE, INSERT, READ, REMOVE, SWAP, Script},
    shared::SharedConnection,
    url,
};

/// A [`Store`] on Redis or Valkey. Clones share its connections.
#[derive(Clone, derive_more::Debug)]
#[debug("RedisStore {{ names: {:?}, .. }}", _0.names)]
pub struct RedisStore(Arc<Inner>);

struct Inner {
    shared: Arc<SharedConnection>,
    names: Names,
    acknowledger: Option<Acknowledger>,
    warnings: Vec<Warning>,
    /// One server is wiped as a whole, so one shard's marker speaks for all. A Cluster can lose a part.
    last_marker: u8,
}

impl RedisStore {
    /// Connects with the default settings and those in the URL.
    ///
    /// # Errors
    ///
    /// If the URL is wrong, the server is out of reach, its settings can lose records, or it
    /// refuses a command that purchases need.
    pub async fn connect(url: &str) -> Result<Self, ConnectError> {
        Self::builder().connect(url).await
    }

    /// For other settings, or your own connection.
    pub fn builder() -> RedisStoreBuilder {
        RedisStoreBuilder::default()
    }

    /// What was amiss with the server at start-up. Each was also logged.
    pub fn warnings(&self) -> &[Warning] {
        &self.0.warnings
    }

    async fn start(
        shared: Arc<SharedConnection>,
        connector: Option<Arc<Connector>>,
        settings: RedisStoreBuilder,
    ) -> Result<Self, ConnectError> {
        let findings = check::inspect(&shared, &settings).await?;
        let routes_to_cluster = connector.as_ref().map(|connector| connector.is_cluster());
        if (findings.is_cluster, routes_to_cluster) == (Some(true), Some(false)) {
            return Err(ConnectError::ClusterNode);
        }
        if !findings.risks.is_empty() && !settings.accepts_data_loss {
            return Err(ConnectError::CanLoseRecords { risks: findings.risks });
        }
        for warning in &findings.warnings {
            tracing::warn!("{warning}");
        }
        let is_one_server = findings.is_cluster == Some(false) && routes_to_cluster != Some(true);
        let store = Self(Arc::new(Inner {
            shared,
            acknowledger: connector
                .filter(|_| settings.wants_acknowledgement())
                .map(|connector| Acknowledger::new(connector, &settings)),
            names: Names { prefix: settings.prefix },
            warnings: findings.warnings,
            last_marker: if is_one_server { 0 } else { u8::MAX },
        }));
        // Starts a new store's age, and proves that scripts may run.
        store.youngest_marker().await?;
        let Inner { shared, names, acknowledger, last_marker, .. } = &*store.0;
        probe::run(shared, names, acknowledger.as_ref(), *last_marker).await?;
        Ok(store)
    }

    fn write_call(&self, script: &Script, key: &Key, expected: Option<Version>, write: &Write) -> Cmd {
        // Only a record that is open, or may have been, needs the index.
        let keys = if expected.is_some() || write.is_open() { 3 } else { 2 };
        let mut call = script.call(keys);
        call.arg(&self.0.names.all(key)[..keys]);
        call.arg(expected.map(layout::version).unwrap_or_default());
        layout::push_write(&mut call, write, expected.is_none());
        call
    }

    async fn acknowledge(&self, key: &Key, write: &Write) -> Result<(), CallError> {
        let Inner { shared, names, acknowledger, .. } = &*self.0;
        match acknowledger {
            Some(acknowledger) if write.is_durable() => {
                acknowledger.wait(&names.record(key), write.version(), shared.generation()).await
            }
            _ => Ok(()),
        }
    }

    async fn list_shard(&self, shard: u8, after: Option<&Key>, limit: usize) -> Result<Vec<Key>, CallError> {
        let mut range = redis::cmd("ZRANGE");
        let start = after.map_or(b"-".to_vec(), |key| [&b"("[..], key.as_bytes()].concat());
        range.arg(self.0.names.open_index(shard)).arg(start);
        range.arg("+").arg("BYLEX").arg("LIMIT").arg(0).arg(i64::try_from(limit).unwrap_or(i64::MAX));
        let Value::Array(members) = self.0.shared.send(&range).await? else {
            return Err(CallError::UnexpectedReply);
        };
        let key = |member| match member {
            Value::BulkString(bytes) => {
                bytes.try_into().map(Key::from_bytes).map_err(|_| CallError::UnknownFormat)
            }
            _ => Err(CallError::UnexpectedReply),
        };
        members.into_iter().map(key).collect()
    }

    async fn youngest_marker(&self) -> Result<Duration, CallError> {
        let ages = try_join_all((0..=self.0.last_marker).map(|shard| async move {
            let mut call = AGE.call(1);
            call.arg(self.0.names.marker(shard));
            match self.0.shared.run(&AGE, &call).await? {
                Value::Int(millis) => Ok(Duration::from_millis(millis.unsigned_abs())),
                _ => Err(CallError::UnexpectedReply),
            }
        }));
        Ok(ages.await?.into_iter().min().unwrap_or_default())
    }
}

impl RedisStoreBuilder {
    /// Connects and checks the server's settings. See the [crate] for the forms of URL.
    ///
    /// A `rediss` URL installs `aws-lc-rs` as the process-wide rustls provider, if there is none yet.
    ///
    /// # Errors
    ///
    /// If the URL is wrong, the server is out of reach, its settings can lose records, or it
    /// refuses a command that purchases need.
    pub async fn connect(mut self, url: &str) -> Result<RedisStore, ConnectError> {
        let target = url::parse(url, &mut self)?;
        self.validate()?;
        let connector = Arc::new(Connector::new(target, &self)?);
        let shared = SharedConnection::open(connector.clone(), self.timeout).await?;
        RedisStore::start(shared, Some(connector), self).await
    }

    /// Uses your own connection, and checks the server's settings. Give it one that reconnects and
    /// reads from primaries: a `ConnectionManager` or a `ClusterConnection`.
    ///
    /// # Errors
    ///
    /// As [`connect`](Self::connect). Also if acknowledgements are on, since waiting for one would
    /// hold up everything else on your connection.
    pub async fn connect_with<C>(self, connection: C) -> Result<RedisStore, ConnectError>
    where
        C: ConnectionLike + Clone + Send + Sync + 'static,
    {
        self.validate()?;
        if self.wants_acknowledgement() {
            return Err(invalid_settings(
                "acknowledgements need connections of their own, so connect by URL",
            ));
        }
        RedisStore::start(
            SharedConnection::fixed(Connection::Callers(Arc::new(connection)), self.timeout),
            None,
            self,
        )
        .await
    }
}

impl DurableStore for RedisStore {}

#[async_trait]
impl Store for RedisStore {
    fn timeout(&self) -> Duration {
        self.0.shared.timeout
    }

    async fn insert(&self, key: &Key, write: Write) -> Result<Option<Entry>, StoreError> {
        match self.0.shared.run(&INSERT, &self.write_call(&INSERT, key, None, &write)).await {
            Ok(Value::Int(1)) => {}
            Ok(found) => {
                let entry = layout::entry(found)?;
                if entry.version() != write.version() {
                    return Ok(Some(entry));
                }
            }
            Err(error) if error.code() == Some("OOM") => return Err(StoreError::Full),
            Err(error) => return Err(error.into()),
        }
        self.acknowledge(key, &write).await?;
        Ok(None)
    }

    async fn get(&self, key: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError> {
        let keys = if fetch == Fetch::WithResponse { 2 } else { 1 };
        let mut call = READ.call(keys);
        call.arg(&self.0.names.all(key)[..keys]);
        match self.0.shared.run(&READ, &call).await? {
            Value::Nil => Ok(None),
            found => Ok(Some(layout::entry(found)?)),
        }
    }

    async fn swap(&self, key: &Key, expected: Version, write: Write) -> Result<bool, StoreError> {
        let call = self.write_call(&SWAP, key, Some(expected), &write);
        let swapped = flag(&self.0.shared.run(&SWAP, &call).await?)?;
        if swapped {
            self.acknowledge(key, &write).await?;
        }
        Ok(swapped)
    }

    async fn remove(&self, key: &Key, expected: Version) -> Result<bool, StoreError> {
        let mut call = REMOVE.call(3);
        call.arg(&self.0.names.all(key)[..]).arg(layout::version(expected));
        Ok(flag(&self.0.shared.run(&REMOVE, &call).await?)?)
    }

    async fn list_open(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>, StoreError> {
        let mut shards = after.map_or(0, layout::shard)..=u8::MAX;
        let mut keys = Vec::new();
        // Doubling keeps both ends cheap: full shards are not read in vain, and empty ones take few
        // round trips.
        let mut at_once = 1;
        while keys.len() < limit && !shards.is_empty() {
            let wanted = limit - keys.len();
            let batch: Vec<_> =
                shards.by_ref().take(at_once).map(|shard| self.list_shard(shard, after, wanted)).collect();
            keys.extend(try_join_all(batch).await?.into_iter().flatten().take(wanted));
            at_once *= 2;
        }
        Ok(keys)
    }

    async fn age(&self) -> Result<Duration, StoreError> {
        Ok(self.youngest_marker().await?)
    }
}

fn flag(reply: &Value) -> Result<bool, CallError> {
    match reply {
        Value::Int(0) => Ok(false),
        Value::Int(1) => Ok(true),
        _ => Err(CallError::UnexpectedReply),
    }
}
