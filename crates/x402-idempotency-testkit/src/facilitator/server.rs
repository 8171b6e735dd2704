use std::{io, net::Ipv4Addr};

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures_util::stream;
use serde_json::Value;
use tokio::{
    net::TcpListener,
    task::{JoinError, JoinHandle},
};
use x402_idempotency::{BoxError, guard::Facilitator};

use super::MockFacilitator;

/// A [`MockFacilitator`] on a loopback port. It stops listening when it is dropped.
#[derive(Debug)]
pub struct MockServer {
    url: String,
    task: JoinHandle<io::Result<()>>,
}

impl MockServer {
    /// Such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> &str {
        &self.url
    }
}

impl Drop for MockServer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl MockFacilitator {
    /// Serves `/verify`, `/settle` and `/supported` on a free loopback port. A lost request or answer
    /// breaks the connection.
    pub async fn serve(&self) -> io::Result<MockServer> {
        // Spawned, because a real facilitator goes on when its caller hangs up.
        let verify = |State(mock): State<Self>, request: String| async move {
            reply(tokio::spawn(async move { mock.verify(&request).await }).await)
        };
        let settle = |State(mock): State<Self>, request: String| async move {
            reply(tokio::spawn(async move { mock.settle(&request).await }).await)
        };
        let app = Router::new()
            .route("/verify", post(verify))
            .route("/settle", post(settle))
            .route("/supported", get(|| async { Json(Self::supported()) }))
            .with_state(self.clone());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        Ok(MockServer { url, task: tokio::spawn(axum::serve(listener, app).into_future()) })
    }
}

fn reply(answer: Result<Result<Value, BoxError>, JoinError>) -> Response {
    match answer.map_err(BoxError::from).flatten() {
        Ok(answer) => Json(answer).into_response(),
        Err(error) => Body::from_stream(stream::iter([Err::<Vec<u8>, _>(error)])).into_response(),
    }
}
