use std::time::Duration;

use super::line::*;
use crate::base::Key;

const LEASE: Duration = Duration::from_secs(15);
const NOW: Duration = Duration::ZERO;
const OWN: Option<Got> = Some(Got::Own { has_place: true });

#[derive(Debug, PartialEq)]
enum Got {
    Own { has_place: bool },
    Purchase(Key),
}

fn key(number: u8) -> Key {
    Key::from_bytes([number; 32])
}

fn heir_of(number: u8) -> Option<Got> {
    Some(Got::Purchase(key(number)))
}

/// A keeper and its guests. A guest's ticket is the number of its own purchase, and each hundred is one caller.
struct Replica(Keeper, Guests);

impl Replica {
    fn new(id: u64) -> Self {
        Self(
            Keeper { id, beat: 0, lease: LEASE, rules: LineRules { max_places: 3, ..LineRules::default() } },
            Guests::new(),
        )
    }

    fn wish(&mut self, line: &mut Line, age: Duration, number: u8, wish: Wish) -> Option<Got> {
        self.1.insert(
            number.into(),
            Guest { own: key(number), price: 10, caller: [number / 100; 16], passed_over: Vec::new(), wish },
        );
        self.write(line, age, number)
    }

    fn ask(&mut self, line: &mut Line, age: Duration, number: u8) -> Option<Got> {
        self.wish(line, age, number, Wish::Ask(None))
    }

    fn leave(&mut self, line: &mut Line, number: u8, departure: Departure) {
        self.wish(line, NOW, number, Wish::Leave(departure));
    }

    fn write(&mut self, line: &mut Line, age: Duration, number: u8) -> Option<Got> {
        let Self(keeper, guests) = self;
        keeper.beat += 1;
        if let Some(updated) = line.updated(age, *keeper, guests) {
            assert_eq!(updated.updated(NOW, *keeper, guests).unwrap_or(updated.clone()), updated);
            *line = Line::decode(&updated.encode()).unwrap();
        }
        let guest = guests.get_mut(&number.into()).unwrap();
        if guest.wish == Wish::Ask(None) {
            guest.wish = Wish::Ask(Some(line.beats(keeper.id)));
        }
        let (purchase, got) = match line.turn(keeper.id, number.into(), guest)? {
            Turn::Heir(offer) => (offer.purchase, Got::Purchase(offer.purchase)),
            Turn::Own { has_place } => (guest.own, Got::Own { has_place }),
        };
        guest.wish = Wish::Stay(purchase);
        Some(got)
    }
}

#[test]
fn abandoned_purchases_go_to_one_request_each_oldest_first() {
    let (mut line, mut here) = (Line::default(), Replica::new(1));
    let turns = [1, 2, 3, 4].map(|number| here.ask(&mut line, NOW, number));
    assert_eq!(turns, [OWN, OWN, OWN, Some(Got::Own { has_place: false })]);
    for number in [3, 1, 4] {
        here.leave(&mut line, number, Departure::Abandon { was_shown: false });
    }
    here.leave(&mut line, 2, Departure::Done);
    assert_eq!([5, 6, 7].map(|number| here.ask(&mut line, NOW, number)), [heir_of(1), heir_of(3), OWN]);
    [5, 6, 7].into_iter().for_each(|number| here.leave(&mut line, number, Departure::Done));
    assert_eq!(line, Line::default());
}

#[test]
fn a_purchase_at_another_replica_is_waited_for_until_that_shows_life_or_lapses() {
    for is_alive in [true, false] {
        let (mut line, mut here, mut there) = (Line::default(), Replica::new(1), Replica::new(2));
        there.ask(&mut line, NOW, 1);
        assert_eq!(here.ask(&mut line, NOW, 2), None);
        assert_eq!(here.write(&mut line, LEASE / 2, 2), None);
        if is_alive {
            there.write(&mut line, NOW, 1);
            assert_eq!(here.write(&mut line, NOW, 2), OWN);
        } else {
            assert_eq!(here.write(&mut line, LEASE / 2, 2), heir_of(1));
        }
    }
}

const LEFT: Departure = Departure::Abandon { was_shown: false };

#[test]
fn a_place_counts_its_showings_and_the_time_since_its_latest_try() {
    let (mut line, mut here, hour) = (Line::default(), Replica::new(1), Duration::from_secs(3600));
    here.ask(&mut line, NOW, 0);
    for number in 0..3 {
        here.leave(&mut line, number, Departure::Abandon { was_shown: number > 0 });
        let offer = line.clone().aged(hour).offers()[0];
        assert_eq!((offer.showings, offer.idle), (number, hour));
        assert_eq!(here.ask(&mut line, hour, number + 1), heir_of(0));
    }
}

#[test]
fn a_caller_gets_its_own_purchase_before_an_older_one() {
    let (mut line, mut here) = (Line::default(), Replica::new(1));
    [1, 101].into_iter().for_each(|number| _ = here.ask(&mut line, NOW, number));
    [1, 101].into_iter().for_each(|number| here.leave(&mut line, number, LEFT));
    assert_eq!([102, 103].map(|number| here.ask(&mut line, NOW, number)), [heir_of(101), heir_of(1)]);
}

#[test]
fn a_purchase_is_turned_away_once_and_another_caller_cannot_end_it_for_its_own() {
    for (told, expected) in [(2, OWN), (101, heir_of(1))] {
        let (mut line, mut here) = (Line::default(), Replica::new(1));
        here.ask(&mut line, NOW, 1);
        here.leave(&mut line, 1, LEFT);
        assert_eq!(here.ask(&mut line, NOW, told), heir_of(1));
        here.leave(&mut line, told, Departure::TurnedAway);
        assert_eq!([201, 3].map(|number| here.ask(&mut line, NOW, number)), [OWN, expected]);
    }
}

#[test]
fn old_news_that_a_purchase_is_absent_does_not_strike_off_its_later_attempt() {
    let (mut line, mut here, mut there) = (Line::default(), Replica::new(1), Replica::new(2));
    there.ask(&mut line, NOW, 1);
    there.leave(&mut line, 1, LEFT);
    let offer = line.offers()[0];
    assert_eq!(here.ask(&mut line, NOW, 2), heir_of(1));
    there.ask(&mut line, LEASE / 9, 1);
    there.leave(&mut line, 1, LEFT);
    here.write(&mut line, NOW, 2);
    here.leave(&mut line, 2, Departure::Void(offer));
    assert_eq!(here.ask(&mut line, NOW, 3), heir_of(1));
}

#[test]
fn a_guest_that_withdraws_takes_only_its_own_place_away() {
    let (mut line, mut here) = (Line::default(), Replica::new(1));
    here.ask(&mut line, NOW, 1);
    here.leave(&mut line, 1, Departure::Withdraw);
    assert_eq!(here.ask(&mut line, NOW, 2), OWN);
    here.leave(&mut line, 2, Departure::Abandon { was_shown: false });
    here.ask(&mut line, NOW, 3);
    here.leave(&mut line, 3, Departure::Withdraw);
    assert_eq!(here.ask(&mut line, NOW, 4), heir_of(2));
}

#[test]
fn a_guest_that_asks_again_does_not_cost_another_its_place() {
    let (mut line, mut here) = (Line::default(), Replica::new(1));
    // As others leave it when they take its keeper for dead.
    here.ask(&mut line, NOW, 1);
    here.leave(&mut line, 1, Departure::Abandon { was_shown: false });

    let again =
        Guest { own: key(1), price: 10, caller: [0; 16], passed_over: Vec::new(), wish: Wish::Ask(None) };
    here.1.insert(3, again);
    assert_eq!(here.ask(&mut line, NOW, 2), OWN);
    assert_eq!(here.write(&mut line, NOW, 3), OWN);
}

#[test]
fn a_guest_that_has_lost_its_claim_leaves_the_place_of_its_payment_that_was_sent_again() {
    for abandoned in [&[1][..], &[2, 1]] {
        let (mut line, mut here, mut there) = (Line::default(), Replica::new(1), Replica::new(2));
        abandoned.iter().for_each(|number| _ = there.ask(&mut line, NOW, *number));
        abandoned
            .iter()
            .for_each(|number| there.leave(&mut line, *number, Departure::Abandon { was_shown: false }));
        here.ask(&mut line, NOW, 1);
        here.leave(&mut line, 1, if abandoned.len() == 1 { Departure::Withdraw } else { Departure::Done });
        assert_eq!(there.ask(&mut line, NOW, 3), heir_of(1), "{abandoned:?}");
    }
}
