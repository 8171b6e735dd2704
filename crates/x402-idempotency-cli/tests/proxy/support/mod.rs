pub mod app;
pub mod facilitator;
pub mod raw;
pub mod replica;
mod sidecar;

use std::sync::Arc;

use e2e::{
    market::{Market, Network},
    shop::Shop,
};

use self::app::App;

pub use e2e::servers::free_port;

pub use self::sidecar::{Ran, Sidecar, command};

/// A proxy, with a scripted app behind it.
pub struct Proxied {
    pub proxy: Sidecar,
    pub app: Arc<App>,
}

impl Proxied {
    pub async fn start(flags: &[&str]) -> Shop<Self> {
        let (market, (app, upstream)) = (Market::served().await, App::start().await);
        let proxy = Sidecar::start(&upstream, market.facilitator_url(), flags).await;
        app.point_at(&proxy.inner);
        Shop::listening_at(&proxy.url.clone(), market, Self { proxy, app })
    }

    pub async fn with_config(text: &str) -> Shop<Self> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Self::start(&["--config", file.path().to_str().unwrap()]).await
    }
}

/// Sends a request, and reads all of its response.
pub async fn whole(request: reqwest::RequestBuilder) -> http::Response<bytes::Bytes> {
    e2e::wire::whole(http::Response::from(request.send().await.unwrap()).map(axum::body::Body::new)).await
}

pub fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0).build().unwrap()
}
