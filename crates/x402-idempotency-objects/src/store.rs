use std::{io::ErrorKind, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStore, ObjectStoreExt, path::Path};
use x402_idempotency::{BoxError, store::BodyStore};

/// One part is uploaded while the next is gathered.
const PART_BYTES: usize = 4 * 1024 * 1024;

/// A [`BodyStore`] in a folder or on S3. Clones share their connections.
#[derive(Clone, derive_more::Debug)]
#[debug("ObjectBodies {{ .. }}")]
pub struct ObjectBodies {
    pub(crate) objects: Arc<dyn ObjectStore>,
    pub(crate) root: Path,
    /// Where `root` is on the disk, if it is.
    pub(crate) folder: Option<PathBuf>,
}

impl ObjectBodies {
    /// A name comes from a stored response, so it is not trusted to stay inside the root.
    fn path(&self, name: &str) -> Result<Path, BoxError> {
        let is_plain = |segment: &str| {
            !segment.is_empty() && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        match name.split('/').all(is_plain) {
            true => Ok(name.split('/').fold(self.root.clone(), Path::join)),
            false => Err("a body's name is malformed".into()),
        }
    }

    async fn put_parts(&self, path: &Path, body: Body) -> Result<(), BoxError> {
        let (mut chunks, mut unread) = (body.into_data_stream().fuse(), Bytes::new());
        let mut gather = async || {
            let mut part = Vec::new();
            while part.len() < PART_BYTES {
                if unread.is_empty() {
                    let Some(chunk) = chunks.try_next().await? else { break };
                    unread = chunk;
                }
                let length = unread.len().min(PART_BYTES - part.len());
                // Doubling, but never past a part.
                let capacity = (part.len() + length).next_power_of_two().min(PART_BYTES);
                part.reserve_exact(capacity - part.len());
                part.extend_from_slice(&unread.split_to(length));
            }
            Ok::<_, BoxError>(part)
        };
        let mut part = gather().await?;
        for index in 0.. {
            let location = path.clone().join(format!("{index:06}"));
            let (stored, next) = tokio::join!(self.objects.put(&location, part.into()), gather());
            stored?;
            part = next?;
            if part.is_empty() {
                break;
            }
        }
        Ok(())
    }

    async fn delete_under(&self, name: &str) -> Result<(), BoxError> {
        let path = self.path(name)?;
        // The library neither lists a file that was half written nor deletes a folder.
        if let Some(folder) = &self.folder {
            return match tokio::fs::remove_dir_all(folder.join(name)).await {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
                _ => Ok(()),
            };
        }
        let listed = self.objects.list(Some(&path)).map_ok(|object| object.location).boxed();
        Ok(self.objects.delete_stream(listed).try_for_each(async |_| Ok(())).await?)
    }
}

#[async_trait]
impl BodyStore for ObjectBodies {
    async fn put(&self, name: &str, body: Body) -> Result<(), BoxError> {
        let stored = self.put_parts(&self.path(name)?, body).await;
        if stored.is_err() {
            // If this fails too, a sweep deletes them.
            _ = self.delete_under(name).await;
        }
        stored
    }

    async fn get(&self, name: &str) -> Result<Option<(u64, Body)>, BoxError> {
        let mut parts: Vec<_> = self.objects.list(Some(&self.path(name)?)).try_collect().await?;
        if parts.is_empty() {
            return Ok(None);
        }
        parts.sort_by(|one, other| one.location.cmp(&other.location));
        let (length, objects) = (parts.iter().map(|part| part.size).sum(), self.objects.clone());
        // Each is fetched whole, so that a slow buyer does not run a request into its timeout.
        let fetched = stream::iter(parts).then(move |part| {
            let objects = objects.clone();
            async move { objects.get(&part.location).await?.bytes().await }
        });
        Ok(Some((length, Body::from_stream(fetched))))
    }

    async fn delete(&self, name: &str) -> Result<(), BoxError> {
        self.delete_under(name).await
    }

    async fn delete_expired(&self, unix_seconds: u64) -> Result<(), BoxError> {
        for folder in self.objects.list_with_delimiter(Some(&self.root)).await?.common_prefixes {
            let name = folder.filename().unwrap_or_default();
            if name.parse().is_ok_and(|expiry: u64| expiry < unix_seconds) {
                self.delete_under(name).await?;
            }
        }
        Ok(())
    }
}
