//! Opens the store that a `--store` URL names.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use x402_idempotency::{BoxError, store::Store};
use x402_idempotency_redis::RedisStore;
use x402_idempotency_sql::SqlStore;

/// Opens any Redis, SQLite or PostgreSQL URL.
pub async fn open(url: &str) -> Result<Arc<dyn Store>, BoxError> {
    if url.starts_with("sqlite:") || url.starts_with("postgres") {
        Ok(Arc::new(SqlStore::connect(url).await?))
    } else {
        Ok(Arc::new(RedisStore::connect(url).await?))
    }
}

/// Every file in a folder, at any depth.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
