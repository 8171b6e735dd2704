//! Stored format version 3: a purchase of a JSON-RPC call. `fixtures/stored-v3.json` must open whole in every later
//! release, so it is never edited.

mod common;

use std::{convert::Infallible, sync::Arc, time::Duration};

use http_body_util::BodyExt;
use tower::{Layer, ServiceExt, service_fn};
use x402_idempotency::{
    Idempotency, Route,
    store::{MemoryStore, ResponseWrite, Store, Version, Write},
};

async fn buy(idempotency: &Idempotency, id: u32, city: &str, goods: &'static str) -> (u16, String) {
    let paywall = service_fn(move |_| async move {
        let mut response = common::paid_response(format!(r#"{{"id":{id},"result":"{goods}"}}"#));
        response.headers_mut().insert("content-type", "application/json".parse().unwrap());
        Ok::<_, Infallible>(response)
    });
    let params =
        format!(r#"{{"name":"weather","arguments":{{"city":"{city}"}},"_meta":{{"progressToken":{id}}}}}"#);
    let call = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#);
    let request = common::paid_request(&common::payment(1)).map(|_| call.into());
    let Ok(response) = idempotency.layer_with(Route::new().json_rpc()).layer(paywall).oneshot(request).await;
    let (head, body) = response.into_parts();
    (head.status.as_u16(), String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
}

#[tokio::test(start_paused = true)]
async fn version_3_opens_whole() {
    let store = Arc::new(MemoryStore::default());
    let idempotency = Idempotency::new(store.clone());
    let [key, record, response]: [String; 3] =
        serde_json::from_str(include_str!("fixtures/stored-v3.json")).unwrap();
    let write = Write::new(Version::random(), hex::decode(record).unwrap().into());
    let write = write.with_response(ResponseWrite::Put(hex::decode(response).unwrap().into(), Duration::MAX));
    store.insert(&key.parse().unwrap(), write).await.unwrap();

    assert_eq!(
        buy(&idempotency, 22, "Oslo", "run again").await,
        (200, r#"{"id":22,"result":"sunny"}"#.into())
    );
    assert_eq!(buy(&idempotency, 1, "Bergen", "run again").await.0, 409);
}
