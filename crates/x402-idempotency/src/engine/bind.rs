//! One authorization buys one purchase.
//!
//! A binding is outside every namespace and scope. It is never deleted, since a late delete could
//! hit a successor's; it expires once no authorization under it can settle.

use std::time::Duration;

use super::{context::Context, problem::Problem};
use crate::{
    base::{Key, Version},
    protocol::Spend,
    record::{Binding, Charged},
    store::Write,
};

/// How long a binding outlasts its authorization, for clocks that disagree and attempts under way.
const MARGIN: Duration = Duration::from_secs(60 * 60);

/// `purchase` is `None` for a payment with no identifier. `deadline` is how long an attempt may take.
pub(crate) async fn bind(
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
        purchase,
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
