//! Lets through a payment that cannot be protected, and books what its receipt shows.

use std::sync::Arc;

use http::request::Parts;

use super::{
    phase::Phase,
    session::{GuardSession, Traffic},
};
use crate::{
    base::{lock, telemetry},
    engine::{
        context::Context,
        endpoint::Endpoint,
        guard::GuardCore,
        incoming::Incoming,
        paywall::{Answer, Outcome, Paywall},
    },
    mpp::charge_in,
    payment::{Name, Payment, Protocol},
    purchase::{Charged, NoAnswer, Problem, Sale, amount},
    store::Fetch,
    x402::{Authorization, Charge, Receipt, charge_of},
};

/// A buyer can have a say in what a kind is called.
const MAX_LOGGED_KINDS: usize = 64;

/// Whether a payment passes. One whose identifier names a purchase never does, or it would pay for that again.
pub(crate) async fn passes(
    endpoint: &Endpoint,
    paywall: &dyn Paywall,
    head: &Parts,
    payment: &Payment,
    name: Option<&Name>,
) -> Result<bool, Problem> {
    let is_unprotected = payment.is_passed || paywall.delivers_elsewhere();
    let (true, Some(Name::Identifier(identifier))) = (is_unprotected, name) else {
        return Ok(is_unprotected);
    };
    match endpoint.context.store.get(&endpoint.key_of(identifier, head), Fetch::Record).await? {
        // Before it can settle, or the outcome lookup would vouch that nothing did under this identifier.
        None => endpoint.context.note_unrecorded().await.map(|()| true),
        // A retry goes to the app first, which would charge it. Nothing has shown that the purchase is this buyer's.
        Some(_) if paywall.is_inside_app() || paywall.delivers_elsewhere() => {
            Err(Problem::conflict(vec!["scheme".into()], Charged::Unknown))
        }
        Some(_) => Ok(false),
    }
}

pub(crate) async fn pass_unprotected(incoming: Incoming<'_>, guard: &Arc<GuardCore>) -> Answer {
    let Incoming { endpoint, paywall, signals, payment, .. } = incoming;
    // An app settles whether or not its buyer is still there, and only its answer has the receipt.
    signals.set_must_finish(paywall.is_inside_app());
    signals.set_may_give_way(true);
    let (traffic, passing) = match payment.is_passed {
        true => (Traffic::Passed, paywall.pass(incoming.request())),
        false => (
            Traffic::DeliveredElsewhere(incoming.origin().unwrap_or_default()),
            paywall.sell(incoming.request()),
        ),
    };
    let session = GuardSession::new(guard, endpoint, traffic);
    let may_stop = || signals.must_give_way() && !session.has_presented();
    let outcome = signals.unless_hung_up(session.around(passing), may_stop).await;
    signals.set_may_give_way(false);
    if let Phase::Stopped(problem) = session.close().await.phase {
        return Err(problem.after_release());
    }
    let outcome = outcome.unwrap_or(Outcome::NoAnswer(NoAnswer::Slow));
    if payment.is_passed {
        book(incoming, &outcome);
    }
    if paywall.delivers_elsewhere() && (payment.is_passed || session.has_presented()) {
        warn_of_unprotected(&endpoint.context, "MCP over HTTP+SSE");
    }
    outcome.pass_unprotected().inspect(|_| telemetry::outcome("passed"))
}

/// Tells the seller, once for each `kind`, of sales that are not protected.
fn warn_of_unprotected(context: &Context, kind: &str) {
    let mut logged = lock(&context.unprotected_kinds);
    if logged.len() < MAX_LOGGED_KINDS && logged.insert(kind.to_owned()) {
        tracing::warn!(?kind, "payments of this kind pass unprotected, so a retry can be charged again");
    }
}

fn book(incoming: Incoming<'_>, outcome: &Outcome) -> Option<()> {
    let Incoming { endpoint, payment, signals, .. } = incoming;
    let (context, receipt) = (&endpoint.context, outcome.receipt()?.decode().filter(Receipt::is_success)?);
    let (namespace, paid) = (&context.settings.namespace, Authorization::from_payment(&payment.pin).ok()?);
    let sale = Sale {
        status: Some(outcome.status()?.as_u16()),
        delivered: signals.has_hung_up().then_some(false),
        unprotected: true,
        ..incoming.origin().unwrap_or_default().sale(namespace, context.now(), &paid, &receipt)
    };
    let named = |text: &Option<String>| text.clone().unwrap_or_default();
    warn_of_unprotected(context, &format!("{} on {}", named(&sale.scheme), named(&sale.network)));
    context.book_unrecorded(if payment.protocol == Protocol::Mpp {
        let charge = charge_in(outcome.response()?.headers(), &payment.pin, namespace)?;
        let transaction = charge.transaction.and(sale.transaction.clone());
        Sale { id: charge.id, amount: amount(charge.amount.as_deref()), transaction, ..sale }
    } else {
        match charge_of(&payment.pin, &receipt, outcome.has_failed()) {
            Charge::Nothing => return None,
            Charge::AsUsual => sale,
            Charge::Apart(spent) => Sale { amount: amount(spent.as_deref()), ..sale },
        }
    });
    Some(())
}
