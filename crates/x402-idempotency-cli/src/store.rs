//! Opens what a command works on. Nothing is created.

use std::{path::Path, time::Duration};

use x402_idempotency::{BoxError, store::MemoryStore};
use x402_idempotency_seller::{OpenError, Seller, SellerBuilder};

use crate::{
    arguments::{Arguments, Command},
    output::as_text,
};

/// A person can wait longer than a buyer, and is often further from the store.
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// Where the proxy and `Seller` keep their store unless they are told otherwise.
pub const USUAL_FILE: &str = "x402.db";

/// The store that was named, or else the usual file if it is there or is to be made.
pub fn url(arguments: &Arguments, creates: bool) -> Option<String> {
    let usual = || (creates || Path::new(USUAL_FILE).exists()).then(|| format!("sqlite://{USUAL_FILE}"));
    arguments.store.clone().or_else(usual)
}

pub async fn open(arguments: &Arguments) -> Result<Seller, BoxError> {
    let Arguments { ledger, command, .. } = arguments;
    let at_store = async || {
        let missing = format!(
            "there is no {USUAL_FILE} in this folder. Name the store with --store URL, or in X402_IDEMPOTENCY_STORE"
        );
        open_store(&url(arguments, false).ok_or(missing)?, arguments).await
    };
    // The books can be read while the store is out of reach.
    let (Command::Sales(query), Some(_)) = (command, ledger) else { return at_store().await };
    if query.is_of_one_buyer() {
        match at_store().await {
            Ok(seller) => return Ok(seller),
            Err(error) => {
                eprintln!("warning: unresolved purchases are not shown: {}", as_text(&error.to_string()))
            }
        }
    }
    open_with(Seller::builder().store(MemoryStore::default()), arguments).await
}

async fn open_store(url: &str, arguments: &Arguments) -> Result<Seller, BoxError> {
    let builder = || Seller::builder().store_url(url);
    let opened = open_with(builder(), arguments).await;
    // A store with no ledger beside it still has its stuck purchases to show.
    let can_do_without = matches!(arguments.command, Command::Status(_) | Command::Dashboard(_));
    let has_none = |error: &BoxError| error.downcast_ref().is_some_and(OpenError::is_missing_ledger);
    if can_do_without && arguments.ledger.is_none() && opened.as_ref().is_err_and(has_none) {
        return open_with(builder().without_ledger(), arguments).await;
    }
    opened
}

async fn open_with(
    builder: SellerBuilder,
    Arguments { ledger, bodies, command, .. }: &Arguments,
) -> Result<Seller, BoxError> {
    let namespace = match command {
        Command::Show(name) => name.namespace(),
        Command::Resolve(options) => options.name.namespace(),
        _ => "",
    }
    .to_owned();
    // A command makes no sale, and must reach a store that a seller would refuse.
    let builder = builder
        .without_rpc()
        .accept_data_loss()
        .create(false)
        .sweep_every(None)
        .store_timeout(TIMEOUT)
        .configure(|settings| settings.namespace(namespace));
    let builder = match (ledger, command) {
        (Some(url), _) => builder.ledger_url(url),
        (None, Command::Sales(_) | Command::Reconcile(_) | Command::Erase(_)) => builder,
        (None, Command::Status(_) | Command::Dashboard(_) | Command::Payout(_) | Command::Refunded(_)) => {
            builder
        }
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
