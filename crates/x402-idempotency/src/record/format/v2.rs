//! Format version 2: the value of version 1, and then one of these. They are frozen as those are.

use serde::{Deserialize, Serialize};

use super::super::{
    purchase::{Notes, SecondChance},
    response::Object,
};

/// Follows a purchase.
#[derive(Serialize, Deserialize)]
pub(super) struct Appendix {
    is_uncounted: bool,
    fruitless_runs: u8,
    second_chance: Chance,
    is_unnamed: bool,
    was_resent: bool,
}

#[derive(Serialize, Deserialize)]
enum Chance {
    None,
    Open,
    Taken,
}

/// Follows a response's head, in the place of its body.
#[derive(Serialize, Deserialize)]
pub(super) struct Pointer<'a> {
    name: &'a str,
    length: u64,
    digest: [u8; 32],
}

impl From<Notes> for Appendix {
    fn from(Notes { is_uncounted, fruitless_runs, second_chance, is_unnamed, was_resent }: Notes) -> Self {
        let second_chance = match second_chance {
            SecondChance::None => Chance::None,
            SecondChance::Open => Chance::Open,
            SecondChance::Taken => Chance::Taken,
        };
        Self { is_uncounted, fruitless_runs, second_chance, is_unnamed, was_resent }
    }
}

impl From<Appendix> for Notes {
    fn from(
        Appendix { is_uncounted, fruitless_runs, second_chance, is_unnamed, was_resent }: Appendix,
    ) -> Self {
        let second_chance = match second_chance {
            Chance::None => SecondChance::None,
            Chance::Open => SecondChance::Open,
            Chance::Taken => SecondChance::Taken,
        };
        Self { is_uncounted, fruitless_runs, second_chance, is_unnamed, was_resent }
    }
}

impl<'a> From<&'a Object> for Pointer<'a> {
    fn from(Object { name, length, digest }: &'a Object) -> Self {
        Self { name, length: *length, digest: *digest }
    }
}

impl From<Pointer<'_>> for Object {
    fn from(Pointer { name, length, digest }: Pointer<'_>) -> Self {
        Self { name: name.into(), length, digest }
    }
}
