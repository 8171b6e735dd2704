//! What the guard does, call by call, for one attempt at a purchase.

use std::sync::Arc;

use axum::response::Response;
use bytes::Bytes;
use http::Extensions;
use serde_json::Value;
use tokio::sync::Mutex;

use super::{
    super::{endpoint::Endpoint, owner::Attempt},
    unidentified::Unidentified,
};
use crate::{
    base::{Permit, body},
    engine::{
        Charged, GuardCore, GuardError, Lease, Problem, Recorded, Verified, WriteError, refused_settlement,
        verify_and_bind,
    },
    protocol::{Identifier, Payment, Receipt, ReceiptHeader},
    record::{Record, SavedResponse, Settlement, Source},
    route::Policy,
    wire::Purchase,
};

#[derive(Clone)]
pub(crate) struct GuardSession(Arc<Inner>);

struct Inner {
    guard: Arc<GuardCore>,
    endpoint: Arc<Endpoint>,
    lease: Lease,
    identifier: Identifier,
    is_head: bool,
    /// Locked across each facilitator call, so that they happen one at a time.
    progress: Mutex<Progress>,
}

/// What the guard has seen of an attempt.
#[derive(Default)]
pub(crate) struct Progress {
    verified: Option<Verified>,
    handler_ran: bool,
    pub(crate) staged: Option<(Bytes, Permit)>,
    /// `None` until the payment is presented.
    pub(crate) settlement: Option<Settlement>,
    /// Why the guard stopped the attempt. The buyer gets this, not the paywall's answer.
    pub(crate) problem: Option<Problem>,
    closed: bool,
}

impl Progress {
    fn is_over(&self) -> bool {
        self.closed || self.problem.is_some()
    }

    fn stop(&mut self, problem: Problem) -> GuardError {
        self.problem = Some(problem);
        GuardError::Refused
    }

    fn payer(&self) -> Option<String> {
        self.verified.as_ref()?.payer.clone()
    }
}

impl GuardSession {
    pub(crate) fn new(attempt: &Attempt<'_>, guard: &Arc<GuardCore>, identifier: &Identifier) -> Self {
        Self(Arc::new(Inner {
            guard: guard.clone(),
            endpoint: attempt.endpoint.clone(),
            lease: attempt.lease.clone(),
            identifier: identifier.clone(),
            is_head: attempt.is_head,
            progress: Mutex::default(),
        }))
    }

    /// Makes this the attempt that the guard's calls are about, while `paywall` runs.
    pub(crate) fn around<F: Future>(&self, paywall: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(Current::Purchase(self.clone()), paywall)
    }

    /// Ends the attempt, and refuses any call that comes later.
    pub(crate) async fn close(&self) -> Progress {
        std::mem::replace(
            &mut *self.0.progress.lock().await,
            Progress { closed: true, ..Progress::default() },
        )
    }

    pub(super) fn guard(&self) -> &Arc<GuardCore> {
        &self.0.guard
    }

    pub(crate) async fn verify(&self, request: &str) -> Result<Value, GuardError> {
        let mut progress = self.0.progress.lock().await;
        if progress.is_over() || progress.settlement.is_some() {
            return Err(GuardError::Refused);
        }
        let payment = Payment::in_request(request).map_err(|cause| progress.stop(cause.into()))?;
        self.verify_and_bind(&mut progress, request, &payment).await
    }

    pub(crate) async fn settle(&self, request: &str) -> Result<Value, GuardError> {
        let mut progress = self.0.progress.lock().await;
        if progress.is_over()
            || matches!(progress.settlement, Some(Settlement::Succeeded(_) | Settlement::Refused))
        {
            return Err(GuardError::Refused);
        }
        let payment = Payment::in_request(request).map_err(|cause| progress.stop(cause.into()))?;
        let spends = payment.spend().ok().map(|spend| spend.key);
        let is_verified = |progress: &Progress| {
            progress.verified.as_ref().is_some_and(|verified| Some(verified.spends) == spends)
        };

        if progress.settlement.is_some() {
            let pinned = self.pin_again(&payment).await.ok_or(GuardError::Refused)?;
            return self.present(&mut progress, &pinned, &payment).await;
        }
        // Junk and spent authorizations must not get as far as being pinned.
        if !is_verified(&progress) {
            let answer = self.verify_and_bind(&mut progress, request, &payment).await?;
            if !is_verified(&progress) {
                return Ok(refused_settlement(&answer, &payment));
            }
        }
        self.pin(&mut progress, request, &payment).await?;
        self.present(&mut progress, request, &payment).await
    }

    /// Whether the handler may run.
    pub(crate) async fn enter_handler(&self, extensions: &mut Extensions) -> bool {
        let mut progress = self.0.progress.lock().await;
        progress.handler_ran = true;
        extensions.insert(Purchase { key: self.0.lease.key(), payer: progress.payer() });
        !progress.is_over() && !matches!(progress.settlement, Some(Settlement::Refused | Settlement::Unknown))
    }

    /// Keeps a copy of a response that is yet to be paid for, for the write before settle.
    pub(crate) async fn stage(&self, response: Response) -> Result<Response, axum::Error> {
        let Endpoint { route, context, .. } = &*self.0.endpoint;
        let is_paid = self.0.progress.lock().await.settlement.is_some();
        let permit = body::reserve(response.body(), route.max_response_bytes, &context.response_bytes);
        // An inner router may have emptied a HEAD response, or may not; producing it again is simpler.
        let Some(permit) =
            permit.filter(|_| !is_paid && !self.0.is_head && !response.status().is_informational())
        else {
            return Ok(response);
        };
        let (head, content) = response.into_parts();
        let whole = body::read(content).await?;
        let mut headers = head.headers.clone();
        self.0.guard.facilitator().finish_response(&mut headers);
        let staged = SavedResponse::encode(head.status, &headers, &whole, &route.filter);
        self.0.progress.lock().await.staged = Some((staged, permit));
        Ok(Response::from_parts(head, whole.into_body()))
    }

    async fn verify_and_bind(
        &self,
        progress: &mut Progress,
        request: &str,
        payment: &Payment<'_>,
    ) -> Result<Value, GuardError> {
        let Inner { guard, endpoint, lease, identifier, .. } = &*self.0;
        let purchase = Some((lease.key(), identifier));
        let refuse = |problem| progress.stop(problem);
        let (answer, verified) =
            verify_and_bind(guard, endpoint.route.deadline, request, payment, purchase, refuse).await?;
        if verified.is_some() {
            progress.verified = verified;
        }
        Ok(answer)
    }

    /// The write before money moves. If it fails or is in doubt, nothing is presented.
    async fn pin(
        &self,
        progress: &mut Progress,
        request: &str,
        payment: &Payment<'_>,
    ) -> Result<(), GuardError> {
        let needs_terms = payment.is_v1() && self.0.endpoint.route.policy == Policy::FreshProof;
        let change = |record: &mut Record| {
            record.payer = progress.payer();
            record.settled_first = !progress.handler_ran;
            record.proof_terms = Payment::requirements_in(request).filter(|_| needs_terms).map(String::from);
            record.pin(Source::SettleRequest(request.to_owned()));
        };
        let staged = progress.staged.as_ref().map(|(bytes, _)| bytes.clone());
        self.0.lease.write_ahead(change, staged).await.map_err(|error| match error {
            WriteError::Lost => progress.stop(Problem::in_progress(Charged::Unknown)),
            WriteError::Store(error) => progress.stop(error.into()),
        })
    }

    /// A paywall that retries may present the pinned request once more, and no other.
    async fn pin_again(&self, payment: &Payment<'_>) -> Option<String> {
        let pinned = self.0.lease.with_record(|record| match &record.pinned()?.source {
            Source::SettleRequest(request) if record.payment() == Some(payment.digest()) => {
                Some(request.clone())
            }
            _ => None,
        });
        let pinned = pinned.await?;
        self.0.lease.write_ahead(Record::present_again, None).await.ok().map(|()| pinned)
    }

    async fn present(
        &self,
        progress: &mut Progress,
        request: &str,
        payment: &Payment<'_>,
    ) -> Result<Value, GuardError> {
        let Inner { guard, lease, identifier, .. } = &*self.0;
        // Set first, because the paywall can drop this call.
        progress.settlement = Some(Settlement::Unknown);
        let answer = guard.call_settle(request, Some(identifier)).await?;
        let settlement =
            lease.with_record(|record| record.apply_settle_answer(Some(Receipt::new(answer.clone())))).await;
        if let Settlement::Succeeded(receipt) = &settlement {
            let receipt = ReceiptHeader::new(receipt, payment.is_v1());
            lease.note_paid(receipt, payment.digest(), progress.payer(), false).await;
        }
        // After the handler, the payment is written together with the response.
        let writes_now = matches!(settlement, Settlement::Succeeded(_)) && !progress.handler_ran;
        progress.settlement = Some(settlement);
        if writes_now && matches!(lease.write_paid().await, Ok(Recorded::Theirs(_))) {
            progress.problem = Some(Problem::in_progress(Charged::Settled));
        }
        Ok(answer)
    }
}

tokio::task_local! {
    /// The request whose paywall is running on this task.
    pub(super) static CURRENT: Current;
}

#[derive(Clone)]
pub(crate) enum Current {
    Purchase(GuardSession),
    Unidentified(Arc<Unidentified>),
}

impl Current {
    pub(crate) fn of(guard: &Arc<GuardCore>) -> Result<Current, GuardError> {
        let is_ours = |current: &Current| match current {
            Current::Purchase(session) => Arc::ptr_eq(session.guard(), guard),
            Current::Unidentified(unidentified) => Arc::ptr_eq(unidentified.guard(), guard),
        };
        CURRENT.try_with(Current::clone).ok().filter(is_ours).ok_or_else(|| {
            tracing::error!("{}", GuardError::Unprotected);
            GuardError::Unprotected
        })
    }
}
