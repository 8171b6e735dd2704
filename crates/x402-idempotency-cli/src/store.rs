//! Opens what a command works on. Nothing is created unless that is asked for.

use std::time::Duration;

use x402_idempotency::{BoxError, store::MemoryStore};
use x402_idempotency_seller::Seller;

use crate::arguments::{Arguments, Command};

/// A person can wait longer than a buyer, and is often further from the store.
const TIMEOUT: Duration = Duration::from_secs(10);

pub async fn open(Arguments { store, ledger, bodies, command, .. }: &Arguments) -> Result<Seller, BoxError> {
    let namespace = match command {
        Command::Show(name) => name.namespace(),
        Command::Resolve(order) => order.name.namespace(),
        _ => "",
    }
    .to_owned();
    let builder = Seller::builder()
        .create(matches!(command, Command::Check { create: true }))
        .sweep_every(None)
        .store_timeout(TIMEOUT)
        .configure(|settings| settings.namespace(namespace));
    let builder = match (store, command, ledger) {
        // The books can be read while the store is out of reach.
        (_, Command::Sales(_), Some(_)) => builder.store(MemoryStore::default()),
        (Some(url), ..) => builder.store_url(url),
        (None, ..) => return Err("name the store with --store URL, or in X402_IDEMPOTENCY_STORE".into()),
    };
    let builder = match (ledger, command) {
        (Some(url), _) => builder.ledger_url(url),
        (None, Command::Sales(_) | Command::Refunded(_) | Command::Erase(_)) => builder,
        // A guess could book a sale in a ledger that the seller has left. Without one, its sweeper books it.
        (None, _) => builder.without_ledger(),
    };
    let builder = match (bodies, command) {
        (Some(url), Command::Erase(_)) => builder.body_store_url(url),
        (None, Command::Erase(_)) => builder,
        _ => builder.without_body_store(),
    };
    Ok(builder.open().await?)
}
