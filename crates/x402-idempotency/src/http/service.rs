//! The tower layers, and the service that both make.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    task::{Context, Poll},
};

use async_trait::async_trait;
use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use futures_util::future::BoxFuture;
use tower::{Layer, Service, ServiceExt, util::BoxCloneSyncService};

use super::{
    checkpoint::{Checkpoint, WithheldReply},
    request_body::read_message,
    serve::{serve_paid, serve_unpaid},
};
use crate::{
    base::lock,
    engine::{Endpoint, FreeRun, Outcome, Paywall},
    mcp::{ToolCall, is_mcp_client},
    purchase::NoAnswer,
    x402::has_payment,
};

type Handler = BoxCloneSyncService<Request, Response, Infallible>;

/// The plain layer. See [`Idempotency::layer`](crate::Idempotency::layer).
#[derive(Clone, Debug)]
pub struct IdempotencyLayer(pub(super) Arc<Endpoint>);

/// A paywall with the layer outside it and the checkpoint inside. See [`Guard::protect`](crate::guard::Guard::protect).
#[derive(Clone, derive_more::Debug)]
#[debug("GuardLayer {{ .. }}")]
pub struct GuardLayer<P> {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) paywall: P,
}

/// A paywall inside the layer, plain or guarded.
#[derive(Clone, derive_more::Debug)]
#[debug("IdempotencyService {{ .. }}")]
pub struct IdempotencyService<S> {
    paywall: S,
    endpoint: Arc<Endpoint>,
    /// The way round the paywall, for free runs. A plain route has none.
    handler: Option<Arc<Handler>>,
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = IdempotencyService<S>;

    fn layer(&self, paywall: S) -> Self::Service {
        IdempotencyService { paywall, endpoint: self.0.clone(), handler: None }
    }
}

impl<P, S> Layer<S> for GuardLayer<P>
where
    P: Layer<Checkpoint<S>>,
    S: Service<Request, Response = Response, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
{
    type Service = IdempotencyService<P::Service>;

    fn layer(&self, handler: S) -> Self::Service {
        let paywall = self.paywall.layer(Checkpoint { handler: handler.clone() });
        IdempotencyService {
            paywall,
            endpoint: self.endpoint.clone(),
            handler: Some(Arc::new(Handler::new(handler))),
        }
    }
}

impl<S> Service<Request> for IdempotencyService<S>
where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send> + Clone + Send + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.paywall.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let endpoint = self.endpoint.clone();
        if !has_payment(request.headers()) {
            let answering = self.paywall.call(request);
            return Box::pin(async move {
                Ok(serve_unpaid(&endpoint, Outcome::of(answering.await?)).await.into_response())
            });
        }
        // The one that was polled ready is the one to call.
        let unpolled = self.paywall.clone();
        let ready = Some(std::mem::replace(&mut self.paywall, unpolled)).into();
        Box::pin(respond(endpoint, Arc::new(TowerPaywall { ready, handler: self.handler.clone() }), request))
    }
}

async fn respond(
    endpoint: Arc<Endpoint>,
    paywall: Arc<dyn Paywall>,
    mut request: Request,
) -> Result<Response, Infallible> {
    let mut call = None;
    if endpoint.route.json_rpc && is_mcp_client(request.headers()) {
        match read_message(&endpoint, request.body_mut()).await {
            Ok((message, _)) => call = ToolCall::read(&message),
            Err(problem) => return Ok(problem.into_response()),
        }
    }
    Ok(match (serve_paid(endpoint, paywall, request, None).await, call) {
        (Err(problem), Some(call)) => problem.into_tool_error(&call),
        (answer, _) => answer.into_response(),
    })
}

struct TowerPaywall<S> {
    ready: Mutex<Option<S>>,
    handler: Option<Arc<Handler>>,
}

#[async_trait]
impl<S> Paywall for TowerPaywall<S>
where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send> + Send + 'static,
{
    async fn sell(&self, mut request: Request) -> Outcome {
        let Some(mut paywall) = lock(&self.ready).take() else { return Outcome::NoAnswer(NoAnswer::Down) };
        let withheld = self.handler.as_ref().map(|_| WithheldReply::default());
        if let Some(withheld) = &withheld {
            request.extensions_mut().insert(withheld.clone());
        }
        let Ok(response) = paywall.call(request).await;
        withheld.and_then(|withheld| withheld.take()).map_or_else(|| Outcome::of(response), Outcome::Failure)
    }

    async fn run_free(&self, request: Request) -> FreeRun {
        let Some(handler) = self.handler.as_deref().cloned() else { return FreeRun::Refused };
        let Ok(response) = handler.oneshot(request).await;
        FreeRun::Ran(Outcome::of(response))
    }
}
