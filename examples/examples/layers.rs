//! Where the layer goes among CORS, compression, a timeout and authentication: inside them all.
//!
//! ```text
//! FACILITATOR_URL=http://127.0.0.1:8080 PAY_TO=0x… API_TOKEN=… ORIGIN=https://app.example \
//!     cargo run -p examples --example layers
//! ```
//!
//! A replay skips everything inside the layer. So whatever must see each request, or differs from
//! one request to the next, belongs outside it.

use std::{collections::HashMap, env, sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
    routing::{MethodRouter, get},
};
use http::{HeaderValue, Method, StatusCode, header::AUTHORIZATION};
use tower::ServiceBuilder;
use tower_http::{compression::CompressionLayer, cors::CorsLayer, timeout::TimeoutLayer};
use x402_axum::{X402Middleware, facilitator_client::FacilitatorClient};
use x402_chain_eip155::KnownNetworkEip155;
use x402_idempotency::{BoxError, ByHand, Idempotency, Route, headers, store::MemoryStore};
use x402_idempotency_x402rs::Guard;
use x402_types::{facilitator::Facilitator, networks::USDC, proto::v2};

#[derive(Clone)]
struct User(String);

/// Each `Authorization` header that is valid, and whose it is.
type Accounts = Arc<HashMap<String, User>>;

fn app<F>(
    guard: &Guard<F>,
    price: v2::PriceTag,
    report: MethodRouter,
    accounts: Accounts,
    origin: HeaderValue,
) -> Router
where
    F: Facilitator<Error: 'static> + Send + Sync + 'static,
{
    let paywall = X402Middleware::from_facilitator(guard.facilitator()).with_price_tag(price);
    // With a scope, users' identifiers never meet, and a refreshed token still replays.
    let route = Route::new().scope(|request| request.extensions.get::<User>().map(|user| user.0.clone()));
    let cors = CorsLayer::new()
        .allow_origin(origin)
        .allow_methods([Method::GET])
        .allow_headers(headers::cors_allowed().into_iter().chain([AUTHORIZATION]).collect::<Vec<_>>())
        .expose_headers(headers::cors_exposed());

    // The first is the outermost.
    let outer = ServiceBuilder::new()
        // Answers preflights, and lets a browser read every answer from below, refusals included.
        .layer(cors)
        // The response is stored as the handler made it, and encoded as each retry asks.
        .layer(CompressionLayer::new())
        // Ends the wait and not the purchase, whose response is kept for the retry.
        .layer(TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, Duration::from_secs(20)))
        // Checks replays too, and names the scope.
        .layer(from_fn_with_state(accounts, authenticate));
    Router::new().route("/report", report.layer(guard.protect_with(paywall, route))).layer(outer)
}

async fn authenticate(
    State(accounts): State<Accounts>,
    mut request: Request,
    next: Next,
) -> Result<Response, StatusCode> {
    let credentials = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let user =
        credentials.and_then(|credentials| accounts.get(credentials)).ok_or(StatusCode::UNAUTHORIZED)?;
    request.extensions_mut().insert(user.clone());
    Ok(next.run(request).await)
}

async fn report(Extension(user): Extension<User>) -> String {
    format!("A report for {}: {}", user.0, "all is well. ".repeat(20))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let setting = |name| env::var(name).map_err(|_| format!("set {name}"));
    let facilitator = FacilitatorClient::try_from(setting("FACILITATOR_URL")?.as_str())?;
    let idempotency = Idempotency::new(MemoryStore::default());
    let guard = Guard::new(idempotency.clone(), facilitator, ByHand);
    let usdc = USDC::base_sepolia();
    let requirements = v2::PaymentRequirements {
        scheme: "exact".into(),
        network: usdc.chain_reference.into(),
        amount: "1000".into(),
        pay_to: setting("PAY_TO")?,
        max_timeout_seconds: 300,
        asset: usdc.address.to_string(),
        extra: Some(serde_json::json!({ "name": "USDC", "version": "2" })),
    };
    let price = v2::PriceTag { requirements, enricher: None };
    let accounts = Arc::new([(format!("Bearer {}", setting("API_TOKEN")?), User("ann".into()))].into());
    let app = app(&guard, price, get(report), accounts, setting("ORIGIN")?.parse()?);

    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening http://{}", listener.local_addr()?);
    axum::serve(listener, app).with_graceful_shutdown(async { _ = tokio::signal::ctrl_c().await }).await?;
    idempotency.shutdown().await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use axum::body::Bytes;
    use x402_idempotency_testkit::{MockFacilitator, TestBuyer, price_tag};

    use super::*;

    const ID: &str = "order_0123456789abcdef";
    const ORIGIN: &str = "https://app.example";

    fn seller(report: MethodRouter) -> (TestBuyer, MockFacilitator) {
        let mock = MockFacilitator::new();
        let guard = Guard::new(Idempotency::new(MemoryStore::default()), mock.clone(), mock.clone());
        let accounts = [("ann-1", "ann"), ("ann-2", "ann"), ("bob-1", "bob")];
        let accounts = Arc::new(accounts.map(|(token, name)| (token.into(), User(name.into()))).into());
        (
            TestBuyer::new(app(&guard, price_tag(1000), report, accounts, HeaderValue::from_static(ORIGIN))),
            mock,
        )
    }

    fn request(token: &str, encoding: &str) -> Request<Bytes> {
        let request = Request::get("/report").header("origin", ORIGIN).header("accept-encoding", encoding);
        request.header(AUTHORIZATION, token).body(Bytes::new()).unwrap()
    }

    fn lists(response: &Response<Bytes>, list: &str, name: &str) -> bool {
        response.headers()[list].to_str().unwrap().split(',').any(|listed| listed.trim() == name)
    }

    #[tokio::test]
    async fn browser_may_send_a_payment_and_read_each_answer() {
        let (buyer, _) = seller(get(report));
        let preflight = Request::options("/report").header("origin", ORIGIN);
        let preflight = preflight.header("access-control-request-method", "GET").body(Bytes::new()).unwrap();
        let preflight = buyer.send(preflight, None).await.unwrap();
        assert_eq!(preflight.status(), 200);
        for name in ["payment-signature", "x-payment", "payment-identifier", "authorization"] {
            assert!(lists(&preflight, "access-control-allow-headers", name), "{name}");
        }

        let request = || request("ann-1", "identity");
        let misnamed = buyer.sign(&request(), Some("short")).await.unwrap();
        let paid = &["payment-response", "x-payment-identifier-cache"][..];
        let answers = [
            (buyer.send(request(), None).await, 402, &["payment-required"][..]),
            (buyer.send(request(), Some(&misnamed)).await, 400, &[]),
            (buyer.buy(request(), ID).await, 200, paid),
            (buyer.buy(request(), ID).await, 200, paid),
        ];
        for (response, status, names) in answers {
            let response = response.unwrap();
            assert_eq!(response.status(), status);
            assert_eq!(response.headers()["access-control-allow-origin"], ORIGIN);
            assert!(names.iter().all(|name| response.headers().contains_key(*name)));
            for name in names.iter().chain(&["retry-after", "x-payment-response"]) {
                assert!(lists(&response, "access-control-expose-headers", name), "{name}");
            }
        }
    }

    #[tokio::test]
    async fn replay_is_encoded_as_the_retry_asks() {
        let (buyer, mock) = seller(get(report));
        let first = buyer.buy(request("ann-1", "gzip"), ID).await.unwrap();
        let retry = buyer.buy(request("ann-1", "identity"), ID).await.unwrap();
        let unzipped = std::io::read_to_string(flate2::read::GzDecoder::new(&first.body()[..])).unwrap();
        assert_eq!(retry.body(), &unzipped);
        assert!(!retry.headers().contains_key("content-encoding"));
        assert_eq!(mock.settlements().len(), 1);
    }

    #[tokio::test]
    async fn replay_needs_a_token_of_the_same_user() {
        let (buyer, mock) = seller(get(report));
        let payment = buyer.sign(&request("ann-1", ""), Some(ID)).await.unwrap();
        let send = async |token| buyer.send(request(token, ""), Some(&payment)).await.unwrap();
        let first = send("ann-1").await;
        assert_eq!(send("ann-2").await.body(), first.body());
        assert_eq!(send("revoked").await.status(), 401);
        // To another user it is a new purchase, with a payment that is spent.
        assert_eq!(send("bob-1").await.status(), 409);
        assert_eq!(mock.settlements().len(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_the_timeout_gets_what_was_paid_for() {
        let (buyer, mock) = seller(get(async || {
            tokio::time::sleep(Duration::from_secs(30)).await;
            "slow"
        }));
        let first = buyer.buy(request("ann-1", ""), ID).await.unwrap();
        assert_eq!(first.status(), 504);
        assert_eq!(first.headers()["access-control-allow-origin"], ORIGIN);
        let retry = buyer.buy(request("ann-1", ""), ID).await.unwrap();
        assert_eq!(retry.headers()[headers::CACHE], "HIT");
        assert_eq!(retry.body(), "slow");
        assert_eq!(mock.settlements().len(), 1);
    }
}
