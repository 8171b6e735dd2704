//! Trailers, `HEAD`, 204 and redirects, over real HTTP/1.1 and HTTP/2 connections.

use std::convert::Infallible;

use axum::{
    body::Body,
    response::{Redirect, Response},
    routing::{self, MethodRouter, any},
};
use bytes::Bytes;
use e2e::{
    seller::serve,
    shop::{ID, Shop},
    wire::{assert_replays, assert_served, encode, header, transaction},
};
use futures_util::{future::join_all, stream};
use http::{HeaderMap, Method, Version};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};

use crate::support::{assert_differs, steered};

struct Connection {
    shop: Shop,
    url: String,
    client: reqwest::Client,
    version: Version,
}

/// Plain and guarded, over each version.
async fn connections(handler: MethodRouter) -> Vec<Connection> {
    let mut connections = Vec::new();
    for version in [Version::HTTP_11, Version::HTTP_2] {
        for layering in both!() {
            let shop = Shop::selling(handler.clone(), layering);
            let client = reqwest::Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .no_proxy()
                .tls_certs_only([]);
            let client = if version == Version::HTTP_2 { client.http2_prior_knowledge() } else { client };
            let url = serve(shop.app.clone()).await + "/paid";
            connections.push(Connection { shop, url, client: client.build().unwrap(), version });
        }
    }
    connections
}

impl Connection {
    async fn open(&self, method: Method, headers: &[(&str, &str)]) -> reqwest::Response {
        let mut request = self.client.request(method.clone(), &self.url).header("te", "trailers");
        if method == Method::POST {
            request = request.json(&serde_json::json!({ "prompt": "hello" }));
        }
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let payment = encode(&self.shop.sign(Some(ID)).await);
        let response = request.header("payment-signature", payment).send().await.unwrap();
        assert_eq!(response.version(), self.version);
        response
    }

    /// Any trailers are in the extensions.
    async fn buy(&self, method: Method, headers: &[(&str, &str)]) -> http::Response<Bytes> {
        let (mut head, body) = http::Response::from(self.open(method, headers).await).into_parts();
        let body = body.collect().await.unwrap();
        head.extensions.insert(body.trailers().cloned().unwrap_or_default());
        http::Response::from_parts(head, body.to_bytes())
    }

    /// The first response and its replay, once it is sure that the purchase was charged and run once.
    async fn buy_twice(&self, method: Method, headers: &[(&str, &str)]) -> [http::Response<Bytes>; 2] {
        let first = self.buy(method.clone(), headers).await;
        assert_eq!(header(&first, "x-payment-identifier-cache"), "MISS", "{first:?}");
        let retry = self.buy(method, headers).await;
        assert_replays(&retry, &first);
        assert_eq!(transaction(&retry), self.shop.mock.settlements()[0].transaction());
        self.shop.assert_charges_and_runs(1, 1);
        [first, retry]
    }
}

#[tokio::test]
async fn duplicates_on_one_client_share_one_stream() {
    for connection in connections(steered()).await {
        let responses =
            join_all((0..20).map(|_| connection.buy(Method::POST, &[("x-test-chunks", "3")]))).await;
        for response in &responses {
            assert_eq!((response.status().as_u16(), response.body()), (200, responses[0].body()));
        }
        connection.shop.assert_charges_and_runs(1, 1);
    }
}

#[tokio::test]
async fn stream_that_the_buyer_drops_is_replayed_whole() {
    for connection in connections(steered()).await {
        let start =
            connection.open(Method::GET, &[("x-test-chunks", "4")]).await.chunk().await.unwrap().unwrap();
        let retry = connection.buy(Method::GET, &[]).await;
        assert_served(&retry, "HIT");
        assert!(retry.body().starts_with(&start));
        assert_eq!(String::from_utf8_lossy(retry.body()).matches("data: ").count(), 4);
        connection.shop.assert_charges_and_runs(1, 1);
    }
}

#[tokio::test]
async fn trailers_are_sent_and_replayed_without_their_secrets() {
    let handler = any(async || {
        let trailers = [("x-checksum", "abc"), ("x-api-key", "secret")];
        let trailers = trailers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let frames = [Frame::data(Bytes::from("goods")), Frame::trailers(HeaderMap::from_iter(trailers))];
        let body = Body::new(StreamBody::new(stream::iter(frames.map(Ok::<_, Infallible>))));
        Response::builder().header("trailer", "x-checksum, x-api-key").body(body).unwrap()
    });
    for connection in connections(handler).await {
        let [first, retry] = connection.buy_twice(Method::GET, &[]).await;
        let [first, retry] =
            [&first, &retry].map(|response| response.extensions().get::<HeaderMap>().unwrap());
        assert_eq!((first.len(), retry.len()), (2, 1));
        assert_eq!(retry["x-checksum"], "abc");
    }
}

#[tokio::test]
async fn head_keeps_its_length_and_never_stands_in_for_get() {
    for handler in [any(async || "goods"), routing::get(async || "goods")] {
        for connection in connections(handler).await {
            for response in connection.buy_twice(Method::HEAD, &[]).await {
                assert_eq!((header(&response, "content-length"), response.body().len()), ("5", 0));
            }
            assert_differs(&connection.buy(Method::GET, &[]).await, &["method"]);
        }
    }
}

#[tokio::test]
async fn head_of_a_stream_or_of_a_long_response_is_replayed() {
    for steering in [("x-test-chunks", "1000"), ("x-test-bytes", "2000000")] {
        for connection in connections(steered()).await {
            let [first, retry] = connection.buy_twice(Method::HEAD, &[steering]).await;
            let length = if steering.0 == "x-test-bytes" { steering.1 } else { "" };
            assert_eq!([&first, &retry].map(|response| header(response, "content-length")), [length; 2]);
        }
    }
}

#[tokio::test]
async fn statuses_with_no_body_are_replayed() {
    for status in ["204", "304"] {
        for connection in connections(steered()).await {
            let [_, retry] = connection.buy_twice(Method::POST, &[("x-test-status", status)]).await;
            assert_eq!((retry.status().as_str(), retry.body().len()), (status, 0));
        }
    }
}

#[tokio::test]
async fn redirect_is_charged_once_and_replayed() {
    for connection in connections(any(async || Redirect::to("/files/7?token=abc"))).await {
        let [_, retry] = connection.buy_twice(Method::GET, &[]).await;
        assert_eq!((retry.status().as_u16(), header(&retry, "location")), (303, "/files/7?token=abc"));
    }
}
