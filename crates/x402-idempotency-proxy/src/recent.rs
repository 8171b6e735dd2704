//! A bounded memory of things that buyers have a say in. It keeps only their hashes, and forgets all when it is full.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
    sync::Mutex,
};

use crate::lock::lock;

pub(crate) struct Recent<T, const MOST: usize = 65_536> {
    values: Mutex<HashMap<Hashed, T>>,
    hasher: RandomState,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Hashed(u64);

impl<T, const MOST: usize> Default for Recent<T, MOST> {
    fn default() -> Self {
        Self { values: Mutex::default(), hasher: RandomState::new() }
    }
}

impl<T: Clone, const MOST: usize> Recent<T, MOST> {
    pub(crate) fn key(&self, of: impl Hash) -> Hashed {
        Hashed(self.hasher.hash_one(of))
    }

    pub(crate) fn get(&self, key: Hashed) -> Option<T> {
        lock(&self.values).get(&key).cloned()
    }

    pub(crate) fn insert(&self, key: Hashed, value: T) {
        let mut values = lock(&self.values);
        if values.len() >= MOST {
            values.clear();
        }
        values.insert(key, value);
    }
}
