//! One authorization buys one purchase.
//!
//! A binding is outside every namespace and scope. It is never deleted, since a late delete could
//! hit a successor's; it expires once no authorization under it can settle.

use std::time::Duration;

use serde_json::Value;

use super::{
    calls::{GuardCore, GuardError, verified_payer},
    context::Context,
    problem::{Charged, Problem},
};
use crate::{
    base::{Key, Version},
    protocol::{Identifier, Payment, Spend},
    record::Binding,
    store::Write,
};

/// How long a binding outlasts its authorization, for clocks that disagree and attempts under way.
const MARGIN: Duration = Duration::from_secs(60 * 60);

/// An authorization that the facilitator found valid, and that is bound.
pub(crate) struct Verified {
    pub(crate) spends: Key,
    pub(crate) payer: Option<String>,
}

/// Returns the facilitator's answer, and binds the authorization if that says it is valid.
///
/// `purchase` is `None` for a payment with no identifier. `refuse` is told why the guard stops one.
pub(crate) async fn verify_and_bind(
    guard: &GuardCore,
    deadline: Duration,
    request: &str,
    payment: &Payment<'_>,
    purchase: Option<(Key, &Identifier)>,
    mut refuse: impl FnMut(Problem) -> GuardError,
) -> Result<(Value, Option<Verified>), GuardError> {
    let (key, identifier) = purchase.unzip();
    let spend = payment.guardable_spend(guard.context.now().as_secs());
    let spend = spend.map_err(|cause| refuse(Problem::unsupported(cause)))?;
    let answer = guard.call_verify(request, identifier).await?;
    let Some(payer) = verified_payer(&answer, payment) else { return Ok((answer, None)) };
    bind(&guard.context, deadline, spend, key).await.map_err(refuse)?;
    Ok((answer, Some(Verified { spends: spend.key, payer })))
}

async fn bind(
    context: &Context,
    deadline: Duration,
    spend: Spend,
    purchase: Option<Key>,
) -> Result<(), Problem> {
    let now = context.now().as_secs();
    let write = |binding: Binding| {
        let valid_for = Duration::from_secs(binding.expires_at.saturating_sub(now));
        let ttl = valid_for.saturating_add(MARGIN.max(deadline * 2));
        Write::new(Version::random(), binding.encode()).with_ttl(ttl).durable()
    };
    let ours = Binding {
        purchase: purchase.map(|key| *key.as_bytes()),
        expires_at: spend.expires_at.unwrap_or(now + context.settings.record_ttl.as_secs()),
    };
    for _ in 0..3 {
        let Some(entry) = context.store.insert(&spend.key, write(ours)).await? else { return Ok(()) };
        let found = Binding::decode(entry.record())?;
        if found.purchase != ours.purchase {
            return Err(Problem::authorization_reused());
        }
        // Written again even if it is long enough: its first write may never have been acknowledged.
        let extended = Binding { expires_at: ours.expires_at.max(found.expires_at), ..ours };
        if context.store.swap(&spend.key, entry.version(), write(extended)).await? {
            return Ok(());
        }
    }
    Err(Problem::in_progress(Charged::Unknown))
}
