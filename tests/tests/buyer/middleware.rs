//! The buyer as `reqwest-middleware`.

use axum::{response::Redirect, routing::any};
use e2e::shop::Shop;
use http::HeaderMap;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use x402_idempotency_reqwest::{Error, Purchase, PurchaseName, Standing, Undelivered};

use crate::support::{NAME, Tapped, http, tap::Mishap};

fn client(shop: &Shop<Tapped>) -> ClientWithMiddleware {
    ClientBuilder::new(http().build().unwrap()).with(shop.hasty().build().unwrap()).build()
}

#[tokio::test]
async fn named_request_is_a_response_when_delivered_and_otherwise_an_error() {
    let shop = Tapped::open().await;
    let send = || client(&shop).get(shop.url("/guarded")).with_extension(PurchaseName::new(NAME)).send();
    shop.tap.then(Mishap::LoseAnswer);
    let error = send().await.unwrap_err();
    assert_eq!(Undelivered::find(&error).unwrap().purchase().standing(), Standing::Unresolved);
    for text in [error.to_string(), format!("{error:?}")] {
        assert!(text.contains(NAME) && text.contains("Do not pay again"), "{text}");
    }

    let response = send().await.unwrap();
    assert_eq!(
        response.extensions().get::<Purchase>().unwrap().transaction(),
        Some(&*shop.settled_transaction())
    );
    shop.assert_sent_and_settled(1, 1);
}

#[tokio::test]
async fn unnamed_request_that_meets_no_402_passes_untouched() {
    let echo = any(async |headers: HeaderMap, body: String| format!("{headers:?} {body}"));
    let shop =
        Tapped::with(|_, routes| routes.route("/echo", echo).route("/moved", any(Redirect::to("/echo"))))
            .await;
    let plain = ClientWithMiddleware::from(http().build().unwrap());

    for path in ["/echo", "/moved", "/missing"] {
        let send = async |client: &ClientWithMiddleware| {
            let streaming = reqwest::Body::wrap(String::from("hello"));
            let response = client.post(shop.url(path)).body(streaming).send().await.unwrap();
            (response.status(), response.url().clone(), response.text().await.unwrap())
        };
        assert_eq!(send(&client(&shop)).await, send(&plain).await);
    }
    assert_eq!(shop.store.count(&["insert"]), 0);
}

#[tokio::test]
async fn unnamed_request_that_meets_a_402_is_not_paid() {
    let shop = Tapped::open().await;
    let error = client(&shop).get(shop.url("/bare")).send().await.unwrap_err();
    let reqwest_middleware::Error::Middleware(error) = error else { panic!("{error}") };
    assert!(matches!(error.downcast_ref(), Some(Error::Unnamed)));
    shop.assert_sent_and_settled(0, 0);
}

#[tokio::test]
async fn answer_to_a_payment_of_the_callers_own_passes_untouched() {
    let shop = Tapped::open().await;
    let sent = client(&shop).get(shop.url("/bare")).header("payment-signature", "e30=").send().await;
    assert_eq!(sent.unwrap().status(), 402);
}
