//! Who may have a replay or a recovery.

use super::paid_request::PaidRequest;
use crate::{
    attempt::Mode,
    base::Signals,
    engine::{GuardCore, Problem, Verification},
    protocol::{Payment, lower_hex},
    record::Record,
    route::Policy,
    store::Fetch,
    wire::Purchase,
};

/// Remembers whose fresh proof was verified, so that one request asks the facilitator once.
#[derive(Default)]
pub(super) struct Admission {
    proven_payer: Option<String>,
}

impl Admission {
    pub(super) async fn check(&mut self, request: &PaidRequest<'_>, record: &Record) -> Result<(), Problem> {
        let (PaidRequest { endpoint, key, .. }, payment) = (request, request.payment());
        let denied = |needs| Err(Problem::replay_denied(needs, record.charged()));
        if let Some(allowed) = &endpoint.route.replay_if
            && !allowed(
                request.head(),
                &Purchase { key: *key, payer: record.payer(), signals: Signals::default() },
            )
        {
            return denied("the seller's consent, which this request does not have");
        }
        match (endpoint.route.policy, &endpoint.mode) {
            (Policy::SamePayer, _) => Ok(()),
            // With no identifier, a retry has already given the strongest proof that there is.
            _ if request.new_spend(record).is_some() => Ok(()),
            (Policy::SamePayload, _) if record.payment() == Some(payment.digest()) => Ok(()),
            (Policy::FreshProof, Mode::Guarded(protection)) => {
                if self.proven_payer.is_none() {
                    // This writes nothing, so it may end with its buyer.
                    request.signals.set_must_finish(false);
                    let proven = prove(request, &protection.guard, record).await;
                    request.signals.set_must_finish(true);
                    self.proven_payer = proven.map_err(|problem| problem.charged(record.charged()))?;
                }
                match (&self.proven_payer, record.payer()) {
                    (Some(proven), Some(payer)) if lower_hex(proven) == lower_hex(&payer) => Ok(()),
                    _ => denied(
                        "a new, unspent authorization from the same payer, which will not be settled. Sign one",
                    ),
                }
            }
            _ => denied("the very payment that was first sent. Send that one again"),
        }
    }
}

/// The payer of this request's authorization, if that is new and the facilitator verifies it and
/// names them.
async fn prove(
    request: &PaidRequest<'_>,
    guard: &GuardCore,
    record: &Record,
) -> Result<Option<String>, Problem> {
    let (endpoint, payment) = (request.endpoint, request.payment());
    let Some(call) = payment.verify_request(record.proof_terms()) else { return Ok(None) };
    let Ok(spend) = Payment::in_request(&call).and_then(|payment| payment.spend()) else { return Ok(None) };
    // An authorization that was ever presented may be public, although it is not yet spent.
    if record.payment() == Some(payment.digest()) {
        return Ok(None);
    }
    for key in spend.keys() {
        if endpoint.context.store.get(&key, Fetch::Record).await?.is_some() {
            return Ok(None);
        }
    }
    let answer = guard.call_verify(&call, request.identifier()).await;
    match Verification::of(&answer.map_err(|_| Problem::in_progress(record.charged()))?) {
        Verification::Valid { payer } => Ok(payer),
        Verification::Invalid => Ok(None),
    }
}
