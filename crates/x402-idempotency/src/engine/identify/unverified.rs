//! A payment with no identifier that the facilitator refuses. An earlier one may have emptied its wallet.

use tokio::time::Instant;

use crate::{
    base::Key,
    engine::{
        claim::{Awaited, until_over},
        endpoint::Endpoint,
    },
    purchase::{Charged, Problem, Record, Unnamed},
    store::{Entry, Fetch},
};

/// Whether the payer that a request claims has paid for it, or may have, so that a 402 would ask for a second payment.
pub(super) async fn may_be_owed(endpoint: &Endpoint, names: &Unnamed, payer: &str) -> Result<bool, Problem> {
    let Endpoint { context, route, .. } = endpoint;
    let until = Instant::now() + route.wait;
    if names.has_key() {
        return Ok(once_idle(endpoint, names.keyed_purchase(payer), until).await?.is_some());
    }
    for line in names.former_line(payer).into_iter().chain([names.line(payer)]) {
        for offer in context.offers(line).await? {
            if let Some(entry) = once_idle(endpoint, offer.purchase, until).await?
                && Record::decode(entry.record())?.awaits_hand_over(
                    entry.age(),
                    offer.idle,
                    route.line.window,
                )
            {
                context.note_try(line, &offer, route.line.window).await;
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// A purchase that is under way may yet be delivered, or released.
async fn once_idle(endpoint: &Endpoint, key: Key, until: Instant) -> Result<Option<Entry>, Problem> {
    match endpoint.context.store.get(&key, Fetch::Record).await? {
        Some(entry) if Record::decode(entry.record())?.has_owner(entry.age()) => {
            let waiting =
                until_over(&endpoint.context, key, Awaited::Owner, until, Charged::Unknown, None, || false);
            // Nothing has shown that the purchase is this request's.
            waiting.await.map_err(|problem| problem.charged(Charged::Unknown))
        }
        idle => Ok(idle),
    }
}
