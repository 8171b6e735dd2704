//! Opens the store that a `--store` URL names.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use x402_idempotency::{BoxError, store::Store};
use x402_idempotency_seller::Seller;

/// Opens any Redis, SQLite or PostgreSQL URL.
pub async fn open(url: &str) -> Result<Arc<dyn Store>, BoxError> {
    let seller = Seller::builder()
        .without_rpc()
        .store_url(url)
        .without_ledger()
        .without_body_store()
        .sweep_every(None);
    Ok(seller.open().await?.store())
}

/// Every file in a folder, at any depth.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
