//! One authorization buys one purchase.
//!
//! A binding is outside every namespace and scope. It is never deleted, since a late delete could
//! hit a successor's; it expires once no authorization under it can settle.

use std::time::Duration;

use super::context::Context;
use crate::{
    base::{Key, Version},
    payment::Spend,
    purchase::{Binding, Charged, Problem, Record},
    store::{Fetch, Write},
};

/// How long a binding outlasts its authorization, for clocks that disagree and attempts under way.
const MARGIN: Duration = Duration::from_secs(60 * 60);

/// The bindings that one attempt alone has held. An earlier attempt that held one too may still
/// present the authorization, so such a binding is never given back.
#[derive(Default)]
pub(crate) struct SoleBindings(Vec<(Key, Version, Write)>);

impl SoleBindings {
    /// `purchase` is `None` for a payment with no identifier. `deadline` is how long an attempt may take.
    pub(crate) async fn bind(
        &mut self,
        context: &Context,
        deadline: Duration,
        spend: Spend,
        purchase: Option<Key>,
    ) -> Result<(), Problem> {
        let now = context.now().as_secs();
        let expires_at = spend.expires_at.unwrap_or(now + context.settings.record_ttl.as_secs());
        let ttl = |expires_at: u64| {
            Duration::from_secs(expires_at.saturating_sub(now)).saturating_add(MARGIN.max(deadline * 2))
        };
        for key in spend.former_keys() {
            if let Some(found) = read(context, key).await?
                && let Some(charged) = held_by_another(context, found, purchase).await
            {
                return Err(Problem::authorization_reused(charged));
            }
        }
        for key in spend.keys() {
            self.bind_one(context, key, Binding { purchase, expires_at }, ttl).await?;
        }
        Ok(())
    }

    /// Whether no other attempt has held the binding of `spend`.
    pub(crate) fn has(&self, spend: Spend) -> bool {
        self.0.iter().any(|(key, ..)| *key == spend.key)
    }

    /// Lets the authorizations buy another purchase. Call it only if they were never presented, and
    /// their purchase is released. If it fails they stay bound, and the buyer signs anew.
    pub(crate) async fn give_back(self, context: &Context) {
        for (key, version, freeing) in self.0 {
            _ = context.store.swap(&key, version, freeing).await;
        }
    }

    async fn bind_one(
        &mut self,
        context: &Context,
        key: Key,
        ours: Binding,
        ttl: impl Fn(u64) -> Duration,
    ) -> Result<(), Problem> {
        let write = |binding: Binding, lasting_until| {
            Write::new(Version::random(), binding.encode()).with_ttl(ttl(lasting_until))
        };
        for _ in 0..3 {
            let mut claim = write(ours, ours.expires_at).durable();
            let mut is_sole = true;
            if let Some(entry) = context.store.insert(&key, claim.clone().likely_new()).await? {
                let found = Binding::decode(entry.record())?;
                if let Some(charged) = held_by_another(context, found, ours.purchase).await {
                    return Err(Problem::authorization_reused(charged));
                }
                // Written again even if it is long enough: its first write may never have been acknowledged.
                let expires_at = ours.expires_at.max(found.expires_at);
                claim = write(Binding { expires_at, ..ours }, expires_at).durable();
                is_sole = found.is_free() || self.0.iter().any(|(_, version, _)| *version == entry.version());
                if !context.store.swap(&key, entry.version(), claim.clone()).await? {
                    continue;
                }
            }
            if is_sole {
                self.0.push((key, claim.version(), write(ours.freed(), ours.expires_at)));
            }
            return Ok(());
        }
        Err(Problem::in_progress(Charged::Unknown))
    }
}

/// For an authorization that the facilitator refuses: that may be because another purchase spent it,
/// and then its buyer must not be asked to pay again.
pub(crate) async fn check_unspent(
    context: &Context,
    spend: Spend,
    purchase: Option<Key>,
) -> Result<(), Problem> {
    for key in spend.keys().chain(spend.former_keys()) {
        if let Some(found) = read(context, key).await?
            && held_by_another(context, found, purchase).await == Some(Charged::Unknown)
        {
            return Err(Problem::authorization_reused(Charged::Unknown));
        }
    }
    Ok(())
}

/// The purchase that an authorization is bound to. One that has no record to name is an error.
pub(crate) async fn bound_to(context: &Context, spend: Spend) -> Result<Option<Key>, Problem> {
    for key in spend.keys().chain(spend.former_keys()) {
        if let Some(found) = read(context, key).await?.filter(|found| !found.is_free()) {
            return found.purchase.map(Some).ok_or(Problem::authorization_reused(Charged::Unknown));
        }
    }
    Ok(None)
}

async fn read(context: &Context, key: Key) -> Result<Option<Binding>, Problem> {
    Ok(context
        .store
        .get(&key, Fetch::Record)
        .await?
        .map(|entry| Binding::decode(entry.record()))
        .transpose()?)
}

/// If another purchase holds the binding: whether the authorization may have been presented for it.
async fn held_by_another(context: &Context, found: Binding, ours: Option<Key>) -> Option<Charged> {
    if found.is_free() || found.purchase == ours {
        return None;
    }
    // A payment with no identifier leaves no record to ask.
    let Some(key) = found.purchase else { return Some(Charged::Unknown) };
    let is_clear = context.store.get(&key, Fetch::Record).await.is_ok_and(|entry| {
        entry
            .is_none_or(|entry| Record::decode(entry.record()).is_ok_and(|record| record.payment().is_none()))
    });
    Some(if is_clear { Charged::None } else { Charged::Unknown })
}
