//! What a request has shown of its right to a purchase, and whether the route's policy is met.

use http::header::AUTHORIZATION;

use super::{
    differences::Differences,
    paid_request::{FoundBy, PaidRequest},
};
use crate::{
    base::Signals,
    engine::{handle::Purchase, incoming::Incoming, route::Policy},
    payment::lower_hex,
    purchase::{Asker, Charged, HandOver, Part, Problem, Record},
    store::Fetch,
    x402::{Verification, payment_in, verify_request},
};

/// Remembers what one request has shown, so that it asks the facilitator once.
#[derive(Default)]
pub(super) struct Admission {
    has_asked: bool,
    /// Whose new payment the facilitator has verified.
    proven_payer: Option<String>,
    /// Whether this request settled the payment that it sent again, which it therefore had before that was public.
    pub(super) has_settled: bool,
}

impl Admission {
    pub(super) fn asker(
        &self,
        request: &PaidRequest<'_>,
        record: &Record,
        differences: &Differences,
        is_same_caller: bool,
    ) -> Asker {
        let route = &request.incoming.endpoint.route;
        let has_secret = || is_same_caller && has_secret(request, record);
        let resender = || {
            let is_buyer = self.has_settled || route.replays_resent_payments || has_secret();
            if is_buyer { Asker::Buyer } else { Asker::Stranger }
        };
        match request.found_by {
            // The plain layer can verify nobody.
            FoundBy::Identifier(_) if request.incoming.endpoint.guard.is_none() => Asker::Buyer,
            FoundBy::Identifier(identifier)
                if !identifier.is_guessable(request.payment(), record.payer().as_deref()) =>
            {
                Asker::Buyer
            }
            FoundBy::Identifier(_) if request.has_payment_of(record) => resender(),
            FoundBy::Identifier(_) if has_secret() || self.is_payer_of(record) => Asker::Buyer,
            FoundBy::Identifier(_) => Asker::GuessableName,
            FoundBy::Key(_) if request.new_spend(record).is_some() => Asker::Buyer,
            FoundBy::HandOver { price, offer, .. } => Asker::HandOver(HandOver {
                prices: (!route.fingerprint.left_out.contains(&Part::Amount)).then_some((offer.price, price)),
                has_other_recipient: differences.has("recipient"),
                showings: offer.showings,
                idle: offer.idle,
                window: route.line.window,
            }),
            FoundBy::UsedAuthorization { is_verified: false } if !request.has_payment_of(record) => {
                Asker::OtherSignature
            }
            FoundBy::Key(_) | FoundBy::Authorization | FoundBy::UsedAuthorization { .. } => resender(),
        }
    }

    pub(super) async fn check(&mut self, request: &PaidRequest<'_>, record: &Record) -> Result<(), Problem> {
        let PaidRequest { incoming: Incoming { endpoint, .. }, key, .. } = request;
        let denied = |needs| Err(Problem::replay_denied(needs, record.charged()));
        if let Some(allowed) = &endpoint.route.replay_if
            && !allowed(
                request.head(),
                &Purchase { key: *key, payer: record.payer(), signals: Signals::default() },
            )
        {
            return denied("the seller's consent, which this request does not have");
        }
        match endpoint.route.policy {
            Policy::SamePayer => Ok(()),
            // With no identifier, a retry has already given the strongest proof that there is.
            _ if request.new_spend(record).is_some() => Ok(()),
            Policy::SamePayload if request.has_payment_of(record) => Ok(()),
            Policy::SamePayload => denied("the very payment that was first sent. Send that one again"),
            Policy::FreshProof => {
                self.prove(request, record).await.map_err(|problem| problem.charged(record.charged()))?;
                match self.is_payer_of(record) {
                    true => Ok(()),
                    false => denied(
                        "a new, unspent authorization from the same payer, which will not be settled. Sign one",
                    ),
                }
            }
        }
    }

    /// Has the facilitator say whose this request's payment is, if that is a new one.
    pub(super) async fn prove(&mut self, request: &PaidRequest<'_>, record: &Record) -> Result<(), Problem> {
        if !self.has_asked {
            // This writes nothing, so it may end with its buyer.
            request.incoming.signals.set_must_finish(false);
            let proven = payer_of_new_payment(request, record).await;
            request.incoming.signals.set_must_finish(true);
            (self.proven_payer, self.has_asked) = (proven?, true);
        }
        Ok(())
    }

    fn is_payer_of(&self, record: &Record) -> bool {
        let payers = self.proven_payer.as_ref().zip(record.payer());
        payers.is_some_and(|(proven, payer)| lower_hex(proven) == lower_hex(&payer))
    }
}

/// Whether the payment that a request sends again is still unspent, so that nobody has read it off the chain.
pub(super) async fn is_unspent(request: &PaidRequest<'_>, record: &Record) -> bool {
    !record.was_broadcast()
        && match (request.found_by, verify_request(request.payment(), record.proof_terms())) {
            (FoundBy::Identifier(_), Some(call)) => {
                matches!(verify(request, &call).await, Ok(Verification::Valid { .. }))
            }
            (found_by, _) => {
                matches!(found_by, FoundBy::Authorization | FoundBy::UsedAuthorization { is_verified: true })
            }
        }
}

/// Before version 4, a record knows of no credential but `Authorization`.
fn has_secret(request: &PaidRequest<'_>, record: &Record) -> bool {
    let has_authorization =
        || request.head().headers.get(AUTHORIZATION).is_some_and(|value| !value.is_empty());
    request.caller.has_secret()
        && (record.caller().is_some()
            || request.subject.scoped
            || (record.fingerprint().lists_credentials() && has_authorization()))
}

async fn payer_of_new_payment(request: &PaidRequest<'_>, record: &Record) -> Result<Option<String>, Problem> {
    let Some(call) = verify_request(request.payment(), record.proof_terms()) else { return Ok(None) };
    let Ok(spend) = payment_in(&call).and_then(|payment| payment.spend) else { return Ok(None) };
    // An authorization that was ever presented may be public, although it is not yet spent.
    if request.has_payment_of(record) {
        return Ok(None);
    }
    for key in spend.keys().chain(spend.former_keys()) {
        if request.incoming.endpoint.context.store.get(&key, Fetch::Record).await?.is_some() {
            return Ok(None);
        }
    }
    Ok(match verify(request, &call).await? {
        Verification::Valid { payer } if request.incoming.endpoint.route.policy == Policy::FreshProof => {
            payer
        }
        Verification::Valid { payer } => payer.or_else(|| payment_in(&call).ok()?.signer),
        Verification::Invalid => None,
    })
}

async fn verify(request: &PaidRequest<'_>, call: &str) -> Result<Verification, Problem> {
    let Some(guard) = &request.incoming.endpoint.guard else { return Ok(Verification::Invalid) };
    let answer = guard.call_verify(call, request.identifier()).await;
    Ok(Verification::of(&answer.map_err(|_| Problem::in_progress(Charged::Unknown))?))
}
