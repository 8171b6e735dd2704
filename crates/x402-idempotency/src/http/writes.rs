//! Tries a write to each place where a seller keeps something.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use bytes::Bytes;
use tokio::time::timeout;

use super::idempotency::Idempotency;
use crate::{
    base::{BoxError, Key, Version},
    store::{BodyStore, Fetch, StoreClient, Write},
};

const CONTENT: &str = "a check of the set-up";
/// What a check that is cut short leaves in the store lasts this long.
const LIFETIME: Duration = Duration::from_secs(60);
/// A folder of bodies that expired long ago, so that any sweep removes what is left in it.
const FOLDER_EXPIRY: u64 = 1;

/// What came of [`Idempotency::check_writes`]. A part that the seller does not have is `None`.
#[derive(Debug)]
#[non_exhaustive]
pub struct CheckedWrites {
    /// Where purchases are kept.
    pub store: Result<(), BoxError>,
    /// Where sales are kept.
    pub ledger: Option<Result<(), BoxError>>,
    /// Where long responses are kept.
    pub bodies: Option<Result<(), BoxError>>,
}

impl Idempotency {
    /// Writes to the store, the ledger and the body store, and leaves nothing in any of them.
    pub async fn check_writes(&self) -> CheckedWrites {
        let context = &self.0;
        let mut checked =
            CheckedWrites { store: check_store(&context.store).await, ledger: None, bodies: None };
        if let Some(books) = &context.books {
            checked.ledger = Some(books.check_write().await);
        }
        if let Some(bodies) = &context.settings.bodies {
            let checking = timeout(context.settings.constants.body_store_timeout, check_bodies(&**bodies));
            checked.bodies = Some(checking.await.unwrap_or_else(|_| Err("it did not answer in time".into())));
        }
        checked
    }
}

async fn check_store(store: &StoreClient) -> Result<(), BoxError> {
    let (key, version) = (Key::from_bytes(rand::random()), Version::random());
    store.insert(&key, Write::new(version, Bytes::from(CONTENT)).with_ttl(LIFETIME).durable()).await?;
    let is_kept = store.get(&key, Fetch::Record).await?.is_some_and(|entry| entry.version() == version);
    let is_removed = store.remove(&key, version).await?;
    (is_kept && is_removed).then_some(()).ok_or("it did not give back what was written".into())
}

async fn check_bodies(bodies: &dyn BodyStore) -> Result<(), BoxError> {
    let name = format!("{FOLDER_EXPIRY:010}/check-{:016x}", rand::random::<u64>());
    bodies.put(&name, Body::from(CONTENT)).await?;
    let (_, body) = bodies.get(&name).await?.ok_or("it lost what was written")?;
    let is_kept = to_bytes(body, CONTENT.len()).await? == CONTENT;
    bodies.delete(&name).await?;
    bodies.delete_expired(FOLDER_EXPIRY + 1).await?;
    is_kept.then_some(()).ok_or("it did not give back what was written".into())
}
