//! A facilitator that takes every payment at once, and counts its settlements.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    routing::{get, post},
    serve::ListenerExt,
};
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};
use tokio::net::TcpListener;

const NETWORK: &str = "eip155:84532";

pub struct Facilitator {
    pub address: SocketAddr,
    settlements: Arc<AtomicUsize>,
}

impl Facilitator {
    pub async fn start() -> Self {
        let answer = |json: Value| ([(CONTENT_TYPE, "application/json")], json.to_string());
        let settlements = Arc::new(AtomicUsize::new(0));
        let counted = settlements.clone();
        let supported = move || async move {
            let kind = json!({ "x402Version": 2, "scheme": "exact", "network": NETWORK });
            answer(json!({ "kinds": [kind], "extensions": [], "signers": {} }))
        };
        let verify =
            move |call: String| async move { answer(json!({ "isValid": true, "payer": payer(&call) })) };
        let settle = move |call: String| async move {
            counted.fetch_add(1, Relaxed);
            let transaction = format!("0x{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>());
            answer(
                json!({ "success": true, "payer": payer(&call), "network": NETWORK, "transaction": transaction }),
            )
        };
        let routes = Router::new()
            .route("/supported", get(supported))
            .route("/verify", post(verify))
            .route("/settle", post(settle));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(
            axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), routes).into_future(),
        );
        Self { address, settlements }
    }

    pub fn settlements(&self) -> usize {
        self.settlements.load(Relaxed)
    }
}

fn payer(call: &str) -> Value {
    serde_json::from_str::<Value>(call).unwrap()["paymentPayload"]["payload"]["authorization"]["from"].take()
}
