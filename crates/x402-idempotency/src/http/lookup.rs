use std::{
    convert::Infallible,
    sync::{Arc, Once, atomic::Ordering},
    task::{self, Poll},
    time::Duration,
};

use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use http::{Method, Request, StatusCode, header, request::Parts};
use serde_json::json;
use tower::Service;

use super::render::unstored;
use crate::{
    engine::Context,
    purchase::{Naming, Problem, Record, Standing},
    store::Fetch,
    x402::{Receipt, find_identifier},
};

/// A service that tells a buyer where a purchase stands. It never shows the response.
///
/// `GET` with a `Payment-Identifier` header answers JSON:
///
/// | Field | |
/// |---|---|
/// | `outcome` | `settled`, `in_progress`, `unresolved` or `no_record` |
/// | `receipt` | the receipt, when settled |
/// | `remembers_seconds` | how far back `no_record` means that nothing was settled |
///
/// ```
/// # use x402_idempotency::{Idempotency, store::MemoryStore};
/// # let idempotency = Idempotency::new(MemoryStore::default());
/// let app: axum::Router = axum::Router::new().route_service("/outcome", idempotency.outcome_lookup());
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("OutcomeLookup {{ .. }}")]
pub struct OutcomeLookup {
    context: Arc<Context>,
    scope: Option<Naming>,
    missing_scope_error: Arc<Once>,
}

impl OutcomeLookup {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self { context, scope: None, missing_scope_error: Arc::new(Once::new()) }
    }

    /// Give it the [scope](crate::Route::scope) of the routes that it answers for. With any other,
    /// it says `no_record` of purchases that were paid. It finds those of routes with no scope too.
    ///
    /// If any route has a scope and the lookup has none, it vouches for nothing: it answers
    /// `remembers_seconds: 0`, and logs an error once. Where it answers only for routes with no scope,
    /// say so with `.scope(|_| None)`.
    #[must_use]
    pub fn scope(mut self, scope: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static) -> Self {
        self.scope = Some(Arc::new(scope));
        self
    }

    fn can_vouch(&self) -> bool {
        let lacks_scope = self.scope.is_none() && self.context.has_scoped_route.load(Ordering::Relaxed);
        if lacks_scope {
            self.missing_scope_error.call_once(|| {
                tracing::error!(
                    "a route has a scope and the outcome lookup has none, so its `no_record` proves nothing; \
                     give the lookup the same scope, or an empty one if it is for the other routes"
                );
            });
        }
        !lacks_scope
    }

    async fn answer(self, head: Parts) -> Result<Response, Problem> {
        if !matches!(head.method, Method::GET | Method::HEAD) {
            return Ok((StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "GET, HEAD")]).into_response());
        }
        let Context { store, settings, .. } = &*self.context;
        let identifier = find_identifier(None, &head.headers)?.ok_or_else(Problem::identifier_required)?;
        let scope = self.scope.as_ref().and_then(|scope| scope(&head));
        let mut entry =
            store.get(&identifier.key(&settings.namespace, scope.as_deref()), Fetch::Record).await?;
        if entry.is_none() && scope.is_some() {
            // The purchase may have been made on a route with no scope.
            entry = store.get(&identifier.key(&settings.namespace, None), Fetch::Record).await?;
        }
        // Read second, so that a wipe between the two shortens what is vouched for.
        let remembers = if self.can_vouch() { self.context.remembered().await? } else { Duration::ZERO };

        let mut answer = json!({ "outcome": "no_record", "remembers_seconds": remembers.as_secs() });
        if let Some(entry) = entry {
            let record = Record::decode(entry.record())?;
            if let Some(receipt) = record.receipt() {
                answer["receipt"] = json!(receipt.decode().as_ref().map(Receipt::as_json));
            }
            answer["outcome"] = match record.standing(entry.age()) {
                Standing::Settled => "settled",
                Standing::InProgress => "in_progress",
                Standing::Unresolved | Standing::Unproven => "unresolved",
            }
            .into();
        }
        Ok(unstored(StatusCode::OK, "application/json", answer.to_string()))
    }
}

impl<B> Service<Request<B>> for OutcomeLookup {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let answering = self.clone().answer(request.into_parts().0);
        Box::pin(async move { Ok(answering.await.into_response()) })
    }
}
