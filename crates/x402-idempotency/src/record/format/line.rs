//! Version 1 of a line. These types are frozen, field by field.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::super::line::{Line, Member, Place};
use crate::base::Key;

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
    first_abandoned_at: Option<Duration>,
    showings: u8,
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
        let place = |&Place { purchase, price, holder, first_abandoned_at, showings }| StoredPlace {
            purchase: *purchase.as_bytes(),
            price,
            holder,
            first_abandoned_at,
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
        let place = |StoredPlace { purchase, price, holder, first_abandoned_at, showings }| Place {
            purchase: Key::from_bytes(purchase),
            price,
            holder,
            first_abandoned_at,
            showings,
        };
        Self {
            clock,
            members: members.into_iter().map(member).collect(),
            places: places.into_iter().map(place).collect(),
        }
    }
}
