//! Finds the purchase for a payment that has no identifier.
//!
//! The paywall runs as far as verify, which proves the payer, and is held there. The payment then makes a
//! purchase of its own, or is a retry of an earlier one, and the paywall is dropped.

use std::sync::Arc;

use tracing::Instrument;

use super::{
    hand_over::{StockBuyer, span},
    unverified::may_be_owed,
};
use crate::{
    base::Key,
    engine::{
        attempt::{PaywallRun, Verified, Verifying},
        binding::bound_to,
        claim::{Decision, FoundBy},
        endpoint::Endpoint,
        guard::GuardCore,
        incoming::Incoming,
        paywall::{Answer, Outcome},
    },
    payment::Spend,
    purchase::{Caller, Charged, NoAnswer, Problem, Record, Refusal, SafeRetry, Subject, Unnamed},
    store::Fetch,
};

pub(super) async fn serve_by_payer(incoming: Incoming<'_>, key: Option<&str>) -> Answer {
    let Endpoint { context, guard, .. } = &**incoming.endpoint;
    let Some(guard) = guard else { return Err(Problem::identifier_required()) };
    let scope = incoming.endpoint.scope(incoming.head);
    let subject = incoming.subject("", scope.is_some());
    let names = &Unnamed::new(&subject, &context.settings.namespace, scope.as_deref(), key);
    let subject = Subject { salt: &names.salt, ..subject };
    let buyer = StockBuyer { incoming, subject, caller: &Caller::of(&subject, key.is_none()), names };
    let mut retry = safe_retry(incoming.endpoint, key);
    buyer.answer(guard, &mut retry).await.map_err(|problem| problem.for_stock_buyer(retry))
}

pub(super) fn safe_retry(endpoint: &Endpoint, key: Option<&str>) -> SafeRetry {
    match key {
        Some(_) => SafeRetry::Key(endpoint.context.settings.record_ttl),
        None => SafeRetry::Request(endpoint.route.line.window),
    }
}

impl StockBuyer<'_> {
    async fn answer(&self, guard: &Arc<GuardCore>, retry: &mut SafeRetry) -> Answer {
        let Incoming { endpoint, payment, .. } = self.incoming;
        let request = match &payment.payer {
            None if self.names.has_key() => self.incoming.request(),
            payer => self.incoming.request_for(self.own_key(payer.as_deref())),
        };
        let (mut was_refused, verifying) =
            (false, PaywallRun::new(self.incoming, guard, request).verify().await);
        let (refusal, spend, is_verified) = match verifying {
            Verifying::Valid(run, verified) => match self.buy(run, &verified, retry).await {
                Err(problem) if problem.refusal == Refusal::AuthorizationReused => {
                    (Err(problem), Some(verified.spend), true)
                }
                answer => return answer,
            },
            Verifying::Unguarded(outcome) => {
                *retry = SafeRetry::Payment;
                // Nothing proved the payer, so only its authorization names the purchase.
                let own = self.paid_request(self.own_key(None), FoundBy::Authorization);
                return own.record_unguarded(outcome).instrument(span(own.key)).await;
            }
            Verifying::NotReached(Outcome::NoAnswer(cause)) => return Err(self.explain(cause).await?),
            Verifying::NotReached(outcome) | Verifying::Answered(Ok(outcome @ Outcome::Goods(_)), _) => {
                return outcome.pass(Charged::None);
            }
            // Until the payer is proven, nothing is said of the purchase that a key names.
            Verifying::Answered(Err(problem), spend)
                if self.names.has_key() && problem.refusal == Refusal::FacilitatorUnavailable =>
            {
                (Err(problem.charged(Charged::Unknown)), spend, false)
            }
            Verifying::Answered(refusal, spend) => {
                was_refused = refusal.is_ok() && spend.is_some();
                (refusal.and_then(|outcome| outcome.pass(Charged::None)), spend.or(payment.spend.ok()), false)
            }
        };
        // The payment may have been refused because it has been used, and then its buyer must not pay again.
        let Some(spend) = spend else { return refusal };
        if let Some(key) = self.purchase_of(spend).await? {
            let resent = self.paid_request(key, FoundBy::UsedAuthorization { is_verified });
            match resent.claim().instrument(span(key)).await? {
                Decision::Nothing => {}
                decision => return resent.serve(decision, None).instrument(span(key)).await,
            }
        }
        // Or because an earlier one has emptied the wallet.
        match payment.payer.as_ref().filter(|_| was_refused) {
            Some(payer) if may_be_owed(endpoint, self.names, payer).await? => {
                Err(Problem::unverified_retry())
            }
            _ => refusal,
        }
    }

    /// For an app that gave no answer, and no call. A payment that was used before must not be called uncharged, and
    /// nor must the purchase that a key names.
    async fn explain(&self, cause: NoAnswer) -> Result<Problem, Problem> {
        if let Ok(spend) = self.incoming.payment.spend
            && let Some(key) = self.purchase_of(spend).await?
            && let charged @ (Charged::Unknown | Charged::Settled) =
                self.incoming.endpoint.context.charged(&key).await
        {
            return Ok(Problem { is_resent: true, ..Problem::in_progress(charged).caused_by(cause) });
        }
        Ok(Problem::no_answer(cause, if self.names.has_key() { Charged::Unknown } else { Charged::None }))
    }

    async fn buy(&self, run: PaywallRun, verified: &Verified, retry: &mut SafeRetry) -> Answer {
        let key = self.own_key(verified.payer.as_deref());
        let is_keyed = self.names.has_key() && verified.payer.is_some();
        let own = self
            .paid_request(key, if is_keyed { FoundBy::Key(verified.spend) } else { FoundBy::Authorization });
        match (own.claim().instrument(span(key)).await?, &verified.payer) {
            (Decision::Buy(lease), Some(payer)) if !is_keyed => {
                self.buy_or_take_over(lease, run, (payer, verified), retry).await
            }
            (decision, payer) => {
                if payer.is_none() && matches!(decision, Decision::Buy(_)) {
                    *retry = SafeRetry::Payment;
                }
                own.serve(decision, Some(run)).instrument(span(key)).await
            }
        }
    }

    /// The purchase that an authorization was used for. A record outlasts the binding.
    async fn purchase_of(&self, spend: Spend) -> Result<Option<Key>, Problem> {
        let (context, payment) = (&self.incoming.endpoint.context, self.incoming.payment);
        if let Some(key) = bound_to(context, spend).await? {
            return Ok(Some(key));
        }
        let key = self.own_key(payment.payer.as_deref());
        let Some(entry) = context.store.get(&key, Fetch::Record).await? else { return Ok(None) };
        Ok((Record::decode(entry.record())?.payment() == Some(payment.digest)).then_some(key))
    }

    fn own_key(&self, payer: Option<&str>) -> Key {
        match payer {
            Some(payer) if self.names.has_key() => self.names.keyed_purchase(payer),
            _ => Unnamed::own_purchase(
                &self.incoming.endpoint.context.settings.namespace,
                self.incoming.payment,
            ),
        }
    }
}
