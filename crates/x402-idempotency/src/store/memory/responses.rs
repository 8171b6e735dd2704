use std::collections::BTreeMap;

use bytes::Bytes;

/// What a response costs beside its bytes: its part of the map, and its count of references.
const OVERHEAD: usize = 160;

/// Finds a response, for as long as it has not been evicted.
pub(super) type Handle = u64;

/// Responses under a hard limit. The oldest make room for new ones.
#[derive(Default)]
pub(super) struct Responses {
    by_age: BTreeMap<Handle, Bytes>,
    newest: Handle,
    pub(super) bytes: usize,
}

impl Responses {
    pub(super) fn add(&mut self, response: Bytes, limit: usize) -> Handle {
        self.bytes += weight(&response);
        while self.bytes > limit
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.bytes -= weight(&oldest);
        }
        self.newest += 1;
        self.by_age.insert(self.newest, response);
        self.newest
    }

    pub(super) fn get(&self, handle: Handle) -> Option<Bytes> {
        self.by_age.get(&handle).cloned()
    }

    pub(super) fn remove(&mut self, handle: Handle) {
        self.bytes -= self.by_age.remove(&handle).as_ref().map_or(0, weight);
    }
}

pub(super) fn weight(response: &Bytes) -> usize {
    response.len() + OVERHEAD
}
