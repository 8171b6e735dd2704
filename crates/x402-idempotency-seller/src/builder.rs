use std::{sync::Arc, time::Duration};

use x402_idempotency::{
    BoxError, ByHand, Idempotency, IdempotencyBuilder, Resolver,
    ledger::{Ledger, Sale},
    store::Store,
};

use crate::{
    OpenError, Seller,
    open::{self, OpenedStore, Opener},
};

const USUAL_STORE: &str = "sqlite://x402.db";
const NO_NODE: &str = "with no node, a buyer whose settle answer is lost has paid and can get 503 for ever. Give `rpc_url` \
                       a node of each chain that you take, or call `without_rpc` to resolve such purchases by hand";

/// What a [`Seller`] is made of. The [crate](crate#what-goes-where) has the defaults.
#[derive(derive_more::Debug)]
#[debug("SellerBuilder {{ .. }}")]
#[must_use]
pub struct SellerBuilder {
    store: Source<dyn Store>,
    ledger: Beside<Source<dyn Ledger>>,
    bodies: Beside<String>,
    rpc_urls: Vec<String>,
    resolver: Option<Arc<dyn Resolver>>,
    settings: Vec<Box<dyn FnOnce(IdempotencyBuilder) -> IdempotencyBuilder + Send>>,
    needs_ledger: bool,
    needs_node: bool,
    sweep_interval: Option<Duration>,
    opener: Opener,
}

enum Source<T: ?Sized> {
    Url(String),
    Given(Arc<T>),
}

/// A part whose default depends on the store.
enum Beside<T> {
    Usual,
    Absent,
    Chosen(T),
}

impl Seller {
    /// Starts the set-up.
    pub fn builder() -> SellerBuilder {
        SellerBuilder {
            store: Source::Url(USUAL_STORE.into()),
            ledger: Beside::Usual,
            bodies: Beside::Usual,
            rpc_urls: Vec::new(),
            resolver: None,
            settings: Vec::new(),
            needs_ledger: false,
            needs_node: true,
            sweep_interval: Some(Duration::from_secs(5)),
            opener: Opener { creates: true, accepts_data_loss: false, timeout: None },
        }
    }
}

impl SellerBuilder {
    /// Where purchases are kept: `sqlite://PATH`, `postgres://…`, `redis://…` or `memory`. By default it is
    /// `sqlite://x402.db`. A seller that loses its store charges again for each retry, so keep it on a lasting disk.
    pub fn store_url(self, url: impl Into<String>) -> Self {
        Self { store: Source::Url(url.into()), ..self }
    }

    /// A store of your own.
    pub fn store(self, store: impl Store) -> Self {
        Self { store: Source::Given(Arc::new(store)), ..self }
    }

    /// Where sales are kept: `sqlite://PATH` or `postgres://…`.
    pub fn ledger_url(self, url: impl Into<String>) -> Self {
        Self { ledger: Beside::Chosen(Source::Url(url.into())), ..self }
    }

    /// A ledger of your own.
    pub fn ledger(self, ledger: impl Ledger) -> Self {
        Self { ledger: Beside::Chosen(Source::Given(Arc::new(ledger))), ..self }
    }

    /// Keeps no books.
    pub fn without_ledger(self) -> Self {
        Self { ledger: Beside::Absent, ..self }
    }

    /// Where long responses are kept: `file:///PATH` or `s3://BUCKET/PREFIX`. For a body store of your own, call
    /// [`IdempotencyBuilder::body_store`] in [`configure`](Self::configure).
    pub fn body_store_url(self, url: impl Into<String>) -> Self {
        Self { bodies: Beside::Chosen(url.into()), ..self }
    }

    /// Sends long responses without storing them.
    pub fn without_body_store(self) -> Self {
        Self { bodies: Beside::Absent, ..self }
    }

    /// Adds a node, which is asked what became of a payment whose settle answer was lost. Give one for each chain that
    /// you take, and a second as a spare. Each is asked which chain it is, EVM or Solana, when that is first
    /// needed, so it may be down at start-up. A seller does not open with none, unless it is [told to](Self::without_rpc).
    pub fn rpc_url(mut self, url: impl Into<String>) -> Self {
        self.rpc_urls.push(url.into());
        self
    }

    /// Opens with no node. A buyer whose payment settled, and whose answer was lost, can then get 503 until an operator
    /// resolves the purchase. It has no effect if a node or a resolver is given.
    pub fn without_rpc(self) -> Self {
        Self { needs_node: false, ..self }
    }

    /// Opens a store whose settings can lose records, as `accept_data_loss=true` in its URL does.
    pub fn accept_data_loss(mut self) -> Self {
        self.opener.accepts_data_loss = true;
        self
    }

    /// A resolver of your own, in place of those for each [`rpc_url`](Self::rpc_url).
    pub fn resolver(self, resolver: impl Resolver) -> Self {
        Self { resolver: Some(Arc::new(resolver)), ..self }
    }

    /// Calls `hook` for each sale, after its payment, until it succeeds. See [`IdempotencyBuilder::fulfil`].
    pub fn fulfil<F>(self, hook: impl Fn(Sale) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        Self { needs_ledger: true, ..self }.configure(|settings| settings.fulfil(hook))
    }

    /// Changes any other setting, such as the namespace. A second call adds to the first.
    pub fn configure(
        mut self,
        change: impl FnOnce(IdempotencyBuilder) -> IdempotencyBuilder + Send + 'static,
    ) -> Self {
        self.settings.push(Box::new(change));
        self
    }

    /// The pause between two sweeps; 5 seconds by default. `None` leaves the sweeping to another process.
    pub fn sweep_every(self, interval: Option<Duration>) -> Self {
        Self { sweep_interval: interval, ..self }
    }

    /// How long one call to a store or a ledger that is opened by its URL may take; 1.5 seconds by default.
    pub fn store_timeout(mut self, timeout: Duration) -> Self {
        self.opener.timeout = Some(timeout);
        self
    }

    /// Whether to create the files and tables that are missing; on by default. A tool turns it off, so that a mistyped
    /// URL is an error and not an empty store.
    pub fn create(mut self, create: bool) -> Self {
        self.opener.creates = create;
        self
    }

    /// Opens every part, and starts the sweeper.
    ///
    /// # Errors
    ///
    /// If a URL is wrong, the store is out of reach or unsafe, there is no node, or there is a fulfilment hook and no ledger.
    /// A ledger in another database may be down: its sales wait in the store until it is back.
    pub async fn open(self) -> Result<Seller, OpenError> {
        let opener = self.opener;
        let resolver = match self.resolver {
            Some(resolver) => resolver,
            None if self.rpc_urls.is_empty() && self.needs_node => {
                return Err(OpenError::of("resolver")(NO_NODE.into()));
            }
            None if self.rpc_urls.is_empty() => Arc::new(ByHand),
            None => open::resolver(&self.rpc_urls).map_err(OpenError::of("resolver"))?,
        };
        let store = match self.store {
            Source::Url(url) => opener.store(&url).await.map_err(OpenError::of("store"))?,
            Source::Given(store) => OpenedStore::given(store),
        };
        let ledger = match (self.ledger, store.database()) {
            (Beside::Chosen(Source::Given(ledger)), _) => Some(Ok(ledger)),
            (Beside::Chosen(Source::Url(url)), _) => Some(opener.ledger_now_or_later(&url, &store).await),
            (Beside::Usual, Some(url)) => Some(opener.ledger(url, &store).await),
            _ if self.needs_ledger => Some(Err("fulfilment needs one, and none is named".into())),
            (Beside::Usual, None) if opener.creates => {
                tracing::warn!(
                    "no sale is booked, because this store cannot hold a ledger and no other is named"
                );
                None
            }
            _ => None,
        };
        let bodies = match (self.bodies, store.folder()) {
            (Beside::Chosen(url), _) => Some(opener.bodies(&url)),
            (Beside::Usual, Some(folder)) => opener.folder(&folder).transpose(),
            _ => None,
        };

        let mut builder = Idempotency::builder(store.store.clone());
        if let Some(ledger) = ledger {
            builder = builder.ledger(ledger.map_err(OpenError::of("ledger"))?);
        }
        if let Some(bodies) = bodies {
            builder = builder.body_store(bodies.map_err(OpenError::of("body store"))?);
        }
        let idempotency = self.settings.into_iter().fold(builder, |builder, change| change(builder)).build();
        if let Some(interval) = self.sweep_interval {
            tokio::spawn(idempotency.operator().sweep_every(interval, resolver.clone()));
        }
        Ok(Seller {
            idempotency,
            resolver,
            store_file: store.path(),
            store: store.store,
            warnings: store.warnings,
        })
    }
}
