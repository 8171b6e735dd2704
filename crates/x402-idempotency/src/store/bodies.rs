use async_trait::async_trait;
use auto_impl::auto_impl;
use axum::body::Body;

use crate::base::BoxError;

/// Keeps the bodies of responses that are too long for the [`Store`](super::Store). All replicas must
/// reach the same one. `x402-idempotency-objects` has it for a folder and for S3.
///
/// A name is a folder and a file, such as `1798176000/4f…`, of ASCII letters, digits and `-`. The
/// folder is ten digits: a time, in Unix seconds, by which all that is in it has expired.
///
/// An error or a lost body is always tolerable: it costs a replay, never money. The layer checks each
/// body's length and digest. It may drop a call at any await.
#[async_trait]
#[auto_impl(Arc, Box)]
pub trait BodyStore: Send + Sync + 'static {
    /// Stores all of `body` under a name that was never used before, holding at most 8 MiB of it in
    /// memory. If the body ends in an error, nothing should be left.
    async fn put(&self, name: &str, body: Body) -> Result<(), BoxError>;

    /// The stored length and the body, which is fetched as it is read, at most 4 MiB at a time. `None`
    /// only if it is surely absent: the buyer may then be told that its response is gone.
    async fn get(&self, name: &str) -> Result<Option<(u64, Body)>, BoxError>;

    /// Deletes one body. One that is absent is no error.
    async fn delete(&self, name: &str) -> Result<(), BoxError>;

    /// Deletes each folder whose time is before `unix_seconds`, with any upload to it that never ended.
    async fn delete_expired(&self, unix_seconds: u64) -> Result<(), BoxError>;
}
