/// A server setting under which records can be lost. Its text says what to change.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Warning {
    /// The server does not show its eviction policy.
    #[error(
        "Redis does not show its eviction policy. Make sure that it is `maxmemory-policy noeviction`, \
         or allow INFO: any other policy can drop a record and charge a buyer twice"
    )]
    EvictionUnknown,
    /// There is no append-only file.
    #[error(
        "Redis has no append-only file, so a restart forgets purchases and can charge them again. \
         Set `appendonly yes` and `appendfsync always`"
    )]
    NoPersistence,
    /// The append-only file is not synced on each write.
    #[error(
        "Redis does not sync each write, so a crash can forget the last purchases. Set \
         `appendfsync always`, or add `ack_disk=true` to the URL"
    )]
    LazySync,
    /// There are replicas, and writes do not wait for all of them.
    #[error(
        "Redis has replicas that writes do not wait for, so a failover can forget the last purchases. \
         Set `ack_replicas` in the URL to the number of replicas"
    )]
    UnacknowledgedReplicas,
    /// Fewer replicas are connected than writes wait for.
    #[error(
        "Redis has fewer replicas than `ack_replicas`, so new purchases get 503. Bring the replicas \
         back, or lower `ack_replicas`"
    )]
    TooFewReplicas,
}
