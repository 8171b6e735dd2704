//! The same handler behind each middleware, each with its defaults.

use std::sync::Arc;

use axum::{Router, extract::Request, middleware::map_request, routing::post};
use axum_idempotent::{IdempotentLayer, IdempotentOptions};
use benches::{Expected, Id, app, handler, plain, roomy_memory, server_url};
use fred::prelude::{ClientLike, Config};
use http::{HeaderValue, header};
use idempotent::middleware::IdempotencyLayer;
use ruts::{
    CookieOptions, Session, SessionLayer,
    store::{SessionStore, Ttl},
};
use tower::{Service, ServiceBuilder};
use tower_cookies::CookieManagerLayer;
use x402_idempotency::Idempotency;
use x402_idempotency_redis::RedisStore;

use crate::decoding::name_by_payment;

/// The two that the ratios are of.
pub const OURS: &str = "x402-idempotency";
pub const PEER: &str = "idempotent";

const PEER_REPLAY: Option<(&str, &str)> = Some(("idempotent-replayed", "true"));
const RESPONSE_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Contender {
    pub name: &'static str,
    pub app: Router,
    /// Where its retries go.
    pub retry_app: Router,
    /// How its replays are known.
    pub replay: Expected,
    /// Whether it keeps responses in a session, which a retry must name.
    pub has_sessions: bool,
}

impl Contender {
    fn new(name: &'static str, app: Router, replay_header: Option<(&'static str, &'static str)>) -> Self {
        let replay = Expected { header: replay_header, ..Expected::OK };
        Self { name, retry_app: app.clone(), app, replay, has_sessions: false }
    }

    /// Makes requests as one client would: in a session of its own, where there are sessions.
    pub async fn client(&self) -> impl Fn(&Id) -> Request + use<> {
        let mut cookie = None;
        if self.has_sessions {
            let Ok(response) = self.app.clone().call(Id::random().request_for("/session")).await;
            let pair = response.headers()[header::SET_COOKIE].to_str().unwrap().split(';').next().unwrap();
            cookie = Some(HeaderValue::from_str(pair).unwrap());
        }
        move |id| {
            let mut request = id.request();
            request.headers_mut().extend(cookie.clone().map(|cookie| (header::COOKIE, cookie)));
            request
        }
    }
}

pub async fn in_memory() -> Vec<Contender> {
    let peer_store = || idempotent::memory::MemoryStore::builder().try_build().unwrap();
    vec![
        ours(Idempotency::new(roomy_memory())),
        decoding_idempotent(peer_store()),
        bare_idempotent(peer_store()),
        axum_idempotent(ruts::store::moka::MokaStore::builder().build()),
        Contender::new("bare axum", app(handler(RESPONSE_BYTES)), None),
    ]
}

/// Each retry goes to another replica than its first request.
pub async fn on_redis() -> Vec<Contender> {
    let url = server_url("REDIS_URL");
    let peer_store = async || idempotent::valkey::ValkeyStore::with_url(&url).try_build().await.unwrap();
    let replica = async || {
        let client = fred::prelude::Builder::from_config(Config::from_url(&url).unwrap()).build().unwrap();
        client.init().await.unwrap();
        [
            ours(Idempotency::new(RedisStore::connect(&url).await.unwrap())),
            decoding_idempotent(peer_store().await),
            bare_idempotent(peer_store().await),
            axum_idempotent(ruts::store::redis::RedisStore::new(Arc::new(client)).await.unwrap()),
        ]
    };
    let pairs = replica().await.into_iter().zip(replica().await);
    pairs.map(|(first, other)| Contender { retry_app: other.app, ..first }).collect()
}

fn ours(idempotency: Idempotency) -> Contender {
    Contender::new(OURS, plain(&idempotency, RESPONSE_BYTES), Expected::HIT.header)
}

fn decoding_idempotent<S: idempotent::IdempotencyStore + Clone>(store: S) -> Contender {
    let layers =
        ServiceBuilder::new().layer(map_request(name_by_payment)).layer(IdempotencyLayer::new(store));
    Contender::new(PEER, app(handler(RESPONSE_BYTES).layer(layers)), PEER_REPLAY)
}

fn bare_idempotent<S: idempotent::IdempotencyStore + Clone>(store: S) -> Contender {
    let route = handler(RESPONSE_BYTES).layer(IdempotencyLayer::new(store));
    Contender::new("idempotent, no decoding", app(route), PEER_REPLAY)
}

fn axum_idempotent<S: SessionStore>(store: S) -> Contender {
    let options = IdempotentOptions::default().use_idempotency_key_header(Some("idempotency-key"), true);
    let layers = ServiceBuilder::new().layer(CookieManagerLayer::new()).layer(
        SessionLayer::new(Arc::new(store)).with_cookie_options(CookieOptions::build().name("session")),
    );
    let open_session = post(async |session: Session<S>| {
        session.set("open", &true, Ttl::new(600).unwrap(), None).await.unwrap();
    });
    let app = app(handler(RESPONSE_BYTES).layer(layers.clone().layer(IdempotentLayer::<S>::new(options))))
        .route("/session", open_session.layer(layers))
        .with_state(());
    Contender {
        has_sessions: true,
        ..Contender::new("axum-idempotent", app, Some(("idempotency-replayed", "true")))
    }
}
