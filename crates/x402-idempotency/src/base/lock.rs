use std::sync::{Mutex, MutexGuard, PoisonError};

/// Nothing in this crate is left half changed under a lock, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
