//! Finds out what became of a pinned authorization.
//!
//! Recovery never goes back through the paywall, which would check today's price and lose the
//! amount that an `upto` handler chose.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use super::proof::{Finding, Inquiry, Proof, goods_of};
use crate::{
    base::BoxError,
    engine::{
        guard::GuardCore,
        lease::{Lease, WriteError},
        resolver::{Resolution, Resolver},
    },
    payment::Identifier,
    purchase::{Charged, Problem, Record, Settlement},
    store::StoreError,
    x402::{Receipt, ReceiptHeader},
};

const RESOLVER_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) enum Recovered {
    /// With whether this recovery presented the payment, and heard that it settled.
    Paid {
        by_presenting: bool,
    },
    Released,
    StillOpen,
}

/// The purchase's `identifier` is kept out of the logs.
pub(crate) async fn recover(
    guard: &GuardCore,
    lease: Lease,
    staged: Option<Bytes>,
    may_present: bool,
    identifier: Option<&Identifier>,
) -> Result<Recovered, Problem> {
    match lease.working(|| inquire(guard, &lease, may_present, identifier)).await {
        Ok(Finding::Paid(proof)) => {
            let by_presenting = matches!(proof, Proof::Receipt(_));
            let recorded = record_proof(&lease, proof, staged).await;
            lease.book_later();
            recorded
                .map(|()| Recovered::Paid { by_presenting })
                .map_err(|error| Problem::from(error).charged(Charged::Settled))
        }
        Ok(Finding::NeverPaid) => match lease.release().await {
            // Either way the record is read again.
            Ok(()) | Err(WriteError::Lost) => Ok(Recovered::Released),
            Err(WriteError::Store(error)) => Err(Problem::from(error).charged(Charged::Unknown)),
        },
        Ok(Finding::PresentAgain | Finding::StillOpen) | Err(_) => {
            lease.drop_lease().await;
            Ok(Recovered::StillOpen)
        }
    }
}

/// Asks a resolver about a record's pinned authorization.
pub(crate) async fn ask_resolver(resolver: &dyn Resolver, record: &Record) -> Result<Resolution, BoxError> {
    let authorization = record.authorization().ok_or("no authorization is pinned")?;
    let answer = timeout(RESOLVER_TIMEOUT, resolver.resolve(&authorization)).await;
    answer.unwrap_or_else(|_| Err("it did not answer in time".into())).inspect_err(|error| {
        tracing::warn!(error = ?error.to_string(), "the resolver failed");
    })
}

/// Turns an unresolved purchase into a paid one, whose response is the staged one.
pub(crate) async fn record_proof(
    lease: &Lease,
    proof: Proof,
    staged: Option<Bytes>,
) -> Result<(), StoreError> {
    let record = lease.with_record(|record| record.clone()).await;
    let payment =
        record.pinned_payment().ok_or_else(|| StoreError::unavailable("the record pins no payment"))?;
    let receipt = ReceiptHeader::new(&proof.receipt(&record, &payment), payment.protocol);
    lease.note_paid(receipt, payment.digest, record.payer(), true).await;
    lease.finish(goods_of(&record, staged)).await.map(drop)
}

async fn inquire(
    guard: &GuardCore,
    lease: &Lease,
    may_present: bool,
    identifier: Option<&Identifier>,
) -> Finding {
    let record = lease.with_record(|record| record.clone()).await;
    let resolution = ask_resolver(&*guard.resolver, &record).await.unwrap_or(Resolution::Open);
    // The plain layer never saw a settle request, so it left none to send.
    let request = record.settle_request().filter(|_| may_present);
    match (Inquiry::Asked(resolution).finding(request.is_some()), request) {
        (Finding::PresentAgain, Some(request)) => {
            let settlement = present_again(guard, lease, request, identifier).await;
            Inquiry::Presented(settlement.unwrap_or(Settlement::Unknown)).finding(false)
        }
        (finding, _) => finding,
    }
}

async fn present_again(
    guard: &GuardCore,
    lease: &Lease,
    request: &str,
    identifier: Option<&Identifier>,
) -> Option<Settlement> {
    // An earlier owner that hears a refusal must find that it was not the only one to present.
    lease.write_ahead(Record::present_again, None).await.ok()?;
    let answer = guard.call_settle(request, identifier).await.ok()?;
    lease.with_record(|record| record.apply_settle_answer(Receipt::new(answer))).await.ok()
}
