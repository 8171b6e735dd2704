//! Waits for replicas or the disk to have a write.
//!
//! `WAIT` blocks its connection and covers only what that connection wrote. So the write goes the
//! usual way, and then a spare connection sends a script and the `WAIT` together. The script checks
//! that this server has the write and touches the record; replication is in order, so whoever has
//! the touch has the write. That holds too for a write that was resent, redirected or overtaken by
//! a failover, and a replay never comes here.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::future::try_join_all;
use redis::{Pipeline, Value};
use tokio::sync::Semaphore;
use x402_idempotency::store::Version;

use crate::{
    RedisStoreBuilder,
    connection::{Connection, Connector},
    error::CallError,
    layout,
    script::TOUCH,
};

const MOST_CONNECTIONS: usize = 32;
/// An idle server can take a tenth of a second to end even the shortest wait.
const PROBES_AT_ONCE: usize = 8;

pub(crate) struct Acknowledger {
    connector: Arc<Connector>,
    replicas: u32,
    disk: bool,
    timeout: Duration,
    permits: Semaphore,
    /// Each with the generation of the shared connection beside which it was made.
    idle: Mutex<Vec<(u64, Connection)>>,
}

impl Acknowledger {
    pub(crate) fn new(connector: Arc<Connector>, settings: &RedisStoreBuilder) -> Self {
        Self {
            connector,
            replicas: settings.ack_replicas,
            disk: settings.ack_disk,
            timeout: settings.timeout,
            permits: Semaphore::new(MOST_CONNECTIONS),
            idle: Mutex::default(),
        }
    }

    pub(crate) async fn wait(
        &self,
        record: &[u8],
        version: Version,
        generation: u64,
    ) -> Result<(), CallError> {
        let pipeline = self.pipeline(record, version);
        let exchange = async {
            let _permit = self.permits.acquire().await;
            if let Some(connection) = self.take_idle(generation) {
                match self.exchange(connection, generation, record, &pipeline).await {
                    Err(error) if error.is_lost_connection() => {}
                    outcome => return outcome,
                }
            }
            self.exchange(self.connector.connect().await?, generation, record, &pipeline).await
        };
        tokio::time::timeout(self.timeout, exchange).await.map_err(|_| CallError::TimedOut(self.timeout))?
    }

    /// Asks the primary of each record to wait, for no write. Only a refusal is an error: a seller
    /// whose replicas are missing still starts, and replays.
    pub(crate) async fn probe(&self, records: Vec<Vec<u8>>) -> Result<(), CallError> {
        let mut pipeline = redis::pipe();
        self.add_waits(&mut pipeline, 0, 1);
        let (connection, pipeline) = (self.connector.connect().await?, &pipeline);
        for records in records.chunks(PROBES_AT_ONCE) {
            let exchanges = try_join_all(records.iter().map(|record| {
                let mut connection = connection.clone();
                async move { connection.send_together(record, pipeline).await }
            }));
            tokio::time::timeout(self.timeout, exchanges)
                .await
                .map_err(|_| CallError::TimedOut(self.timeout))??;
        }
        Ok(())
    }

    fn pipeline(&self, record: &[u8], version: Version) -> Pipeline {
        let mut touch = TOUCH.call(1);
        touch.arg(record).arg(layout::version(version));
        let mut pipeline = redis::pipe();
        pipeline.add_command(TOUCH.with_source(&touch));
        // A little short of our own timeout, so that the error can say who was missing.
        self.add_waits(&mut pipeline, self.replicas, layout::millis(self.timeout.mul_f32(0.9)));
        pipeline
    }

    fn add_waits(&self, pipeline: &mut Pipeline, replicas: u32, patience_millis: u64) {
        if self.replicas > 0 {
            pipeline.cmd("WAIT").arg(replicas).arg(patience_millis);
        }
        if self.disk {
            pipeline.cmd("WAITAOF").arg(1).arg(0).arg(patience_millis);
        }
    }

    async fn exchange(
        &self,
        mut connection: Connection,
        generation: u64,
        record: &[u8],
        pipeline: &Pipeline,
    ) -> Result<(), CallError> {
        let mut replies = connection.send_together(record, pipeline).await?.into_iter();
        if replies.next() != Some(Value::Int(1)) {
            return Err(CallError::Superseded);
        }
        self.idle().push((generation, connection));
        if self.replicas > 0 {
            let got = count(replies.next())?;
            if got < self.replicas {
                return Err(CallError::TooFewReplicas { got, wanted: self.replicas });
            }
        }
        if self.disk {
            let Some(Value::Array(synced)) = replies.next() else { return Err(CallError::UnexpectedReply) };
            if count(synced.into_iter().next())? == 0 {
                return Err(CallError::NotOnDisk);
            }
        }
        Ok(())
    }

    /// Whatever ended the shared connection has probably spoilt these too.
    fn take_idle(&self, generation: u64) -> Option<Connection> {
        let mut idle = self.idle();
        idle.retain(|(made, _)| *made >= generation);
        idle.pop().map(|(_, connection)| connection)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(u64, Connection)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn count(reply: Option<Value>) -> Result<u32, CallError> {
    match reply {
        Some(Value::Int(count)) => u32::try_from(count).map_err(|_| CallError::UnexpectedReply),
        _ => Err(CallError::UnexpectedReply),
    }
}
