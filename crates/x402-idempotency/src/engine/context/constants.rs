use std::time::Duration;

/// Limits that are no seller's decision. Only this project's simulation and tests shrink them, to reach them sooner.
#[derive(Clone, Copy, Debug)]
pub struct Constants {
    /// How many requests in one process may wait for one purchase's answer.
    pub waiters_per_purchase: usize,
    /// And for any.
    pub waiters: usize,
    /// How many attempts may go on after their buyers have left. Each can hold a connection to the facilitator, so
    /// this is well under the usual limit on open files.
    pub abandoned_attempts: usize,
    /// How many identical purchases of one payer can be handed over. One more still goes ahead.
    pub identical_purchases: usize,
    /// How long the body store may keep a response waiting.
    pub body_store_timeout: Duration,
    /// The pause after a free run that showed nothing doubles with each, from the first of these to the second.
    pub free_run_pauses: [Duration; 2],
}

impl Constants {
    /// What every seller has.
    pub const USUAL: Self = Self {
        waiters_per_purchase: 1000,
        waiters: 10_000,
        abandoned_attempts: 256,
        identical_purchases: 256,
        body_store_timeout: Duration::from_secs(10),
        free_run_pauses: [Duration::from_secs(1), Duration::from_secs(60)],
    };
}
