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

fn taker_of(number: u8) -> Option<Got> {
    Some(Got::Purchase(key(number)))
}

/// A writer and its requests. A request's ticket is the number of its own purchase, and each hundred is one caller.
struct Replica(LineWriter, LineRequests);

impl Replica {
    fn new(id: u64) -> Self {
        Self(
            LineWriter {
                id,
                beat: 0,
                lease: LEASE,
                rules: LineRules { max_places: 3, ..LineRules::default() },
            },
            LineRequests::new(),
        )
    }

    fn intent(&mut self, line: &mut Line, age: Duration, number: u8, intent: Intent) -> Option<Got> {
        self.1.insert(
            number.into(),
            LineRequest {
                own: key(number),
                price: 10,
                caller: [number / 100; 16],
                passed_over: Vec::new(),
                intent,
            },
        );
        self.write(line, age, number)
    }

    fn ask(&mut self, line: &mut Line, age: Duration, number: u8) -> Option<Got> {
        self.intent(line, age, number, Intent::Ask(None))
    }

    fn leave(&mut self, line: &mut Line, number: u8, departure: Departure) {
        self.intent(line, NOW, number, Intent::Leave(departure));
    }

    fn write(&mut self, line: &mut Line, age: Duration, number: u8) -> Option<Got> {
        let Self(writer, requests) = self;
        writer.beat += 1;
        if let Some(updated) = line.updated(age, *writer, requests) {
            assert_eq!(updated.updated(NOW, *writer, requests).unwrap_or(updated.clone()), updated);
            *line = Line::decode(&updated.encode()).unwrap();
        }
        let request = requests.get_mut(&number.into()).unwrap();
        if request.intent == Intent::Ask(None) {
            request.intent = Intent::Ask(Some(line.beats(writer.id)));
        }
        let (purchase, got) = match line.assignment(writer.id, number.into(), request)? {
            Assignment::HandOver(offer) => (offer.purchase, Got::Purchase(offer.purchase)),
            Assignment::Own { has_place } => (request.own, Got::Own { has_place }),
        };
        request.intent = Intent::Stay(purchase);
        Some(got)
    }
}

#[test]
fn abandoned_purchases_go_to_one_request_each_oldest_first() {
    let (mut line, mut here) = (Line::default(), Replica::new(1));
    let assignments = [1, 2, 3, 4].map(|number| here.ask(&mut line, NOW, number));
    assert_eq!(assignments, [OWN, OWN, OWN, Some(Got::Own { has_place: false })]);
    for number in [3, 1, 4] {
        here.leave(&mut line, number, Departure::Abandon { was_shown: false });
    }
    here.leave(&mut line, 2, Departure::Done);
    assert_eq!([5, 6, 7].map(|number| here.ask(&mut line, NOW, number)), [taker_of(1), taker_of(3), OWN]);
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
            assert_eq!(here.write(&mut line, LEASE / 2, 2), taker_of(1));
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
        assert_eq!(here.ask(&mut line, hour, number + 1), taker_of(0));
    }
}

#[test]
fn a_caller_gets_its_own_purchase_before_an_older_one() {
    let (mut line, mut here) = (Line::default(), Replica::new(1));
    [1, 101].into_iter().for_each(|number| _ = here.ask(&mut line, NOW, number));
    [1, 101].into_iter().for_each(|number| here.leave(&mut line, number, LEFT));
    assert_eq!([102, 103].map(|number| here.ask(&mut line, NOW, number)), [taker_of(101), taker_of(1)]);
}

#[test]
fn a_purchase_is_turned_away_once_and_another_caller_cannot_end_it_for_its_own() {
    for (told, expected) in [(2, OWN), (101, taker_of(1))] {
        let (mut line, mut here) = (Line::default(), Replica::new(1));
        here.ask(&mut line, NOW, 1);
        here.leave(&mut line, 1, LEFT);
        assert_eq!(here.ask(&mut line, NOW, told), taker_of(1));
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
    assert_eq!(here.ask(&mut line, NOW, 2), taker_of(1));
    there.ask(&mut line, LEASE / 9, 1);
    there.leave(&mut line, 1, LEFT);
    here.write(&mut line, NOW, 2);
    here.leave(&mut line, 2, Departure::Void(offer));
    assert_eq!(here.ask(&mut line, NOW, 3), taker_of(1));
}

#[test]
fn a_request_that_withdraws_takes_only_its_own_place_away() {
    let (mut line, mut here) = (Line::default(), Replica::new(1));
    here.ask(&mut line, NOW, 1);
    here.leave(&mut line, 1, Departure::Withdraw);
    assert_eq!(here.ask(&mut line, NOW, 2), OWN);
    here.leave(&mut line, 2, Departure::Abandon { was_shown: false });
    here.ask(&mut line, NOW, 3);
    here.leave(&mut line, 3, Departure::Withdraw);
    assert_eq!(here.ask(&mut line, NOW, 4), taker_of(2));
}

#[test]
fn a_request_that_asks_again_does_not_cost_another_its_place() {
    let (mut line, mut here) = (Line::default(), Replica::new(1));
    // As others leave it when they take its writer for dead.
    here.ask(&mut line, NOW, 1);
    here.leave(&mut line, 1, Departure::Abandon { was_shown: false });

    let again = LineRequest {
        own: key(1),
        price: 10,
        caller: [0; 16],
        passed_over: Vec::new(),
        intent: Intent::Ask(None),
    };
    here.1.insert(3, again);
    assert_eq!(here.ask(&mut line, NOW, 2), OWN);
    assert_eq!(here.write(&mut line, NOW, 3), OWN);
}

#[test]
fn a_request_that_has_lost_its_claim_leaves_the_place_of_its_payment_that_was_sent_again() {
    for abandoned in [&[1][..], &[2, 1]] {
        let (mut line, mut here, mut there) = (Line::default(), Replica::new(1), Replica::new(2));
        abandoned.iter().for_each(|number| _ = there.ask(&mut line, NOW, *number));
        abandoned
            .iter()
            .for_each(|number| there.leave(&mut line, *number, Departure::Abandon { was_shown: false }));
        here.ask(&mut line, NOW, 1);
        here.leave(&mut line, 1, if abandoned.len() == 1 { Departure::Withdraw } else { Departure::Done });
        assert_eq!(there.ask(&mut line, NOW, 3), taker_of(1), "{abandoned:?}");
    }
}
