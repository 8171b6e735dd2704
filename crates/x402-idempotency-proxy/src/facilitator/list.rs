//! Which facilitator a request goes to.
//!
//! As in the official SDKs, a call goes to the first that lists its version, scheme and network. Unlike there, one that
//! is down is never skipped: it may have had this payment already.

use std::{
    sync::{Arc, Mutex, Once},
    time::Duration,
};

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::future::join_all;
use http::{
    HeaderMap, HeaderValue, Method,
    header::{AUTHORIZATION, CONTENT_TYPE},
    request::Parts,
};
use serde_json::Value;
use tokio::time::timeout;
use x402_idempotency::{BoxError, guard::read_json};

use super::{
    Facilitator, Operation,
    guarded::read_answer,
    one::Outgoing,
    read,
    supported::{Kind, Supported},
};
use crate::lock::lock;

const SUPPORTED_TIMEOUT: Duration = Duration::from_secs(30);
const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// The seller's facilitators, in its order.
pub(crate) struct Facilitators {
    first: Member,
    others: Vec<Member>,
    dropped_credentials: Once,
    /// What all of them offered at the last check.
    last_offered: Mutex<Option<Supported>>,
}

struct Member {
    facilitator: Facilitator,
    /// The last list that it gave.
    supported: Mutex<Option<Arc<Supported>>>,
}

impl Facilitators {
    pub(crate) fn new(first: Facilitator) -> Self {
        Self {
            first: Member::new(first),
            others: Vec::new(),
            dropped_credentials: Once::new(),
            last_offered: Mutex::default(),
        }
    }

    pub(crate) fn push(&mut self, facilitator: Facilitator) {
        self.others.push(Member::new(facilitator));
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Facilitator> {
        self.members().map(|member| &member.facilitator)
    }

    /// Makes a verify or settle call, once.
    pub(crate) async fn call(
        &self,
        operation: Operation,
        paywalls: HeaderMap,
        body: String,
    ) -> Result<Response, BoxError> {
        let facilitator = self.choose(&body).await?;
        let request = Outgoing {
            method: Method::POST,
            path: operation.name(),
            query: None,
            headers: self.to_pass_on(paywalls),
            content_type: Some(JSON),
            body: body.into(),
        };
        facilitator.send(request).await
    }

    /// Answers `GET /supported`. A paywall keeps that answer, so it gets all of it or an error.
    pub(crate) async fn supported(&self, paywalls: HeaderMap) -> Result<Response, BoxError> {
        let headers = self.to_pass_on(paywalls);
        if self.others.is_empty() {
            return Ok(self.first.ask(headers).await?.map(Into::into));
        }
        let all = join_all(self.members().map(Member::renew)).await;
        let all = all.into_iter().collect::<Result<Vec<_>, _>>()?;
        let merged = Supported::merge(&all.iter().map(Arc::as_ref).collect::<Vec<_>>());
        Ok(([(CONTENT_TYPE, JSON)], merged.to_string()).into_response())
    }

    /// Whether any lists the kind of payment that `call` names. `None` if they do not say. With no headers of the
    /// paywall's they may refuse to, and their last answer then stands.
    pub(crate) async fn offer(&self, paywalls: Option<HeaderMap>, call: &Value) -> Option<bool> {
        let may_use_last = paywalls.is_none();
        let asking = async { read(self.supported(paywalls.unwrap_or_default()).await?).await };
        let listed = asking.await.ok().and_then(|answer| Supported::read(answer.body()));
        let (mut last, kind) = (lock(&self.last_offered), Kind::of_call(call));
        if listed.is_some() || !may_use_last {
            *last = listed;
        }
        last.as_ref().map(|listed| listed.lists(&kind) || listed.covers(&kind))
    }

    /// Whether the facilitator judges the payment in a call. It is only asked to verify, and the guard hears nothing.
    pub(crate) async fn has_verdict(&self, paywalls: HeaderMap, call: String) -> bool {
        let asking = async { read(self.call(Operation::Verify, paywalls, call).await?).await };
        let Ok(Ok(answer)) = timeout(SUPPORTED_TIMEOUT, asking).await else { return false };
        read_answer(Operation::Verify, answer.status(), answer.body()).is_ok()
    }

    /// Relays a request for another endpoint to the facilitator whose path it has kept, or else to the first.
    pub(crate) async fn relay(&self, head: Parts, body: Bytes) -> Result<Response, BoxError> {
        let whole = head.uri.path();
        let below =
            self.iter().filter_map(|it| Some((it, whole.strip_prefix(it.prefix())?.strip_prefix('/')?)));
        let kept = below.filter(|(it, _)| !it.prefix().is_empty()).min_by_key(|(_, rest)| rest.len());
        let (facilitator, path) = kept.unwrap_or((&self.first.facilitator, whole.trim_start_matches('/')));
        let (query, content_type) = (head.uri.query(), head.headers.get(CONTENT_TYPE).cloned());
        let headers = self.to_pass_on(head.headers);
        facilitator.send(Outgoing { method: head.method, path, query, headers, content_type, body }).await
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        std::iter::once(&self.first).chain(&self.others)
    }

    async fn choose(&self, call: &str) -> Result<&Facilitator, BoxError> {
        if self.others.is_empty() {
            return Ok(&self.first.facilitator);
        }
        let call = read_json(call.as_bytes()).unwrap_or_default();
        let (kind, mut by_pattern) = (Kind::of_call(&call), None);
        for member in self.members() {
            let supported = match member.last() {
                Some(supported) => supported,
                None => member.renew().await?,
            };
            if supported.lists(&kind) {
                return Ok(&member.facilitator);
            }
            by_pattern = by_pattern.or(supported.covers(&kind).then_some(member));
        }
        Ok(&by_pattern.unwrap_or(&self.first).facilitator)
    }

    /// With several facilitators, nothing says whose credentials the paywall holds.
    fn to_pass_on(&self, paywalls: HeaderMap) -> HeaderMap {
        if self.others.is_empty() {
            return paywalls;
        }
        if paywalls.contains_key(AUTHORIZATION) {
            self.dropped_credentials.call_once(|| {
                tracing::warn!(
                    "with several facilitators, none gets the paywall's headers; give each one's credentials to the proxy"
                );
            });
        }
        HeaderMap::new()
    }
}

impl Member {
    fn new(facilitator: Facilitator) -> Self {
        Self { facilitator, supported: Mutex::default() }
    }

    fn last(&self) -> Option<Arc<Supported>> {
        lock(&self.supported).clone()
    }

    async fn ask(&self, headers: HeaderMap) -> Result<Response<Bytes>, BoxError> {
        let request = Outgoing { path: "supported", headers, ..Outgoing::default() };
        timeout(SUPPORTED_TIMEOUT, async { read(self.facilitator.send(request).await?).await }).await?
    }

    /// Asks for its list. If it gives none, its last one stands.
    async fn renew(&self) -> Result<Arc<Supported>, BoxError> {
        let listed = self.ask(HeaderMap::new()).await.and_then(|answer| {
            let listed = Supported::read(answer.body()).filter(|_| answer.status().is_success());
            listed.ok_or_else(|| format!("it answered {}, with no kinds", answer.status()).into())
        });
        let (host, port) = self.facilitator.address();
        match listed {
            Ok(listed) => Ok(lock(&self.supported).insert(Arc::new(listed)).clone()),
            Err(cause) => {
                let error = format!("{host}:{port} did not say what it supports: {cause}");
                self.last()
                    .inspect(|_| tracing::warn!(?error, "a facilitator's last list stands"))
                    .ok_or(error.into())
            }
        }
    }
}
