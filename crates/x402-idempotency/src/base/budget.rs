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

    fn take(&self, amount: usize) -> bool {
        let more = |used: usize| used.checked_add(amount).filter(|sum| *sum <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, more).is_ok()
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
        budget.take(amount).then(|| Self { budget: budget.clone(), amount })
    }

    pub(crate) fn amount(&self) -> usize {
        self.amount
    }

    pub(crate) fn grow(&mut self, amount: usize) -> bool {
        let taken = self.budget.take(amount);
        if taken {
            self.amount += amount;
        }
        taken
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.amount, Relaxed);
    }
}
