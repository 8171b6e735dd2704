//! The same handler behind each middleware, each with its defaults.

use std::sync::Arc;

use axum::{Router, extract::Request, routing::post};
use axum_idempotent::{IdempotentLayer, IdempotentOptions};
use benches::{Expected, Id, app, handler, plain, roomy_memory, server_url};
use fred::prelude::{ClientLike, Config};
use http::{HeaderValue, header};
use ruts::{
    CookieOptions, Session, SessionLayer,
    store::{SessionStore, Ttl},
};
use tower::{Service, ServiceBuilder};
use tower_cookies::CookieManagerLayer;
use x402_idempotency::Idempotency;
use x402_idempotency_redis::RedisStore;

const RESPONSE_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Contender {
    pub name: &'static str,
    pub app: Router,
    /// Where its retries go.
    pub retry_app: Router,
    request: fn(Id) -> Request,
    /// How its replays are known.
    pub replay: Expected,
    /// Whether it keeps responses in a session, which a retry must name.
    pub has_sessions: bool,
}

impl Contender {
    fn new(name: &'static str, app: Router, replay_header: Option<(&'static str, &'static str)>) -> Self {
        let replay = Expected { header: replay_header, ..Expected::OK };
        Self { name, retry_app: app.clone(), app, request: Id::request, replay, has_sessions: false }
    }

    /// Makes requests as one client would: in a session of its own, where there are sessions.
    pub async fn client(&self) -> impl Fn(&Id) -> Request + use<> {
        let mut cookie = None;
        if self.has_sessions {
            let Ok(response) = self.app.clone().call(Id::random().request_for("/session")).await;
            let pair = response.headers()[header::SET_COOKIE].to_str().unwrap().split(';').next().unwrap();
            cookie = Some(HeaderValue::from_str(pair).unwrap());
        }
        let request = self.request;
        move |id| {
            let mut request = request(*id);
            request.headers_mut().extend(cookie.clone().map(|cookie| (header::COOKIE, cookie)));
            request
        }
    }
}

pub async fn in_memory() -> Vec<Contender> {
    vec![
        ours(Idempotency::new(roomy_memory())),
        idempotent(idempotent::memory::MemoryStore::builder().try_build().unwrap()),
        axum_idempotent(ruts::store::moka::MokaStore::builder().build()),
        Contender::new("bare axum", app(handler(RESPONSE_BYTES)), None),
        Contender {
            name: "ours, each payment parsed",
            request: Id::request_of_new_shape,
            ..ours(Idempotency::new(roomy_memory()))
        },
    ]
}

pub async fn on_redis() -> Vec<Contender> {
    let url = server_url("REDIS_URL");
    let client = fred::prelude::Builder::from_config(Config::from_url(&url).unwrap()).build().unwrap();
    client.init().await.unwrap();
    let replica = async || ours(Idempotency::new(RedisStore::connect(&url).await.unwrap()));
    vec![
        replica().await,
        idempotent(idempotent::valkey::ValkeyStore::with_url(&url).try_build().await.unwrap()),
        axum_idempotent(ruts::store::redis::RedisStore::new(Arc::new(client)).await.unwrap()),
        Contender { name: "ours, retried elsewhere", retry_app: replica().await.app, ..replica().await },
    ]
}

fn ours(idempotency: Idempotency) -> Contender {
    Contender::new("x402-idempotency", plain(&idempotency, RESPONSE_BYTES), Expected::HIT.header)
}

fn idempotent<S: idempotent::IdempotencyStore + Clone>(store: S) -> Contender {
    let layer = idempotent::middleware::IdempotencyLayer::new(store);
    Contender::new(
        "idempotent",
        app(handler(RESPONSE_BYTES).layer(layer)),
        Some(("idempotent-replayed", "true")),
    )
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
