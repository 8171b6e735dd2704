//! A replica's connection to the store, with every fault that the contract of `Store` allows.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use x402_idempotency::{
    async_trait,
    store::{Entry, Fetch, Key, Store, StoreError, Version, Write},
};

use super::Process;
use crate::{
    fault::{Fault, Touch},
    plan::LONGEST_DELAY,
    world::State,
};

pub(super) struct FaultyStore {
    process: Arc<Process>,
    cut_off_until: AtomicU64,
}

/// What becomes of a call. Only the first that strikes counts.
const FATES: [Fault; 7] = [
    Fault::Outage,
    Fault::StoreFails,
    Fault::StoreAnswerLost,
    Fault::StoreLandsLate,
    Fault::StoreSentTwice,
    Fault::StoreEcho,
    Fault::StoreSlow,
];

impl FaultyStore {
    pub(super) fn new(process: Arc<Process>) -> Self {
        Self { process, cut_off_until: AtomicU64::new(0) }
    }

    async fn call<T: Send + 'static>(
        &self,
        touch: Touch,
        key: Option<Key>,
        act: impl Fn(&mut State) -> T + Send + Sync + 'static,
    ) -> Result<T, StoreError> {
        self.process.touch(touch, async { self.send(self.fate(touch, key), act).await }).await
    }

    fn fate(&self, touch: Touch, key: Option<Key>) -> Option<Fault> {
        let mut state = self.process.world.state();
        let mut fate = FATES.into_iter().find(|fault| state.strikes(*fault, touch.weight()));
        if fate == Some(Fault::Outage) {
            self.cut_off_until.store(state.now() + state.span(0..LONGEST_DELAY), Relaxed);
        }
        // A full store still answers an insert with the record that is there.
        let needs_room = touch == Touch::Swap
            || (touch == Touch::Insert && key.is_some_and(|key| state.version(key).is_none()));
        if state.now() < self.cut_off_until.load(Relaxed) {
            fate = Some(Fault::Outage);
        } else if fate.is_none() && needs_room && state.strikes(Fault::StoreFull, 1.0) {
            fate = Some(Fault::StoreFull);
        }
        if let (Some(_), Some(key)) = (fate, key) {
            state.note_trouble(self.process.id, Some(*key.as_bytes()));
        }
        if let Some(key) = key.filter(|_| touch != Touch::Read || fate.is_some()) {
            let name = state.name_of(key);
            let fate = fate.map_or(String::new(), |fate| format!(": {}", fate.name()));
            state.note(|| format!("{} sends {touch:?} of {}{fate}", self.process, name()));
        }
        fate
    }

    async fn send<T>(
        &self,
        fate: Option<Fault>,
        act: impl Fn(&mut State) -> T + Send + Sync + 'static,
    ) -> Result<T, StoreError> {
        let world = &self.process.world;
        let failed = || Err(StoreError::unavailable("the connection broke"));
        let land = || act(&mut world.state());
        let answer = match fate {
            Some(Fault::Outage | Fault::StoreFails) => failed(),
            Some(Fault::StoreFull) => Err(StoreError::Full),
            Some(Fault::StoreAnswerLost) => {
                land();
                failed()
            }
            Some(late @ (Fault::StoreLandsLate | Fault::StoreEcho)) => {
                let answer = if late == Fault::StoreEcho { Ok(land()) } else { failed() };
                let leases = if world.chance(0.5) { 0..1 } else { 0..LONGEST_DELAY };
                world.later(leases, move |state| drop(act(state)));
                answer
            }
            Some(Fault::StoreSentTwice) => {
                land();
                match world.chance(0.7) {
                    true => world.travel().await,
                    false => world.pause(0..LONGEST_DELAY).await,
                }
                Ok(land())
            }
            Some(Fault::StoreSlow) => {
                let early = world.chance(0.5).then(land);
                world.pause(0..LONGEST_DELAY).await;
                Ok(early.unwrap_or_else(land))
            }
            _ => Ok(land()),
        };
        world.travel().await;
        answer
    }
}

#[async_trait]
impl Store for FaultyStore {
    fn timeout(&self) -> Duration {
        Duration::from_millis(self.process.world.plan.settings.store_timeout)
    }

    async fn insert(&self, &key: &Key, write: Write) -> Result<Option<Entry>, StoreError> {
        self.call(Touch::Insert, Some(key), move |state| state.insert(key, &write)).await
    }

    async fn get(&self, &key: &Key, fetch: Fetch) -> Result<Option<Entry>, StoreError> {
        self.call(Touch::Read, Some(key), move |state| state.get(key, fetch)).await
    }

    async fn swap(&self, &key: &Key, expected: Version, write: Write) -> Result<bool, StoreError> {
        self.call(Touch::Swap, Some(key), move |state| state.swap(key, expected, &write)).await
    }

    async fn remove(&self, &key: &Key, expected: Version) -> Result<bool, StoreError> {
        self.call(Touch::Remove, Some(key), move |state| state.remove(key, expected)).await
    }

    async fn list_open(&self, after: Option<&Key>, limit: usize) -> Result<Vec<Key>, StoreError> {
        let after = after.copied();
        self.call(Touch::List, None, move |state| state.open_keys(after, limit)).await
    }

    async fn age(&self) -> Result<Duration, StoreError> {
        self.call(Touch::Read, None, |state| Duration::from_millis(state.now())).await
    }
}
