//! The body store's contents.

use bytes::Bytes;
use rand::RngExt;

use super::State;
use crate::fault::Fault;

impl State {
    pub(crate) fn put_body(&mut self, name: &str, body: Bytes) {
        self.note_if_failed(&body);
        self.tally.count("bodies", "stored");
        self.bodies.insert(name.to_owned(), body);
    }

    pub(crate) fn get_body(&mut self, name: &str) -> Option<Bytes> {
        if self.bodies.contains_key(name) && self.strikes(Fault::BodyLost, 1.0) {
            let mut body = self.bodies[name].to_vec();
            self.delete_bodies(|stored| stored == name);
            match self.dice.random_range(0..3) {
                0 => return None,
                1 => _ = body.pop(),
                _ => body.reverse(),
            }
            self.bodies.insert(name.to_owned(), body.into());
        }
        let body = self.bodies.get(name).cloned();
        self.tally.count("bodies", if body.is_some() { "fetched" } else { "missing" });
        body
    }

    pub(crate) fn delete_bodies(&mut self, is_doomed: impl Fn(&str) -> bool) {
        let doomed: Vec<_> = self.bodies.extract_if(.., |name, _| is_doomed(name)).collect();
        for (name, _) in doomed {
            // A name has the purchase's key after its folder.
            let purchase = name.get(11..75).and_then(|key| self.purchase_at(key.parse().ok()?));
            self.history.lost_bodies.extend(purchase);
        }
    }
}
