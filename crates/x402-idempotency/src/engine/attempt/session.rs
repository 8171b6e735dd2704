//! What the guard does, call by call, for one request. What it may do is decided in [`super::phase`].

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::response::Response;
use bytes::Bytes;
use http::Extensions;
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard, Notify};

use super::phase::{Phase, Settle};
use crate::{
    base::{Permit, Signals, body},
    engine::{
        binding::{SoleBindings, check_unspent},
        endpoint::Endpoint,
        guard::{GuardCore, GuardError},
        handle::Purchase,
        lease::{Lease, Recorded, WriteError},
        route::Policy,
    },
    payment::{Identifier, InvalidPayment, Payment, Protocol, Spend},
    purchase::{Caller, Charged, Origin, Presentation, Problem, Record, Sale, Settlement},
    x402::{
        Authorization, Receipt, ReceiptHeader, Verification, is_passed_call, payment_in, refused_settlement,
        requirements_in,
    },
};

/// How long past the time that the seller asked for an authorization may stay valid. A purchase whose settle answer is
/// lost can be unresolved for as long.
const MAX_EXTRA_VALIDITY: Duration = Duration::from_secs(31 * 24 * 60 * 60);

tokio::task_local! {
    /// The request whose paywall is running on this task.
    static CURRENT: Arc<GuardSession>;
}

pub(crate) struct GuardSession {
    guard: Arc<GuardCore>,
    endpoint: Arc<Endpoint>,
    /// Never set for a payment that an optional route lets through, which has no record.
    purchase: OnceLock<Owned>,
    traffic: Traffic,
    verified: OnceLock<Verified>,
    has_purchase: Notify,
    /// Whether the paywall's first call is held up until the request has its purchase, and whether that has come.
    holds_first_call: AtomicBool,
    was_called: AtomicBool,
    is_verifying: AtomicBool,
    has_passed_verify: AtomicBool,
    has_presented: AtomicBool,
    /// Locked across each facilitator call, so that they happen one at a time.
    observed: Mutex<Observed>,
}

pub(super) enum Traffic {
    /// If it has no purchase by the time that it is verified, the paywall is held up until the layer has found one.
    Purchase,
    /// An optional route lets it through. With what the ledger needs, if there is one.
    Unidentified(Option<Origin>),
    /// It cannot be protected, and its calls go round the session.
    Passed,
    /// It has no record, and is bound and booked at its calls.
    DeliveredElsewhere(Origin),
}

/// The purchase that a session's request owns.
pub(super) struct Owned {
    pub(super) lease: Lease,
    pub(super) identifier: Option<Identifier>,
    pub(super) caller: Caller,
    pub(super) signals: Signals,
    pub(super) is_head: bool,
    /// That of its request. The paywall's calls may be in another.
    pub(super) protocol: Protocol,
}

/// A payment that the facilitator has found valid, under the paywall's own terms.
#[derive(Clone)]
pub(crate) struct Verified {
    pub(crate) payer: Option<String>,
    pub(crate) spend: Spend,
    /// An amount that cannot be read counts as the highest.
    pub(crate) price: u128,
}

struct Observed {
    phase: Phase,
    /// What the last payment that the paywall asked about spends.
    spend: Option<Spend>,
    payer: Option<String>,
    bindings: SoleBindings,
    handler_ran: bool,
    staged: Option<(Bytes, Permit)>,
}

/// A handler's response, on its way to the paywall.
pub(crate) enum Staged {
    ForSale(Response),
    /// It is marked as failed, and nothing is charged yet.
    Failed(Response),
}

/// What a session has seen by the time that the paywall has answered.
pub(super) struct Closed {
    pub(super) phase: Phase,
    pub(super) spend: Option<Spend>,
    pub(super) bindings: SoleBindings,
    pub(super) staged: Option<Bytes>,
}

impl GuardSession {
    pub(super) fn new(guard: &Arc<GuardCore>, endpoint: &Arc<Endpoint>, traffic: Traffic) -> Arc<Self> {
        let binds = !matches!(traffic, Traffic::Unidentified(_)) || endpoint.route.bind_unidentified;
        let observed = Mutex::new(Observed {
            phase: if binds { Phase::Unverified } else { Phase::Unwatched },
            spend: None,
            payer: None,
            bindings: SoleBindings::default(),
            handler_ran: false,
            staged: None,
        });
        Arc::new(Self {
            guard: guard.clone(),
            endpoint: endpoint.clone(),
            purchase: OnceLock::new(),
            traffic,
            verified: OnceLock::new(),
            has_purchase: Notify::new(),
            holds_first_call: AtomicBool::new(false),
            was_called: AtomicBool::new(false),
            is_verifying: AtomicBool::new(false),
            has_passed_verify: AtomicBool::new(false),
            has_presented: AtomicBool::new(false),
            observed,
        })
    }

    /// The payment, once the paywall is being held up for its purchase.
    pub(super) fn verified(&self) -> Option<&Verified> {
        self.verified.get()
    }

    pub(super) fn own(&self, purchase: Owned) {
        _ = self.purchase.set(purchase);
        self.has_purchase.notify_one();
    }

    pub(super) fn hold_first_call(&self) {
        self.holds_first_call.store(true, Relaxed);
    }

    pub(super) fn was_called(&self) -> bool {
        self.was_called.load(Relaxed)
    }

    /// Whether it is waiting to hear if its payment is worth anything.
    pub(super) fn is_unproven(&self) -> bool {
        self.is_verifying.load(Relaxed) && !self.has_passed_verify()
    }

    /// Whether the paywall has heard that the payment is valid, so that the handler may have begun.
    pub(super) fn has_passed_verify(&self) -> bool {
        self.has_passed_verify.load(Relaxed)
    }

    pub(super) fn has_presented(&self) -> bool {
        self.has_presented.load(Relaxed)
    }

    /// The session of the request on this task, if that is inside `guard`.
    pub(crate) fn current(guard: &Arc<GuardCore>) -> Result<Arc<Self>, GuardError> {
        let session = CURRENT.try_with(Arc::clone).ok().filter(|session| Arc::ptr_eq(&session.guard, guard));
        session.ok_or(GuardError::Unprotected).inspect_err(|error| tracing::error!("{error}"))
    }

    /// Whether a call goes round the session of the request on this task, if there is one.
    pub(crate) fn lets_pass(request: &str) -> bool {
        CURRENT.try_with(|session| matches!(session.traffic, Traffic::Passed)).unwrap_or(true)
            && is_passed_call(request)
    }

    /// Makes this the session that the guard's calls are about, while `paywall` runs.
    pub(super) fn around<F: Future>(
        self: &Arc<Self>,
        paywall: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), paywall)
    }

    /// Refuses any later call.
    pub(super) async fn close(&self) -> Closed {
        let Observed { phase, spend, bindings, staged, .. } = &mut *self.observed.lock().await;
        // Delivery takes a permit of its own.
        let staged = staged.take().map(|(bytes, _permit)| bytes);
        Closed {
            phase: std::mem::replace(phase, Phase::Closed),
            spend: *spend,
            bindings: std::mem::take(bindings),
            staged,
        }
    }

    pub(crate) async fn verify(&self, request: &str) -> Result<Value, GuardError> {
        let observed = &mut *self.begin_call().await;
        let answer = match observed.phase {
            Phase::Unwatched => self.guard.call_verify(request, None).await,
            _ if observed.phase.may_verify() => self.verify_and_bind(observed, request).await,
            _ => Err(GuardError::Refused),
        };
        self.has_passed_verify.fetch_or(matches!(observed.phase, Phase::Verified(_)), Relaxed);
        answer
    }

    pub(crate) async fn settle(&self, request: &str) -> Result<Value, GuardError> {
        let observed = &mut *self.begin_call().await;
        let payment = payment_in(request);
        let spends = payment.as_ref().ok().and_then(|payment| payment.spend.ok()).map(|spend| spend.key);
        if observed.phase.on_settle(spends) == Settle::VerifyFirst {
            let answer = self.verify_and_bind(observed, request).await?;
            if let (Settle::VerifyFirst, Ok(payment)) = (observed.phase.on_settle(spends), &payment) {
                return Ok(refused_settlement(&answer, payment));
            }
        }
        match (observed.phase.on_settle(spends), self.purchase.get(), payment) {
            (Settle::Refuse | Settle::VerifyFirst, ..) => Err(GuardError::Refused),
            (_, None, _) => self.present_with_no_record(request).await,
            (_, _, Err(cause)) => Err(observed.phase.stop(cause.into())),
            (Settle::Present, Some(purchase), Ok(payment)) => {
                self.pin(purchase, observed, request, &payment).await?;
                self.present(purchase, observed, request, &payment).await
            }
            (Settle::PresentAgain, Some(purchase), Ok(payment)) => {
                let pinned = pin_again(&purchase.lease, &payment).await.ok_or(GuardError::Refused)?;
                self.present(purchase, observed, &pinned, &payment).await
            }
        }
    }

    /// Whether the handler may run.
    pub(crate) async fn enter_handler(&self, extensions: &mut Extensions) -> bool {
        let mut observed = self.observed.lock().await;
        observed.handler_ran = true;
        if let Some(Owned { lease, signals, .. }) = self.purchase.get() {
            extensions.insert(Purchase {
                key: lease.key,
                payer: observed.payer.clone(),
                signals: signals.clone(),
            });
        }
        observed.phase.may_run_handler()
    }

    /// Keeps a copy of a response that is yet to be paid for, for the write before settle.
    pub(crate) async fn stage(&self, mut response: Response) -> Result<Staged, axum::Error> {
        ReceiptHeader::strip(response.headers_mut());
        let Endpoint { route, context, .. } = &*self.endpoint;
        // An inner router may have emptied a HEAD response, or may not; producing it again is simpler.
        let is_wanted = self.observed.lock().await.phase.may_verify()
            && self.purchase.get().is_some_and(|purchase| !purchase.is_head)
            && !response.status().is_informational();
        let permit = body::reserve(response.body(), route.max_response_bytes, &context.limits.response_bytes);
        let (Some(permit), true, Some(Owned { signals, caller, .. })) =
            (permit, is_wanted, self.purchase.get())
        else {
            return Ok(Staged::ForSale(response));
        };
        let (head, content) = response.into_parts();
        let whole = body::read(content).await?;
        if signals.has_failed() {
            return Ok(Staged::Failed(Response::from_parts(head, whole.into_body())));
        }
        let mut headers = head.headers.clone();
        self.guard.facilitator.finish_response(&mut headers);
        self.observed.lock().await.staged =
            Some((self.endpoint.encode(head.status, &headers, &whole, caller), permit));
        Ok(Staged::ForSale(Response::from_parts(head, whole.into_body())))
    }

    async fn begin_call(&self) -> MutexGuard<'_, Observed> {
        let observed = self.observed.lock().await;
        self.was_called.store(true, Relaxed);
        if self.holds_first_call.load(Relaxed) && self.purchase.get().is_none() {
            self.has_purchase.notified().await;
        }
        observed
    }

    /// Returns the facilitator's answer, and binds the authorization if that says it is valid.
    async fn verify_and_bind(&self, observed: &mut Observed, request: &str) -> Result<Value, GuardError> {
        let Observed { phase, spend: last_spend, payer, bindings, handler_ran, .. } = observed;
        let Endpoint { context, route, .. } = &*self.endpoint;
        let key = || self.purchase.get().map(|owned| owned.lease.key);
        let identifier = self.purchase.get().and_then(|owned| owned.identifier.as_ref());
        let payment = payment_in(request).map_err(|cause| phase.stop(cause.into()))?;
        let spend = self.admit(&payment).map_err(|problem| phase.stop(problem))?;
        *last_spend = Some(spend);
        if !matches!(phase, Phase::Verified(_)) {
            *phase = Phase::Unreachable;
        }
        self.is_verifying.store(!*handler_ran, Relaxed);
        let answer = self.guard.call_verify(request, identifier).await;
        self.is_verifying.store(false, Relaxed);
        let answer = answer?;
        if matches!(phase, Phase::Unreachable) {
            *phase = Phase::Unverified;
        }
        let lacks_purchase = matches!(self.traffic, Traffic::Purchase) && key().is_none();
        let Verification::Valid { payer: named } = Verification::of(&answer) else {
            // Otherwise the layer looks for the purchase that the authorization was spent on.
            if !lacks_purchase {
                check_unspent(context, spend, key()).await.map_err(|problem| phase.stop(problem))?;
            }
            return Ok(answer);
        };
        if lacks_purchase {
            let price = payment.amount.as_ref().and_then(|amount| amount.parse().ok()).unwrap_or(u128::MAX);
            _ = self.verified.set(Verified {
                payer: named.clone().or_else(|| payment.signer.clone()),
                spend,
                price,
            });
            self.has_purchase.notified().await;
        }
        bindings.bind(context, route.deadline, spend, key()).await.map_err(|problem| phase.stop(problem))?;
        // All payments with no record share one holder, and a buyer can choose to be one of these.
        if matches!(self.traffic, Traffic::DeliveredElsewhere(_)) && !bindings.has(spend) {
            return Err(phase.stop(Problem::authorization_reused(Charged::Unknown)));
        }
        *payer = named.or_else(|| payment.payer.clone());
        *phase = Phase::Verified(spend.key);
        Ok(answer)
    }

    /// What the payment spends, if a guard can take it.
    fn admit(&self, payment: &Payment) -> Result<Spend, Problem> {
        // The buyer has named terms of the other class than the seller's.
        if payment.is_passed || matches!(self.traffic, Traffic::Passed) {
            return Err(Problem::unsupported(InvalidPayment(
                "the seller does not offer its scheme or its flow",
            )));
        }
        let spend = payment.spend.map_err(Problem::unsupported)?;
        let latest = self.endpoint.context.now().saturating_add(MAX_EXTRA_VALIDITY).as_secs();
        match spend.expires_at {
            Some(expiry) if expiry > latest.saturating_add(payment.asked_validity) => {
                Err(Problem::valid_too_long(MAX_EXTRA_VALIDITY))
            }
            _ => Ok(spend),
        }
    }

    /// The write before money moves. If it fails or is in doubt, nothing is presented.
    async fn pin(
        &self,
        purchase: &Owned,
        observed: &mut Observed,
        request: &str,
        payment: &Payment,
    ) -> Result<(), GuardError> {
        let is_guessable = || {
            purchase.identifier.as_ref().is_some_and(|it| it.is_guessable(payment, observed.payer.as_deref()))
        };
        let needs_terms = purchase.protocol != Protocol::X402V2
            && (self.endpoint.route.policy == Policy::FreshProof || is_guessable());
        let presentation = Presentation {
            request: request.to_owned(),
            payer: observed.payer.clone(),
            settled_first: !observed.handler_ran,
            proof_terms: requirements_in(request).filter(|_| needs_terms).map(String::from),
        };
        let staged = observed.staged.as_ref().map(|(bytes, _)| bytes);
        let written = purchase.lease.write_ahead(|record| record.pin_request(presentation), staged).await;
        written.map_err(|error| match error {
            WriteError::Lost => observed.phase.stop(Problem::in_progress(Charged::Unknown)),
            WriteError::Store(error) => observed.phase.stop(error.into()),
        })
    }

    async fn present_with_no_record(&self, request: &str) -> Result<Value, GuardError> {
        self.has_presented.store(true, Relaxed);
        let answer = self.guard.call_settle(request, None).await?;
        if let Traffic::Unidentified(Some(origin)) | Traffic::DeliveredElsewhere(origin) = &self.traffic {
            let (paid, receipt) = (Authorization::from_request(request), Receipt::new(answer.clone()));
            let unprotected = matches!(self.traffic, Traffic::DeliveredElsewhere(_));
            self.endpoint
                .book_unidentified(origin.clone(), paid, &receipt, |sale| Sale { unprotected, ..sale });
        }
        Ok(answer)
    }

    async fn present(
        &self,
        Owned { lease, identifier, signals, .. }: &Owned,
        observed: &mut Observed,
        request: &str,
        payment: &Payment,
    ) -> Result<Value, GuardError> {
        // Set first, because the paywall can drop this call.
        observed.phase = Phase::InDoubt { may_repeat: false };
        self.has_presented.store(true, Relaxed);
        signals.set_may_give_way(false);
        let may_repeat = lease.with_record(|record| self.endpoint.route.may_present_again(record)).await;
        observed.phase = Phase::InDoubt { may_repeat };
        let answer = self.guard.call_settle(request, identifier.as_ref()).await?;
        match lease.with_record(|record| record.apply_settle_answer(Receipt::new(answer.clone()))).await {
            Ok(Settlement::Succeeded(receipt)) => {
                let receipt = ReceiptHeader::new(&receipt, payment.protocol);
                lease.note_paid(receipt, payment.digest, observed.payer.clone(), false).await;
                observed.phase = Phase::Settled;
                // After the handler, the payment is written together with the response.
                if !observed.handler_ran && matches!(lease.write_paid().await, Ok(Recorded::Theirs(_))) {
                    observed.phase = Phase::Overtaken;
                }
            }
            Ok(Settlement::Refused) => observed.phase = Phase::Refused,
            Ok(Settlement::Unknown) | Err(_) => {}
        }
        Ok(answer)
    }
}

/// The pinned request, if it is for this payment and one more presentation of it is written.
async fn pin_again(lease: &Lease, payment: &Payment) -> Option<String> {
    let pinned = lease.with_record(|record| {
        record.settle_request().filter(|_| record.payment() == Some(payment.digest)).map(String::from)
    });
    let pinned = pinned.await?;
    lease.write_ahead(Record::present_again, None).await.ok().map(|()| pinned)
}
