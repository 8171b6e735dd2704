//! A hard limit on something that many tasks take a share of.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, used: AtomicUsize::new(0) }
    }

    /// Takes `amount`, if at least `spare` is left afterwards.
    pub(crate) fn take(&self, amount: usize, spare: usize) -> bool {
        let ceiling = self.limit.saturating_sub(spare);
        self.used
            .fetch_update(Relaxed, Relaxed, |used| used.checked_add(amount).filter(|sum| *sum <= ceiling))
            .is_ok()
    }

    pub(crate) fn give_back(&self, amount: usize) {
        self.used.fetch_sub(amount, Relaxed);
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }
}

/// A part of a budget, given back on drop.
pub(crate) struct Permit {
    budget: Arc<Budget>,
    amount: usize,
}

impl Permit {
    pub(crate) fn of(budget: &Arc<Budget>, amount: usize) -> Option<Self> {
        budget.take(amount, 0).then(|| Self { budget: budget.clone(), amount })
    }

    pub(crate) fn amount(&self) -> usize {
        self.amount
    }

    pub(crate) fn grow(&mut self, amount: usize) -> bool {
        let taken = self.budget.take(amount, 0);
        if taken {
            self.amount += amount;
        }
        taken
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.budget.give_back(self.amount);
    }
}
