//! `x402-idempotency-redis`.

use std::{
    error::Error,
    fmt::{Debug, Display},
    io,
    time::Duration,
};

use x402_idempotency::{BoxError, store::DurableStore};
use x402_idempotency_redis::{
    ConnectError, RedisStore, RedisStoreBuilder, Warning,
    redis::{RedisError, aio::ConnectionLike},
};

use crate::spawnable;

has!(RedisStore: Clone + Debug + DurableStore);
has!(RedisStoreBuilder: Clone + Debug + Default);
has!(Warning: Clone + Debug + Display + Eq);
has!(ConnectError: Error + From<RedisError> + From<::redis::RedisError>);

fn set_up(connection: impl ConnectionLike + Clone + Send + Sync + 'static, replicas: u32) {
    let builder = RedisStore::builder().prefix("").prefix(String::new()).timeout(Duration::ZERO);
    let builder: RedisStoreBuilder = builder.ack_replicas(replicas).ack_disk(true);
    spawnable(async move {
        let _: Result<RedisStore, ConnectError> = RedisStore::connect("").await;
        let _: Result<RedisStore, ConnectError> = builder.clone().connect("").await;
        let _: Result<RedisStore, ConnectError> = builder.connect_with(connection).await;
    });
    let _: fn(&RedisStore) -> &[Warning] = RedisStore::warnings;
}

fn variants(error: ConnectError) {
    use {ConnectError::*, Warning::*};
    let _ = [EvictionUnknown, NoPersistence, LazySync, UnacknowledgedReplicas, TooFewReplicas];
    let _ = [Replica, ClusterNode, NoDiskAcknowledgement];
    match error {
        InvalidSettings { expected, .. } => _ = Some::<&'static str>(expected),
        UnreadableFile { parameter, source, .. } => drop::<(&'static str, io::Error)>((parameter, source)),
        Unavailable { source, .. } => drop::<BoxError>(source),
        Evicts { policy: text, .. } | TooOld { version: text, .. } => drop::<String>(text),
        _ => {}
    }
}
