//! Who may have a replay or a recovery.

use super::claim::PaidRequest;
use crate::{
    engine::{GuardCore, Problem, verified_payer},
    protocol::{Payment, Term, lower_hex},
    record::Record,
    route::{Policy, RouteSettings},
    store::Fetch,
    wire::Purchase,
};

/// Remembers whose fresh proof was verified, so that one request asks the facilitator once.
#[derive(Default)]
pub(super) struct Admission {
    proven_payer: Option<String>,
}

impl Admission {
    /// Whether the route asks for more than the identifier and the fingerprint.
    pub(super) fn is_needed(route: &RouteSettings) -> bool {
        route.policy != Policy::SamePayer || route.replay_if.is_some()
    }

    pub(super) async fn check(&mut self, incoming: &PaidRequest<'_>, record: &Record) -> Result<(), Problem> {
        let PaidRequest { endpoint, subject, key, .. } = incoming;
        if let Some(allowed) = &endpoint.route.replay_if
            && !allowed(subject.head, &Purchase { key: *key, payer: payer_of(record) })
        {
            return Err(Problem::replay_denied(
                "the seller's consent, which this request does not have",
                record,
            ));
        }
        match (endpoint.route.policy, &endpoint.protection) {
            (Policy::SamePayer, _) => Ok(()),
            (Policy::SamePayload, _) if record.payment() == Some(subject.payment.digest()) => Ok(()),
            (Policy::FreshProof, Some(protection)) => {
                Box::pin(self.check_proof(incoming, &protection.guard, record)).await
            }
            _ => Err(Problem::replay_denied(
                "the very payment that was first sent. Send that one again",
                record,
            )),
        }
    }

    async fn check_proof(
        &mut self,
        incoming: &PaidRequest<'_>,
        guard: &GuardCore,
        record: &Record,
    ) -> Result<(), Problem> {
        if self.proven_payer.is_none() {
            self.proven_payer =
                prove(incoming, guard, record).await.map_err(|problem| problem.charged(record.into()))?;
        }
        match (&self.proven_payer, payer_of(record)) {
            (Some(proven), Some(payer)) if lower_hex(proven.as_bytes()) == lower_hex(payer.as_bytes()) => {
                Ok(())
            }
            _ => Err(Problem::replay_denied(
                "a new, unspent authorization from the same payer, which will not be settled. Sign one",
                record,
            )),
        }
    }
}

/// The payer of this request's authorization, if that is new and the facilitator verifies it.
async fn prove(
    incoming: &PaidRequest<'_>,
    guard: &GuardCore,
    record: &Record,
) -> Result<Option<String>, Problem> {
    let PaidRequest { endpoint, subject, .. } = incoming;
    let request = subject.payment.verify_request(record.proof_terms.as_deref());
    let Some((request, spend)) = request.and_then(|request| {
        let spend = Payment::in_request(&request).ok()?.spend().ok()?;
        Some((request, spend))
    }) else {
        return Ok(None);
    };
    // An authorization that was ever presented may be public, although it is not yet spent.
    if record.payment() == Some(subject.payment.digest())
        || endpoint.context.store.get(&spend.key, Fetch::Record).await?.is_some()
    {
        return Ok(None);
    }
    let answer = guard.call_verify(&request, Some(subject.identifier)).await;
    let answer = answer.map_err(|_| Problem::in_progress(record.into()))?;
    Ok(verified_payer(&answer, subject.payment).flatten())
}

/// A purchase that the plain layer pinned has only the payer that its payment claims.
fn payer_of(record: &Record) -> Option<String> {
    record
        .payer
        .clone()
        .or_else(|| record.pinned()?.source.payment().ok()?.term(Term::Payer).map(String::from))
}
