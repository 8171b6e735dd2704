use std::time::Duration;

use redis::TlsCertificates;

use crate::error::{ConnectError, invalid_settings};

/// Settings for a [`RedisStore`](crate::RedisStore). Each can also be a parameter of the URL, which then wins.
#[derive(Clone, derive_more::Debug)]
#[must_use]
pub struct RedisStoreBuilder {
    pub(crate) prefix: String,
    pub(crate) timeout: Duration,
    pub(crate) ack_replicas: u32,
    pub(crate) ack_disk: bool,
    pub(crate) accepts_data_loss: bool,
    #[debug(skip)]
    pub(crate) certificates: Option<TlsCertificates>,
}

impl Default for RedisStoreBuilder {
    fn default() -> Self {
        Self {
            prefix: "x402".to_owned(),
            timeout: x402_idempotency::store::USUAL_TIMEOUT,
            ack_replicas: 0,
            ack_disk: false,
            accepts_data_loss: false,
            certificates: None,
        }
    }
}

impl RedisStoreBuilder {
    /// Starts every key's name; `x402` by default, `prefix` in a URL. Stores with different prefixes
    /// share nothing, so changing it forgets every purchase. It cannot hold braces.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// Limits each call to the store; 1.5 s by default, `timeout_ms` in a URL. A connection that is silent for so long
    /// is replaced.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Lets no money move until this many replicas have the record; 0 by default, `ack_replicas` in
    /// a URL. Ask for every replica that can be promoted.
    ///
    /// It costs one more round trip and the replicas' delay, on connections kept for the purpose.
    /// While too few replicas answer, new purchases get 503 and replays go on.
    pub fn ack_replicas(mut self, replicas: u32) -> Self {
        self.ack_replicas = replicas;
        self
    }

    /// Lets no money move until the primary has synced the record to its append-only file; off by
    /// default, `ack_disk` in a URL. Needs Redis 7.2.
    ///
    /// Under `appendfsync everysec` a purchase waits up to a second for each such write.
    pub fn ack_disk(mut self, wait: bool) -> Self {
        self.ack_disk = wait;
        self
    }

    /// Opens a server that can lose records in a crash or a failover, with a [`Warning`](crate::Warning) in place of an
    /// error; off by default, `accept_data_loss` in a URL. The buyer of a lost record is charged again on a retry.
    pub fn accept_data_loss(mut self, accept: bool) -> Self {
        self.accepts_data_loss = accept;
        self
    }

    pub(crate) fn wants_acknowledgement(&self) -> bool {
        self.ack_replicas > 0 || self.ack_disk
    }

    pub(crate) fn validate(&self) -> Result<(), ConnectError> {
        if self.prefix.is_empty() || self.prefix.contains(['{', '}']) {
            return Err(invalid_settings("`prefix` must not be empty or hold braces"));
        }
        if !(Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&self.timeout) {
            return Err(invalid_settings("the timeout must be from a millisecond to an hour"));
        }
        Ok(())
    }
}
