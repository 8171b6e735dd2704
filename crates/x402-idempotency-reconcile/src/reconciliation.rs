use std::{
    fmt,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use tokio::time::{Instant, sleep_until};
use x402_idempotency::{
    ledger::Filter,
    operator::{Operator, OperatorError},
};

use crate::{
    comparison::Comparison,
    nodes::Nodes,
    period::{Period, SETTLING, seconds, time_at},
    progress::Progress,
    report::{FinalBlock, Report, Tally, Unchecked},
    scan::{Scan, furthest_first},
    survey::{self, Survey},
};

/// A payment in a block that is final at once needs a moment to be booked, and a node to hear of the newest block.
const CATCHING_UP: Duration = Duration::from_secs(2);
/// A node whose newest block is older than this many seconds gains nothing by it.
const RECENT: u64 = 60;

/// Compares the sales of a period with the transfers to their recipients. It changes no sale or purchase.
pub struct Reconciliation<'a> {
    operator: &'a Operator,
    nodes: &'a Nodes,
    since: Option<SystemTime>,
    until: Option<SystemTime>,
    folder: Option<PathBuf>,
    progress: Box<dyn Fn(Progress<'_>) + Send + Sync + 'a>,
}

/// Why there is no report. A node's failure is no error: the report says what could not be checked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReconcileError {
    /// The period starts in the future, or does not end after its start.
    #[error("the period is empty: it must start in the past, and before it ends")]
    EmptyPeriod,
    /// There is no ledger, or it or the store failed.
    #[error(transparent)]
    Operator(#[from] OperatorError),
}

impl<'a> Reconciliation<'a> {
    /// One for the whole ledger, in all of its namespaces.
    pub fn new(operator: &'a Operator, nodes: &'a Nodes) -> Self {
        Self { operator, nodes, since: None, until: None, folder: None, progress: Box::new(|_| {}) }
    }

    /// The start of the period. By default it is an hour before the first purchase.
    #[must_use]
    pub fn since(self, time: impl Into<Option<SystemTime>>) -> Self {
        Self { since: time.into(), ..self }
    }

    /// The first moment after the period. By default the period goes up to each chain's newest final block.
    #[must_use]
    pub fn until(self, time: impl Into<Option<SystemTime>>) -> Self {
        Self { until: time.into(), ..self }
    }

    /// Keeps what it has read of the chains in this folder, so that the next run goes on from there if this one is
    /// stopped or a node fails. A run that ends deletes its files. By default nothing is kept.
    #[must_use]
    pub fn keep_progress_in(self, folder: impl Into<Option<PathBuf>>) -> Self {
        Self { folder: folder.into(), ..self }
    }

    /// Calls `listener` whenever it gets further, which can be hundreds of times a second.
    #[must_use]
    pub fn on_progress(self, listener: impl Fn(Progress<'_>) + Send + Sync + 'a) -> Self {
        Self { progress: Box::new(listener), ..self }
    }

    /// Reads the ledger and the chains. It can be dropped at any time.
    ///
    /// # Errors
    ///
    /// If the period is empty, or the ledger or the store cannot be read.
    pub async fn run(self) -> Result<Report, ReconcileError> {
        let Self { operator, nodes, since, until, .. } = self;
        let (now, progress) = (SystemTime::now(), &*self.progress);
        if since.is_some_and(|since| since > now || until.is_some_and(|until| until <= since)) {
            return Err(ReconcileError::EmptyPeriod);
        }
        let first_sale = operator.sales(&Filter::default(), None).await?.into_iter().next();
        // Before the ledger, so that a purchase which is resolved meanwhile is found in one of them.
        let unresolved = survey::unresolved(operator).await?;
        let times = unresolved.iter().map(|it| it.terms.time).chain(first_sale.as_ref().map(|it| it.time));
        let earliest = seconds(times.chain(until).fold(now, SystemTime::min));
        let period =
            Period { since: since.unwrap_or(time_at(earliest.saturating_sub(SETTLING))), until, now };

        let mut survey = Survey::make(operator, nodes, period, &unresolved, progress).await?;
        let folder = self.folder.zip(first_sale.map(|sale| sale.id));
        let began = Instant::now();
        let mut scan = Scan::make(nodes, &mut survey, period, folder, progress).await;
        let mut final_blocks = Vec::new();
        let is_anything_open = !scan.unmatched.is_empty() || survey.index.has_unmatched();
        for (network, reach) in &mut scan.coverage.networks {
            let Ok(reach) = reach else { continue };
            let (number, time) = (reach.tip.final_block, reach.tip.final_time);
            if is_anything_open && reach.latest_time.abs_diff(seconds(now)) < RECENT {
                sleep_until(began + CATCHING_UP).await;
            }
            if let Ok((_, tip)) = furthest_first(nodes, network).await {
                reach.latest_time = reach.latest_time.max(tip.latest_time);
            }
            final_blocks.push(FinalBlock { network: network.clone(), number, time: time_at(time) });
        }

        let tally = Tally::default();
        let mut comparison =
            Comparison { operator, nodes, period, progress, survey, scan, unresolved, tally };
        comparison.run().await?;
        comparison.scan.clean_up();
        Ok(report(comparison, final_blocks).await)
    }
}

async fn report(comparison: Comparison<'_>, final_blocks: Vec<FinalBlock>) -> Report {
    let Comparison { nodes, period, survey, scan, tally: Tally { mut findings, totals }, .. } = comparison;
    findings.sort_by_key(|finding| (finding.kind, finding.time));
    let mut totals: Vec<_> = totals.into_values().collect();
    for total in &mut totals {
        if let Some(asset) = &total.asset {
            total.token = nodes.token(&total.network, asset).await.ok();
        }
    }

    let mut unchecked = scan.coverage.into_unchecked();
    if survey.accounts.all.is_empty() && unchecked.is_empty() && findings.is_empty() {
        unchecked.push(Unchecked {
            network: None,
            asset: None,
            recipient: None,
            since: period.since,
            until: time_at(period.end()),
            sales: 0,
            reason: "no sale names a recipient on the nodes' networks, so no transfers were listed".into(),
        });
    }
    Report { since: period.since, until: period.until, final_blocks, findings, unchecked, totals }
}

impl fmt::Debug for Reconciliation<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Reconciliation");
        fields.field("since", &self.since).field("until", &self.until).finish_non_exhaustive()
    }
}
