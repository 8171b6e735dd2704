//! Long bodies, on their way to and from the body store.

use std::{sync::Arc, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use sha2::{Digest as _, Sha256};
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};

use super::shared::Context;
use crate::{
    base::{BoxError, Key, Permit},
    purchase::{Charged, Object, Problem},
    store::{BodyStore, StoreError},
};

/// What [`BodyStore`] may hold in memory of a body that it stores, and of one that it fetches.
const UPLOAD_BYTES: u64 = 8 * 1024 * 1024;
const DOWNLOAD_BYTES: u64 = 4 * 1024 * 1024;

/// A sweep has payments to resolve too, so the next one goes on from there.
const LONGEST_CLEAN_UP: Duration = Duration::from_secs(60);

/// A body that is being stored. If it is dropped, the store sees the body break off.
pub(crate) struct BodyUpload {
    /// `None` ends the body.
    chunks: mpsc::Sender<Option<Bytes>>,
    stored: oneshot::Receiver<Result<(), BoxError>>,
    limit: Duration,
    name: String,
    length: u64,
    digest: Sha256,
    _permit: Permit,
}

impl BodyUpload {
    /// `None` if there is no body store, or no room for a body of `at_most` bytes. The object is kept for at least `ttl`.
    pub(crate) fn start(context: &Context, key: Key, ttl: Duration, at_most: u64) -> Option<Self> {
        let (store, limit) =
            (context.settings.bodies.clone()?, context.settings.constants.body_store_timeout);
        let permit = Permit::of(&context.limits.storing_bytes, at_most.min(UPLOAD_BYTES) as usize)?;
        // A day's bodies go in a few folders, each with a while to spare for the upload itself.
        let grain = (ttl.as_secs() / 24).clamp(1, 3600);
        let expiry = (context.now() + ttl).as_secs().next_multiple_of(grain) + grain;
        let name = format!("{expiry:010}/{key}-{:016x}", rand::random::<u64>());

        let ((chunks, queued), (mut report, stored)) = (mpsc::channel(4), oneshot::channel());
        let body = Body::from_stream(stream::unfold(Some(queued), async |queued| {
            let mut queued = queued?;
            match queued.recv().await {
                Some(chunk) => Some((Ok(chunk?), Some(queued))),
                None => Some((Err("the response was cut off"), None)),
            }
        }));
        let object = name.clone();
        context.background.spawn(async move {
            let given_up = async {
                report.closed().await;
                sleep(limit).await;
            };
            let result = tokio::select! {
                biased;
                result = store.put(&object, body) => result,
                () = given_up => return,
            };
            if let (Err(error), false) = (&result, report.is_closed()) {
                tracing::warn!(error = ?error.to_string(), "a response's body could not be stored");
            }
            _ = report.send(result);
        });
        Some(Self { chunks, stored, limit, name, length: 0, digest: Sha256::new(), _permit: permit })
    }

    /// `None` if the store has failed or stalled.
    pub(crate) async fn send(mut self, chunk: Bytes) -> Option<Self> {
        self.length += chunk.len() as u64;
        self.digest.update(&chunk);
        in_time(self.limit, self.chunks.send(Some(chunk))).await?.ok()?;
        Some(self)
    }

    pub(crate) async fn finish(self) -> Option<Object> {
        in_time(self.limit, self.chunks.send(None)).await?.ok()?;
        in_time(self.limit, self.stored).await?.ok()?.ok()?;
        Some(Object { name: self.name, length: self.length, digest: self.digest.finalize().into() })
    }
}

async fn in_time<T>(limit: Duration, step: impl Future<Output = T>) -> Option<T> {
    let late = |_: &_| tracing::warn!("a response's body is not stored: the body store took too long");
    timeout(limit, step).await.inspect_err(late).ok()
}

impl Context {
    /// `None` if the object is missing or of another length.
    pub(crate) async fn open_body(&self, object: &Object) -> Result<Option<Body>, Problem> {
        let unavailable = |error: BoxError| {
            tracing::warn!(error = ?error.to_string(), "a response's body could not be fetched");
            Problem::from(StoreError::Unavailable(error)).charged(Charged::Settled)
        };
        let store = self.settings.bodies.clone();
        let store = store.ok_or_else(|| unavailable("this replica has no body store".into()))?;
        let permit = Permit::of(&self.limits.fetching_bytes, object.length.min(DOWNLOAD_BYTES) as usize);
        let permit = permit.ok_or_else(|| Problem::overloaded().charged(Charged::Settled))?;
        let found = timeout(self.settings.constants.body_store_timeout, store.get(&object.name)).await;
        let found = found.map_err(BoxError::from).flatten().map_err(unavailable)?;
        let found = found.filter(|(length, _)| *length == object.length);
        Ok(found.map(|(_, body)| {
            checked(body, object.clone(), store, self.settings.constants.body_store_timeout, permit)
        }))
    }

    /// A failure is logged, and the next sweep tries again.
    pub(crate) async fn delete_expired_bodies(&self) {
        if let Some(store) = &self.settings.bodies
            && let Err(error) = timeout(LONGEST_CLEAN_UP, store.delete_expired(self.now().as_secs()))
                .await
                .map_err(BoxError::from)
                .flatten()
        {
            tracing::warn!(error = ?error.to_string(), "expired bodies could not be deleted");
        }
    }
}

/// Ends in an error in place of its last chunk, unless it is the object that was stored.
fn checked(body: Body, object: Object, store: Arc<dyn BodyStore>, limit: Duration, permit: Permit) -> Body {
    let reading = (body.into_data_stream(), Sha256::new(), 0, object, store, permit);
    Body::from_stream(stream::try_unfold(reading, move |mut reading| async move {
        let (chunks, digest, length, object, store, _permit) = &mut reading;
        if *length == object.length {
            return Ok::<_, BoxError>(None);
        }
        let chunk = timeout(limit, chunks.next()).await?.ok_or("a stored body ends early")??;
        *length += chunk.len() as u64;
        digest.update(&chunk);
        if *length >= object.length && digest.finalize_reset()[..] != object.digest {
            tracing::error!(name = ?object.name, "a stored body is damaged");
            // The next retry finds it gone, and gets a free run or the receipt.
            timeout(limit, store.delete(&object.name)).await??;
            return Err("a stored body is damaged".into());
        }
        Ok(Some((chunk, reading)))
    }))
}
