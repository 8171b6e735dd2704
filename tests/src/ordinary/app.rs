use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::Request,
    response::IntoResponse,
    routing::{MethodRouter, any},
};
use futures_util::{StreamExt, stream};
use http::{StatusCode, header::CONTENT_TYPE};
use tower::ServiceExt;
use x402_idempotency::operator::Operator;
use x402_idempotency_testkit::MockFacilitator;

use crate::{
    handler,
    paywall::{Layering, Wiring},
};

/// A running [`app`], behind its guard or its proxy.
pub struct Site {
    /// Where buyers go.
    pub url: String,
    /// Its facilitator.
    pub mock: MockFacilitator,
    /// How often its handler has started.
    pub runs: Arc<AtomicUsize>,
    /// On its ledger.
    pub operator: Operator,
}

/// Sells `/paid` and `/stream`, and gives `/free` away. `runs` counts the handler's starts.
///
/// | Header | |
/// |---|---|
/// | `x-test-terms` | the price, or `elsewhere` for another recipient, or `upfront` |
/// | `x-test-turn-away` | the status with which the app answers before its paywall |
pub fn app(wiring: &Wiring, layering: &Layering, runs: &Arc<AtomicUsize>) -> Router {
    let runs = runs.clone();
    let steered = handler::steered(move || _ = runs.fetch_add(1, Relaxed));
    let sell =
        |wiring: Wiring, handler: &MethodRouter| wiring.wrap(handler.clone(), layering.clone()).unwrap();
    let elsewhere = Some(format!("0x{}", "7".repeat(40)));
    let routes = HashMap::from([
        ("", sell(wiring.clone(), &steered)),
        ("1001", sell(Wiring { price: 1001, ..wiring.clone() }, &steered)),
        ("2000", sell(Wiring { price: 2000, ..wiring.clone() }, &steered)),
        ("elsewhere", sell(Wiring { recipient: elsewhere, ..wiring.clone() }, &steered)),
        ("upfront", sell(Wiring { settle_first: true, ..wiring.clone() }, &steered)),
    ]);
    let paid = move |request: Request| {
        let text = |name| request.headers().get(name).map_or("", |value| value.to_str().unwrap());
        let (turned_away, route) =
            (text("x-test-turn-away").parse::<StatusCode>(), routes[text("x-test-terms")].clone());
        async move {
            match turned_away {
                Ok(status) => (status, "not now").into_response(),
                Err(_) => route.oneshot(request).await.into_response(),
            }
        }
    };
    Router::new()
        .route("/paid", any(paid))
        .route("/stream", sell(wiring.clone(), &any(events)))
        .route("/free", any(async || "the file"))
}

/// As a language model's, it ends a moment after its last event.
async fn events() -> impl IntoResponse {
    let events = stream::iter(["data: word\n\n", "data: [DONE]\n\n"]).map(Ok::<_, Infallible>);
    let pause = stream::once(tokio::time::sleep(Duration::from_millis(40))).filter_map(async |()| None);
    ([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(events.chain(pause)))
}
