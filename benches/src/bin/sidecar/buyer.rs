//! A buyer that does what the official clients do, apart from signing.

use std::{
    net::SocketAddr,
    time::{Duration, Instant, SystemTime},
};

use axum::body::Body;
use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use x402_idempotency::headers::{PAYMENT_REQUIRED, PAYMENT_RESPONSE, PAYMENT_SIGNATURE};

/// Buys from a new wallet, one purchase after another, and returns how long each took.
pub async fn buy_for(period: Duration, shop: SocketAddr) -> Vec<Duration> {
    let stream = TcpStream::connect(shop).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let (mut sender, connection) = handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    let (wallet, start, mut waits) = (random_hex(20), Instant::now(), Vec::new());
    while start.elapsed() < period {
        let asked = Instant::now();
        let challenge = get(&mut sender, None, StatusCode::PAYMENT_REQUIRED).await;
        let goods = get(&mut sender, Some(payment(&challenge, &wallet)), StatusCode::OK).await;
        assert!(goods.contains_key(PAYMENT_RESPONSE));
        waits.push(asked.elapsed());
    }
    waits
}

async fn get(sender: &mut SendRequest<Body>, payment: Option<String>, expected: StatusCode) -> HeaderMap {
    let request = Request::get("/paid").header("host", "shop.example").header("accept", "*/*");
    let request = payment.into_iter().fold(request, |it, payment| it.header(PAYMENT_SIGNATURE, payment));
    sender.ready().await.unwrap();
    let (head, body) = sender.send_request(request.body(Body::empty()).unwrap()).await.unwrap().into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    assert_eq!(head.status, expected, "{body:?}");
    head.headers
}

fn payment(challenge: &HeaderMap, wallet: &str) -> String {
    let challenge: Value =
        serde_json::from_slice(&STANDARD.decode(&challenge[PAYMENT_REQUIRED]).unwrap()).unwrap();
    let (terms, now) = (&challenge["accepts"][0], SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs());
    let authorization = json!({
        "from": wallet, "to": terms["payTo"], "value": terms["amount"],
        "validAfter": "0", "validBefore": (now + 300).to_string(), "nonce": random_hex(32),
    });
    let payment = json!({
        "x402Version": 2, "payload": { "authorization": authorization, "signature": random_hex(65) },
        "extensions": challenge["extensions"], "resource": challenge["resource"], "accepted": terms,
    });
    STANDARD.encode(payment.to_string())
}

fn random_hex(bytes: usize) -> String {
    format!("0x{:x}", (0..bytes).map(|_| rand::random()).collect::<bytes::Bytes>())
}
