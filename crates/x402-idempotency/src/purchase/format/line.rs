//! Versions 1 and 2 of a line. These types are frozen, field by field.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    base::Key,
    purchase::line::{Line, Member, Place},
};

#[derive(Serialize, Deserialize)]
pub(super) struct StoredLine {
    clock: Duration,
    members: Vec<StoredMember>,
    places: Vec<StoredPlace>,
}

#[derive(Serialize, Deserialize)]
struct StoredMember {
    id: u64,
    lease: Duration,
    wrote_at: Duration,
    beat: u64,
    is_asked: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredPlace {
    purchase: [u8; 32],
    price: u128,
    holder: Option<(u64, u64)>,
    abandoned_at: Option<Duration>,
    showings: u8,
}

/// Follows a line in version 2: for each place, its caller and whether it is reserved.
#[derive(Serialize, Deserialize)]
pub(super) struct Callers(Vec<(Option<[u8; 16]>, bool)>);

impl Callers {
    pub(super) fn of(line: &Line) -> Self {
        Self(line.places.iter().map(|place| (place.caller, place.is_reserved)).collect())
    }

    pub(super) fn added_to(self, mut line: Line) -> Option<Line> {
        for (place, stored) in line.places.iter_mut().zip(&self.0) {
            (place.caller, place.is_reserved) = *stored;
        }
        (line.places.len() == self.0.len()).then_some(line)
    }
}

impl From<&Line> for StoredLine {
    fn from(Line { clock, members, places }: &Line) -> Self {
        let member = |&Member { id, lease, wrote_at, beat, is_asked }| StoredMember {
            id,
            lease,
            wrote_at,
            beat,
            is_asked,
        };
        let place = |&Place { purchase, price, holder, abandoned_at, showings, .. }| StoredPlace {
            purchase: *purchase.as_bytes(),
            price,
            holder,
            abandoned_at,
            showings,
        };
        Self {
            clock: *clock,
            members: members.iter().map(member).collect(),
            places: places.iter().map(place).collect(),
        }
    }
}

impl From<StoredLine> for Line {
    fn from(StoredLine { clock, members, places }: StoredLine) -> Self {
        let member = |StoredMember { id, lease, wrote_at, beat, is_asked }| Member {
            id,
            lease,
            wrote_at,
            beat,
            is_asked,
        };
        let place = |StoredPlace { purchase, price, holder, abandoned_at, showings }| Place {
            purchase: Key::from_bytes(purchase),
            caller: None,
            is_reserved: false,
            price,
            holder,
            abandoned_at,
            showings,
        };
        Self {
            clock,
            members: members.into_iter().map(member).collect(),
            places: places.into_iter().map(place).collect(),
        }
    }
}
