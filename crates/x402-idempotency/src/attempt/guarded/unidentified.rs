//! A payment with no identifier, on a route that lets those through.

use std::{convert::Infallible, sync::Arc};

use axum::response::Response;
use serde_json::Value;
use tokio::sync::Mutex;

use super::{
    super::endpoint::Endpoint,
    session::{CURRENT, Current},
};
use crate::{
    engine::{Charged, GuardCore, GuardError, Problem, refused_settlement, verify_and_bind},
    protocol::Payment,
};

pub(crate) struct Unidentified {
    guard: Arc<GuardCore>,
    endpoint: Arc<Endpoint>,
    /// Whether the authorization is bound, or else why it was refused.
    bound: Mutex<Result<bool, Problem>>,
}

/// Calls the paywall, marking the request so that a guard lets its payment through.
pub(crate) async fn pass_unidentified<F>(
    endpoint: &Arc<Endpoint>,
    paywall: impl FnOnce() -> F,
) -> Result<Response, Problem>
where
    F: Future<Output = Result<Response, Infallible>>,
{
    let answering = async move { paywall().await };
    let Some(protection) = &endpoint.protection else {
        let Ok(response) = answering.await;
        return Ok(response);
    };
    let unidentified = Arc::new(Unidentified {
        guard: protection.guard.clone(),
        endpoint: endpoint.clone(),
        bound: Mutex::new(Ok(false)),
    });
    let Ok(response) = CURRENT.scope(Current::Unidentified(unidentified.clone()), answering).await;
    let bound = unidentified.bound.lock().await.clone();
    bound.map(|_| response).map_err(|problem| problem.charged(Charged::None))
}

impl Unidentified {
    pub(super) fn guard(&self) -> &Arc<GuardCore> {
        &self.guard
    }

    pub(crate) async fn verify(&self, request: &str) -> Result<Value, GuardError> {
        if !self.endpoint.route.bind_unidentified {
            return self.guard.call_verify(request, None).await;
        }
        let mut bound = self.bound.lock().await;
        let mut refuse = |problem| {
            *bound = Err(problem);
            GuardError::Refused
        };
        let payment = Payment::in_request(request).map_err(|cause| refuse(cause.into()))?;
        let (answer, verified) =
            verify_and_bind(&self.guard, self.endpoint.route.deadline, request, &payment, None, refuse)
                .await?;
        if verified.is_some() {
            *bound = Ok(true);
        }
        Ok(answer)
    }

    pub(crate) async fn settle(&self, request: &str) -> Result<Value, GuardError> {
        if self.endpoint.route.bind_unidentified && !self.is_bound().await {
            let answer = self.verify(request).await?;
            if !self.is_bound().await {
                let payment = Payment::in_request(request).map_err(|_| GuardError::Refused)?;
                return Ok(refused_settlement(&answer, &payment));
            }
        }
        self.guard.call_settle(request, None).await
    }

    async fn is_bound(&self) -> bool {
        matches!(*self.bound.lock().await, Ok(true))
    }
}
