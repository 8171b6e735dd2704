//! Finds out what became of a pinned authorization.
//!
//! Recovery never goes back through the paywall, which would check today's price and lose the
//! amount that an `upto` handler chose.

use std::time::Duration;

use bytes::Bytes;

use super::{
    calls::GuardCore,
    lease::{Lease, WriteError},
    problem::{Charged, Problem},
    resolver::{Resolution, Resolver},
};
use crate::{
    base::{BoxError, within},
    protocol::{Identifier, Receipt, ReceiptHeader, Term},
    record::{Delivery, Record, Settlement, Source},
    store::StoreError,
};

const RESOLVER_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) enum Recovered {
    Paid,
    Released,
    StillOpen,
}

/// What is known of a settlement.
pub(crate) enum Proof {
    Transaction(String),
    Receipt(Receipt),
}

impl From<String> for Proof {
    fn from(transaction: String) -> Self {
        Self::Transaction(transaction)
    }
}

/// `presenter` is the purchase's identifier, if this request may have the payment presented again.
pub(crate) async fn recover(
    guard: &GuardCore,
    lease: Lease,
    staged: Option<Bytes>,
    presenter: Option<&Identifier>,
) -> Result<Recovered, Problem> {
    let record = lease.with_record(|record| record.clone()).await;
    let finding_out = async {
        match ask_resolver(guard.resolver(), &record).await {
            Ok(Resolution::Settled { transaction }) => Ok(transaction.into()),
            Ok(Resolution::Never) => Err(Recovered::Released),
            _ => present_again(guard, &lease, &record, presenter)
                .await
                .map(Proof::Receipt)
                .ok_or(Recovered::StillOpen),
        }
    };
    match lease.working(finding_out).await {
        Ok(Ok(proof)) => match record_proof(&lease, proof, staged).await {
            Ok(()) => Ok(Recovered::Paid),
            Err(error) => Err(Problem::from(error).charged(Charged::Settled)),
        },
        Ok(Err(Recovered::Released)) => match lease.release().await {
            // Either way the record is read again.
            Ok(()) | Err(WriteError::Lost) => Ok(Recovered::Released),
            Err(WriteError::Store(error)) => Err(Problem::from(error).charged(Charged::Unknown)),
        },
        _ => {
            lease.drop_lease().await;
            Ok(Recovered::StillOpen)
        }
    }
}

/// Asks a resolver about a record's pinned authorization.
pub(crate) async fn ask_resolver(resolver: &dyn Resolver, record: &Record) -> Result<Resolution, BoxError> {
    let authorization = record.authorization().ok_or("no authorization is pinned")?;
    let answer = within(RESOLVER_TIMEOUT, resolver.resolve(&authorization)).await;
    answer.unwrap_or_else(|| Err("it did not answer in time".into())).inspect_err(|error| {
        tracing::warn!(error = ?error.to_string(), "the resolver failed");
    })
}

async fn present_again(
    guard: &GuardCore,
    lease: &Lease,
    record: &Record,
    presenter: Option<&Identifier>,
) -> Option<Receipt> {
    // The plain layer never saw a settle request, so it left none to send.
    let Source::SettleRequest(request) = &record.pinned()?.source else { return None };
    let identifier = presenter?;
    // An earlier owner that hears a refusal must find that it was not the only one to present.
    lease.write_ahead(Record::present_again, None).await.ok()?;
    let answer = guard.call_settle(request, Some(identifier)).await.ok().map(Receipt::new);
    match lease.with_record(|record| record.apply_settle_answer(answer)).await {
        Settlement::Succeeded(receipt) => Some(receipt),
        Settlement::Refused | Settlement::Unknown => None,
    }
}

/// Turns an unresolved purchase into a paid one, whose response is the staged one.
pub(crate) async fn record_proof(
    lease: &Lease,
    proof: impl Into<Proof>,
    staged: Option<Bytes>,
) -> Result<(), StoreError> {
    let record = lease.with_record(|record| record.clone()).await;
    let source = record.pinned().map(|pinned| &pinned.source);
    let Some(payment) = source.and_then(|source| source.payment().ok()) else {
        return Err(StoreError::unavailable("the record pins no payment"));
    };
    let payer = record.payer.clone().or_else(|| payment.term(Term::Payer).map(String::from));
    let was_guarded = matches!(source, Some(Source::SettleRequest(_)));
    let receipt = match proof.into() {
        Proof::Receipt(receipt) => receipt,
        Proof::Transaction(hash) => {
            // Only a settle request shows what an `upto` handler chose to charge.
            let charge = payment
                .term(Term::Amount)
                .filter(|_| was_guarded && payment.term(Term::Scheme).as_deref() == Some("upto"));
            Receipt::proven(&hash, payment.network(), payer.as_deref()).with("amount", charge.as_deref())
        }
    };
    lease.note_paid(ReceiptHeader::new(&receipt, payment.is_v1()), payment.digest(), payer, true).await;
    // The plain layer binds nothing, so that transfer may have bought another purchase.
    // Nothing is owed for it, and any response that is stored stays as it is.
    let response = if was_guarded { staged.ok_or(Delivery::Owed) } else { Err(Delivery::NotKept) };
    lease.finish(response).await.map(drop)
}
