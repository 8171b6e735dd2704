//! Checks that a [`Store`] or a [`Ledger`] keeps its side of the contract.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), x402_idempotency::BoxError> {
//! use x402_idempotency::store::MemoryStore;
//! use x402_idempotency_testkit::conformance;
//!
//! conformance::check(MemoryStore::default()).await?;
//! conformance::check_full(MemoryStore::with_budget(1 << 20)).await?;
//! # Ok(()) }
//! ```
//!
//! Use a store that nothing else uses: the records written here are not purchases, and a failed
//! check leaves some behind. Expiry is checked in real time, so do not pause tokio's clock. Races
//! are keenest on a runtime with several threads.

mod expiry;
mod full;
mod ledger;
mod listing;
mod races;
mod subject;
mod subtotals;
mod writes;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use x402_idempotency::{ledger::Ledger, store::Store};

use self::subject::{Outcome, Subject};

/// A store that hangs fails, and does not hang the test.
const CHECK_TIMEOUT: Duration = Duration::from_secs(300);

macro_rules! named {
    ($subject:expr; $($module:ident::$check:ident),+ $(,)?) => {
        [$(run(stringify!($check), $module::$check($subject.clone()))),+]
    };
}

/// Checks reads, writes, races, expiry and listing. It takes a few seconds.
///
/// # Errors
///
/// Names each check that failed, and why.
pub async fn check(store: impl Store) -> Result<(), Failures> {
    let subject = Subject(Arc::new(store));
    let mut failures = Vec::new();
    for check in named![subject;
        writes::insert_keeps_the_first_record,
        writes::hint_of_a_new_key_changes_no_answer,
        writes::bytes_come_back_unchanged,
        writes::stale_version_changes_nothing,
        writes::write_sent_twice_has_one_effect,
        writes::response_is_kept_replaced_or_cleared,
        writes::removal_takes_the_response_too,
        races::one_insert_wins,
        races::one_swap_or_removal_wins,
        races::no_update_is_lost_or_torn,
        listing::only_open_records_are_listed,
        listing::pages_are_ordered_and_complete,
        listing::listing_while_writing_misses_nothing,
    ] {
        failures.push(check.await);
    }
    // These spend their time waiting, so they wait together.
    failures.extend(
        join_all(named![subject;
            expiry::record_expires_on_time,
            expiry::response_expires_before_its_record,
            expiry::swap_replaces_the_expiry,
            expiry::ages_follow_the_clock,
        ])
        .await,
    );
    Failures::from_outcomes(failures)
}

/// Fills the store, and checks that it then refuses new records, loses none, and still reads, swaps
/// and removes. Give it a store with room for a few megabytes at most.
///
/// # Errors
///
/// Says what the store did wrong, or that it was not full after 256 MiB.
pub async fn check_full(store: impl Store) -> Result<(), Failures> {
    let [check] = named![Subject(Arc::new(store)); full::full_store_refuses_only_new_records];
    Failures::from_outcomes(vec![check.await])
}

/// Checks that a ledger keeps, merges, finds, adds up and hands out sales. It leaves its sales behind.
///
/// # Errors
///
/// Names each check that failed, and why.
pub async fn check_ledger(ledger: impl Ledger) -> Result<(), Failures> {
    let ledger: Arc<dyn Ledger> = Arc::new(ledger);
    let checks = named![ledger;
        ledger::sale_comes_back_unchanged,
        ledger::appending_again_only_moves_forward,
        ledger::appends_at_once_make_one_sale,
        ledger::each_filter_finds_just_its_sales,
        ledger::pages_are_ordered_and_complete,
        ledger::sale_is_due_until_fulfilled_or_refunded,
        ledger::refund_can_be_replaced_and_removed,
        subtotals::subtotals_follow_each_change_exactly,
        ledger::one_holder_wins_until_its_time_is_up,
        ledger::erasing_takes_only_the_labels_of_its_payer,
    ];
    Failures::from_outcomes(join_all(checks).await)
}

/// The checks that a store or a ledger failed.
// `unwrap` shows `Debug`.
#[derive(derive_more::Debug, thiserror::Error)]
#[debug("{}", self)]
#[error("it does not conform{}", .0.iter().map(Failure::to_string).collect::<String>())]
pub struct Failures(Vec<Failure>);

#[derive(derive_more::Display)]
#[display("\n  {check}: {reason}")]
struct Failure {
    check: &'static str,
    reason: String,
}

impl Failures {
    /// Their names, such as `one_insert_wins`.
    pub fn checks(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|failure| failure.check)
    }

    fn from_outcomes(outcomes: Vec<Option<Failure>>) -> Result<(), Self> {
        let failures: Vec<_> = outcomes.into_iter().flatten().collect();
        if failures.is_empty() { Ok(()) } else { Err(Self(failures)) }
    }
}

fn run(
    check: &'static str,
    body: impl Future<Output = Outcome> + Send + 'static,
) -> futures_util::future::BoxFuture<'static, Option<Failure>> {
    Box::pin(async move {
        let reason = match tokio::spawn(tokio::time::timeout(CHECK_TIMEOUT, body)).await {
            Ok(Ok(Ok(()))) => return None,
            Ok(Ok(Err(error))) => error.to_string(),
            Ok(Err(_)) => format!("not finished after {CHECK_TIMEOUT:?}"),
            Err(panic) => panic.to_string(),
        };
        Some(Failure { check, reason })
    })
}
