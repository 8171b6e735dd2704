//! HTTP to the seller's app.

mod headers;
mod silence;

pub(crate) use self::{
    headers::{PURCHASE_KEY, Peer, admit, host_name, strip_hop_by_hop},
    silence::SilenceTimer,
};

use std::time::Duration;

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    response::Response,
};
use http::{
    HeaderValue, StatusCode, Uri, Version,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
    uri::{PathAndQuery, Scheme},
};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use x402_idempotency::guard::{NoAnswer, Outcome};

use crate::error::{SetupError, with_causes};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Shorter than the keep-alive of Node.js, uvicorn and gunicorn, so that no request meets a connection as it closes.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct App {
    client: Client<HttpConnector, Body>,
    origin: Uri,
    timeout: Duration,
}

impl App {
    pub(crate) fn origin(url: &str) -> Result<Uri, SetupError> {
        let wrong = |problem| SetupError::Url { of: "upstream", problem };
        let origin = Uri::try_from(url).ok().filter(|origin| origin.scheme() == Some(&Scheme::HTTP));
        let origin = origin.ok_or(wrong("must be plain HTTP, such as http://127.0.0.1:3000"))?;
        if origin.path() != "/" || origin.query().is_some() || url.contains('@') {
            return Err(wrong("must have only a host and a port, since requests keep their paths"));
        }
        Ok(origin)
    }

    pub(crate) fn new(origin: Uri, timeout: Duration) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let client = Client::builder(TokioExecutor::new())
            .pool_idle_timeout(POOL_IDLE_TIMEOUT)
            .pool_timer(TokioTimer::new())
            .http1_writev(false)
            .build(connector);
        Self { client, origin, timeout }
    }

    /// Forwards a request that causes no call to a facilitator.
    pub(crate) async fn pass(&self, request: Request) -> Outcome {
        let (answer, silence) = self.send(request);
        tokio::select! {
            biased;
            answer = answer => answer.map_or_else(Outcome::NoAnswer, Outcome::of),
            () = silence.run_out() => Outcome::NoAnswer(logged(NoAnswer::Slow, "no answer in time")),
        }
    }

    /// The head of the app's answer, however long that takes.
    pub(crate) fn send(
        &self,
        request: Request,
    ) -> (impl Future<Output = Result<Response, NoAnswer>> + use<>, SilenceTimer) {
        let (silence, (mut head, mut body)) = (SilenceTimer::new(self.timeout), request.into_parts());
        let mut target = self.origin.clone().into_parts();
        target.path_and_query = head.uri.into_parts().path_and_query.or(Some(PathAndQuery::from_static("/")));
        head.uri = Uri::from_parts(target).unwrap_or_default();
        head.version = Version::HTTP_11;
        head.extensions.clear();
        if !body.is_end_stream() {
            if !head.headers.contains_key(CONTENT_LENGTH) {
                // Some apps take no chunks. And unless it is told, hyper sends no body with a GET.
                match body.size_hint().exact() {
                    Some(length) => head.headers.insert(CONTENT_LENGTH, length.into()),
                    None => head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
                };
            }
            body = silence.watch(body);
        }
        let sending = self.client.request(Request::from_parts(head, body));
        let answer = async {
            let mut response = sending.await.map_err(|error| {
                logged(
                    if error.is_connect() { NoAnswer::Down } else { NoAnswer::Broken },
                    &with_causes(&error),
                )
            })?;
            *response.version_mut() = Version::HTTP_11;
            headers::strip_hop_by_hop(response.headers_mut());
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                headers::add_upgrade(response.headers_mut());
            }
            Ok(response.map(Body::new))
        };
        (answer, silence)
    }
}

pub(crate) fn logged(failure: NoAnswer, cause: &str) -> NoAnswer {
    let code = failure.refusal().code();
    tracing::warn!(code, ?cause, "a request got no answer from the app");
    metrics::counter!("x402_idempotency_proxy_failures_total", "code" => code).increment(1);
    failure
}
