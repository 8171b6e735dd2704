//! The connection that all calls share, replaced when it fails.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use redis::{Cmd, RedisResult, Value};
use tokio::time::{Instant, timeout_at};

use crate::{
    connection::{Connection, Connector},
    error::CallError,
    script::Script,
};

const SENTINEL_POLL: Duration = Duration::from_secs(1);

type Connecting = Shared<BoxFuture<'static, RedisResult<Connection>>>;

pub(crate) struct SharedConnection {
    /// `None` if the connection is the caller's, and so not ours to replace.
    connector: Option<Arc<Connector>>,
    pub(crate) timeout: Duration,
    current: Mutex<Current>,
}

struct Current {
    /// Counts replacements, so that many calls failing together cause just one.
    generation: u64,
    connection: Connecting,
    /// When it was sent a command that no answer has followed. The caller of that may not wait out the timeout.
    silent_since: Option<Instant>,
}

impl SharedConnection {
    pub(crate) async fn open(connector: Arc<Connector>, timeout: Duration) -> RedisResult<Arc<Self>> {
        let shared = Self::new(connector.connect().await?, Some(connector.clone()), timeout);
        if connector.is_sentinel() {
            tokio::spawn(follow_sentinels(Arc::downgrade(&shared), connector));
        }
        Ok(shared)
    }

    pub(crate) fn fixed(connection: Connection, timeout: Duration) -> Arc<Self> {
        Self::new(connection, None, timeout)
    }

    fn new(connection: Connection, connector: Option<Arc<Connector>>, timeout: Duration) -> Arc<Self> {
        let connection = std::future::ready(Ok(connection)).boxed().shared();
        Arc::new(Self {
            connector,
            timeout,
            current: Mutex::new(Current { generation: 0, connection, silent_since: None }),
        })
    }

    pub(crate) async fn run(&self, script: &Script, call: &Cmd) -> Result<Value, CallError> {
        match self.send(call).await {
            Err(error) if error.code() == Some("NOSCRIPT") => self.send(&script.with_source(call)).await,
            outcome => outcome,
        }
    }

    /// Sends the command, and once more if the connection turns out to be lost, so that a server's
    /// restart costs no request. Every command of this store can be sent twice.
    pub(crate) async fn send(&self, command: &Cmd) -> Result<Value, CallError> {
        let deadline = Instant::now() + self.timeout;
        match self.send_once(command, deadline).await {
            Err(error) if error.is_lost_connection() => self.send_once(command, deadline).await,
            outcome => outcome,
        }
    }

    async fn send_once(&self, command: &Cmd, deadline: Instant) -> Result<Value, CallError> {
        let Current { generation, silent_since, .. } = *self.lock();
        if silent_since.is_some_and(|since| since.elapsed() >= self.timeout) {
            self.replace(generation);
        }
        let (generation, connecting) = self.connection();
        let timed_out = |_| CallError::TimedOut(self.timeout);
        // A connection still being made is left to finish, however many calls give up on it.
        let mut connection = timeout_at(deadline, connecting)
            .await
            .map_err(timed_out)?
            .inspect_err(|_| self.replace(generation))?;
        self.lock().silent_since.get_or_insert_with(Instant::now);
        let answered = timeout_at(deadline, connection.send(command)).await;
        self.lock().silent_since = None;
        let outcome = match answered {
            Ok(reply) => reply.map_err(CallError::from),
            Err(elapsed) => Err(timed_out(elapsed)),
        };
        if outcome
            .as_ref()
            .is_err_and(|error| matches!(error, CallError::TimedOut(_)) || error.is_lost_connection())
        {
            self.replace(generation);
        }
        outcome
    }

    /// Changes whenever the connection is replaced.
    pub(crate) fn generation(&self) -> u64 {
        self.lock().generation
    }

    fn connection(&self) -> (u64, Connecting) {
        let current = self.lock();
        (current.generation, current.connection.clone())
    }

    fn replace(&self, failed: u64) {
        let Some(connector) = self.connector.clone() else { return };
        let mut current = self.lock();
        if current.generation == failed {
            tracing::debug!("reconnecting to Redis");
            let task = tokio::spawn(async move { connector.connect().await });
            let connection = task.map(|joined| joined.map_err(std::io::Error::from)?).boxed().shared();
            *current = Current { generation: failed + 1, connection, silent_since: None };
        }
    }

    fn lock(&self) -> MutexGuard<'_, Current> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A primary that was voted out while still alive goes on taking writes, which are then lost.
/// Nothing fails on its connection, so only the Sentinels can tell.
async fn follow_sentinels(shared: Weak<SharedConnection>, connector: Arc<Connector>) {
    loop {
        tokio::time::sleep(SENTINEL_POLL).await;
        let Some(shared) = shared.upgrade() else { return };
        let (generation, connecting) = shared.connection();
        if let (Ok(connection), Some(primary)) = (connecting.await, connector.elected_primary().await)
            && connection.address().is_some_and(|address| address.to_string() != primary.to_string())
        {
            tracing::info!(%primary, "Sentinel has elected another primary");
            shared.replace(generation);
        }
    }
}
