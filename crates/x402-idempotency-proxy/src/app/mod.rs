//! HTTP to the seller's app.

mod copy;
mod headers;
mod origin;
mod silence;

pub(crate) use self::{
    copy::RequestCopy,
    headers::{PURCHASE_KEY, Peer, admit, host_name, is_forwarding, joined, remove_where, strip_hop_by_hop},
    origin::Origin,
    silence::SilenceTimer,
};

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    response::Response,
};
use http::{
    HeaderValue, Method, StatusCode, Version,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
};
use x402_idempotency::guard::{NoAnswer, Outcome};

use self::origin::Client;
use crate::error::{SetupError, with_causes};

pub(crate) struct App {
    client: Client,
    origin: Origin,
    timeout: Duration,
}

impl App {
    pub(crate) fn new(origin: Origin, timeout: Duration) -> Result<Arc<Self>, SetupError> {
        Ok(Arc::new(Self { client: origin.client()?, origin, timeout }))
    }

    /// Whether it answers `OPTIONS /`, which has no effect. Three statuses are a platform's word that it does not.
    pub(crate) async fn answers(&self) -> bool {
        let mut request = Request::default();
        *request.method_mut() = Method::OPTIONS;
        *request.uri_mut() = self.origin.aim(Default::default(), request.headers_mut());
        self.client
            .request(request)
            .await
            .is_ok_and(|response| !matches!(response.status().as_u16(), 502..=504))
    }

    /// Forwards a request that causes no call to a facilitator.
    pub(crate) async fn pass(self: &Arc<Self>, request: Request) -> Outcome {
        let (answer, silence) = self.send(request);
        tokio::select! {
            biased;
            answer = answer => answer.map_or_else(Outcome::NoAnswer, Outcome::of),
            () = silence.run_out() => Outcome::NoAnswer(logged(NoAnswer::Slow, "no answer in time")),
        }
    }

    /// The head of the app's answer, however long that takes.
    pub(crate) fn send(
        self: &Arc<Self>,
        request: Request,
    ) -> (impl Future<Output = Result<Response, NoAnswer>> + use<>, SilenceTimer) {
        let (silence, (mut head, mut body)) = (SilenceTimer::new(self.timeout), request.into_parts());
        head.uri = self.origin.aim(head.uri, &mut head.headers);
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
        let (sending, app) = (self.client.request(Request::from_parts(head, body)), self.clone());
        let answer = async move {
            let mut response = sending.await.map_err(|error| {
                logged(
                    if error.is_connect() { NoAnswer::Down } else { NoAnswer::Broken },
                    &with_causes(&error),
                )
            })?;
            *response.version_mut() = Version::HTTP_11;
            headers::strip_hop_by_hop(response.headers_mut());
            app.origin.keep_redirect_here(response.headers_mut());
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
