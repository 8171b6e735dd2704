//! Opens each part from its URL, with whichever backends are compiled in.
#![allow(unused_variables, unused_imports, dead_code, reason = "what is used depends on the features")]

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use x402_idempotency::{
    BoxError, ByNetwork, Resolver,
    ledger::Ledger,
    store::{BodyStore, MemoryStore, Store},
};

#[derive(Clone, Copy)]
pub(crate) struct Opener {
    /// Whether to make what is missing.
    pub(crate) creates: bool,
    pub(crate) accepts_data_loss: bool,
    pub(crate) timeout: Option<Duration>,
}

pub(crate) struct OpenedStore {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) warnings: Vec<String>,
    url: String,
    #[cfg(feature = "sqlite")]
    file: Option<x402_idempotency_sql::SqlStore>,
}

impl OpenedStore {
    pub(crate) fn given(store: Arc<dyn Store>) -> Self {
        Self::new(store, &[""; 0], "")
    }

    fn new(store: Arc<dyn Store>, warnings: &[impl ToString], url: &str) -> Self {
        Self {
            store,
            warnings: warnings.iter().map(ToString::to_string).collect(),
            url: url.to_owned(),
            #[cfg(feature = "sqlite")]
            file: None,
        }
    }

    /// Its URL, if a ledger can live in the same database.
    pub(crate) fn database(&self) -> Option<&str> {
        Some(&*self.url).filter(|url| is_sql(url))
    }

    /// The folder beside its file, if it is a file.
    pub(crate) fn folder(&self) -> Option<PathBuf> {
        Some(self.path()?.with_added_extension("bodies"))
    }

    pub(crate) fn path(&self) -> Option<PathBuf> {
        #[cfg(feature = "sqlite")]
        if self.file.is_some() {
            let (_, rest) = self.url.split('?').next()?.split_once(':')?;
            let options: x402_idempotency_sql::sqlx::sqlite::SqliteConnectOptions =
                format!("sqlite:{rest}").parse().ok()?;
            return std::path::absolute(options.get_filename()).ok();
        }
        None
    }
}

impl Opener {
    pub(crate) async fn store(self, url: &str) -> Result<OpenedStore, BoxError> {
        let (url, scheme) = (url.trim(), scheme(url));
        if scheme == "memory" && self.creates {
            Ok(OpenedStore::given(Arc::new(MemoryStore::default())))
        } else if scheme.starts_with("redis") || scheme.starts_with("valkey") {
            self.redis(url).await
        } else if is_sql(url) {
            self.sql(url).await
        } else {
            Err("a store's URL starts with redis, sqlite or postgres. A memory store can only be reached from \
                 inside its seller"
                .into())
        }
    }

    async fn redis(self, url: &str) -> Result<OpenedStore, BoxError> {
        cfg_select! {
            feature = "redis" => {
                let builder = x402_idempotency_redis::RedisStore::builder().accept_data_loss(self.accepts_data_loss);
                let store = self.timeout.into_iter().fold(builder, |it, limit| it.timeout(limit)).connect(url).await?;
                let warnings = store.warnings().to_vec();
                Ok(OpenedStore::new(Arc::new(store), &warnings, url))
            }
            _ => Err(needs("redis")),
        }
    }

    async fn sql(self, url: &str) -> Result<OpenedStore, BoxError> {
        cfg_select! {
            any(feature = "postgres", feature = "sqlite") => {
                let store = self.sql_settings().connect(url).await?;
                let opened = OpenedStore::new(Arc::new(store.clone()), store.warnings(), url);
                #[cfg(feature = "sqlite")]
                let opened = OpenedStore { file: (scheme(url) == "sqlite").then_some(store), ..opened };
                Ok(opened)
            }
            _ => Err(needs("sqlite` or `postgres")),
        }
    }

    /// A seller can sell while a ledger on another server is down. A tool has no use for one that is.
    pub(crate) async fn ledger_now_or_later(
        self,
        url: &str,
        store: &OpenedStore,
    ) -> Result<Arc<dyn Ledger>, BoxError> {
        #[cfg(feature = "postgres")]
        if self.creates && scheme(url).starts_with("postgres") {
            return Ok(Arc::new(
                crate::late_ledger::LateLedger::open(self.sql_settings(), url.trim()).await?,
            ));
        }
        self.ledger(url, store).await
    }

    pub(crate) async fn ledger(self, url: &str, store: &OpenedStore) -> Result<Arc<dyn Ledger>, BoxError> {
        // Two writers of one file would wait for each other.
        #[cfg(feature = "sqlite")]
        if let Some(file) = store.file.as_ref().filter(|_| store.url == url.trim()) {
            return Ok(Arc::new(file.ledger().await?));
        }
        cfg_select! {
            any(feature = "postgres", feature = "sqlite") => {
                Ok(Arc::new(self.sql_settings().connect_ledger(url.trim()).await?))
            }
            _ => Err(needs("sqlite` or `postgres")),
        }
    }

    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    fn sql_settings(self) -> x402_idempotency_sql::SqlStoreBuilder {
        let builder = x402_idempotency_sql::SqlStore::builder()
            .create(self.creates)
            .accept_data_loss(self.accepts_data_loss);
        self.timeout.into_iter().fold(builder, |builder, limit| builder.timeout(limit))
    }

    /// `None` without the feature, or if it is missing and must not be made.
    pub(crate) fn folder(self, folder: &Path) -> Result<Option<Arc<dyn BodyStore>>, BoxError> {
        #[cfg(feature = "folder")]
        if self.creates || folder.exists() {
            let url =
                url::Url::from_file_path(std::path::absolute(folder)?).map_err(|()| "its path has no URL")?;
            return self.bodies(url.as_str()).map(Some);
        }
        Ok(None)
    }

    pub(crate) fn bodies(self, url: &str) -> Result<Arc<dyn BodyStore>, BoxError> {
        cfg_select! {
            feature = "folder" => {
                let folder = url::Url::parse(url).ok().and_then(|url| url.to_file_path().ok());
                match folder.filter(|folder| !self.creates && !folder.exists()) {
                    Some(missing) => Err(format!("there is no folder {missing:?}").into()),
                    None => Ok(Arc::new(x402_idempotency_objects::ObjectBodies::open(url)?)),
                }
            }
            _ => Err(needs("folder` or `s3")),
        }
    }
}

/// The resolvers share each node, which is asked its kind when it is first needed. So no node has to be up now.
pub(crate) fn resolver(urls: &[String]) -> Result<Arc<dyn Resolver>, BoxError> {
    if !cfg!(any(feature = "evm", feature = "solana")) {
        return Err(needs("evm` or `solana"));
    }
    #[cfg(any(feature = "evm", feature = "solana"))]
    let nodes: Vec<_> =
        urls.iter().map(|url| x402_idempotency_rpc::Endpoint::from_url(url)).collect::<Result<_, _>>()?;
    let resolver = ByNetwork::new();
    #[cfg(feature = "evm")]
    let resolver =
        resolver.on("eip155", x402_idempotency_evm::EvmResolver::new(nodes.iter().cloned().map(Into::into)));
    #[cfg(feature = "solana")]
    let resolver = resolver
        .on("solana", x402_idempotency_solana::SolanaResolver::new(nodes.into_iter().map(Into::into)));
    Ok(Arc::new(resolver))
}

fn scheme(url: &str) -> String {
    url.split(':').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// Whether the store at `url` can hold a ledger too.
pub fn is_sql(url: &str) -> bool {
    matches!(&*scheme(url), "sqlite" | "postgres" | "postgresql")
}

fn needs(feature: &str) -> BoxError {
    format!("it needs the `{feature}` feature of x402-idempotency-seller").into()
}
