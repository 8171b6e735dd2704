//! One payer's identical purchases that are not yet delivered, and who is waiting for each.
//!
//! A line only finds purchases and shares them out. Their records say what is paid and delivered.

use std::{collections::BTreeMap, time::Duration};

use super::{fingerprint::Mark, lifetimes::USUAL_TTL};
use crate::base::Key;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Line {
    /// The line's own time, which each writer moves on by the age of what it read. So replicas need not
    /// agree on the time.
    pub(super) clock: Duration,
    pub(super) members: Vec<Member>,
    /// Oldest first.
    pub(super) places: Vec<Place>,
}

/// A process that has buyers waiting in the line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Member {
    pub(super) id: u64,
    /// It counts as dead if it has not written for this long.
    pub(super) lease: Duration,
    pub(super) wrote_at: Duration,
    /// Changes with each of its writes.
    pub(super) beat: u64,
    /// Whether another is waiting for it to show life.
    pub(super) is_asked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) purchase: Key,
    pub(super) price: u128,
    /// The member, and its ticket for the request, whose buyer is waiting.
    pub(super) holder: Option<(u64, u64)>,
    /// When a buyer last left it.
    pub(super) abandoned_at: Option<Duration>,
    pub(super) showings: u8,
    /// The credentials that it was bought with. `None` in version 1, whose lines were each for one caller.
    pub(super) caller: Option<Mark>,
    /// Whether another caller was told that it cannot be served, so that it is now kept for its own.
    pub(super) is_reserved: bool,
}

/// The writer of a line.
#[derive(Clone, Copy)]
pub(crate) struct LineWriter {
    pub(crate) id: u64,
    pub(crate) beat: u64,
    pub(crate) lease: Duration,
    pub(crate) rules: LineRules,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LineRules {
    /// How long an abandoned purchase can be handed over.
    pub(crate) window: Duration,
    pub(crate) max_places: usize,
}

impl Default for LineRules {
    fn default() -> Self {
        Self { window: Duration::from_secs(15 * 60), max_places: 256 }
    }
}

/// A writer's requests, by ticket, in the order in which they came.
pub(crate) type LineRequests = BTreeMap<u64, LineRequest>;

#[derive(Clone, Debug)]
pub(crate) struct LineRequest {
    /// The purchase that its payment makes if it takes over no other.
    pub(crate) own: Key,
    pub(crate) price: u128,
    pub(crate) caller: Mark,
    /// Abandoned purchases that are of no use to it.
    pub(crate) passed_over: Vec<Key>,
    pub(crate) intent: Intent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    /// It wants its assignment. Once the line has its question, it has the beats that must change first.
    Ask(Option<Beats>),
    /// Its buyer is waiting for this purchase.
    Stay(Key),
    Leave(Departure),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Beats(Vec<(u64, u64)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Departure {
    /// The purchase is delivered, or nothing is owed for it.
    Done,
    /// The same, by a record that was read under this offer. If the place has changed hands since, that is old news.
    Void(Offer),
    /// It was told that the purchase is paid, and cannot be served.
    TurnedAway,
    Abandon {
        was_shown: bool,
    },
    /// It never got its assignment.
    Withdraw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Assignment {
    /// Its payment makes a purchase of its own, which has a place unless the line is full.
    Own {
        has_place: bool,
    },
    HandOver(Offer),
}

/// An abandoned purchase, as the line knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offer {
    pub(crate) purchase: Key,
    pub(crate) price: u128,
    pub(crate) showings: u8,
    /// How long ago its buyer last tried.
    pub(crate) idle: Duration,
    abandoned_at: Option<Duration>,
}

impl Line {
    pub(crate) fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// How long it is kept if nobody writes it again. Only their records say when its purchases were paid, and so
    /// when their time runs out. A sweep writes it again for one that stays unresolved.
    pub(crate) fn ttl(record_ttl: Duration) -> Duration {
        record_ttl.max(USUAL_TTL)
    }

    /// The line as somebody with no place in it sees it, `age` after it was written.
    pub(crate) fn aged(mut self, age: Duration) -> Self {
        self.clock = self.clock.saturating_add(age);
        self.abandon_for_dead_members(None);
        self
    }

    /// All of its purchases, the abandoned ones first.
    pub(crate) fn offers(&self) -> Vec<Offer> {
        let (held, abandoned): (Vec<&Place>, Vec<&Place>) =
            self.places.iter().partition(|place| place.holder.is_some());
        let held = held.into_iter().map(|place| Offer { idle: Duration::ZERO, ..place.offer(self.clock) });
        abandoned.into_iter().map(|place| place.offer(self.clock)).chain(held).collect()
    }

    /// Starts an abandoned purchase's time anew.
    pub(crate) fn note_try(&mut self, purchase: Key) {
        let places =
            self.places.iter_mut().filter(|place| place.holder.is_none() && place.purchase == purchase);
        places.for_each(|place| place.abandon(self.clock));
    }

    /// The line as `writer` would write it, `age` after it was written, or `None` if there is no need.
    /// Doing it twice changes nothing more, so a write whose answer was lost can be worked out again.
    pub(crate) fn updated(&self, age: Duration, writer: LineWriter, requests: &LineRequests) -> Option<Self> {
        let mut line = Self { clock: self.clock.saturating_add(age), ..self.clone() };
        line.abandon_for_dead_members(Some(writer.id));
        line.apply_departures(writer.id, requests);
        let Self { clock, places, .. } = &mut line;
        // Its caller may never come, and nobody else would look at its record.
        places.retain(|place| {
            !place.is_reserved || place.holder.is_some() || place.offer(*clock).idle < writer.rules.window
        });
        // Before anybody is given a place, or a request could lose the place that it was just given.
        for (ticket, request) in requests {
            line.adopt(writer.id, *ticket, request);
        }
        // A caller's own purchase first, since that can be replayed.
        for takes_any in [false, true] {
            for (ticket, request) in requests {
                line.hand_over(writer.id, *ticket, request, takes_any);
            }
        }
        for (ticket, request) in requests {
            line.add_place(writer, *ticket, request);
        }

        let has_question = requests.values().any(|request| request.intent == Intent::Ask(None));
        let must_show_life = line.members.iter().any(|member| {
            member.id == writer.id
                && (member.is_asked || line.clock.saturating_sub(member.wrote_at) >= writer.lease / 3)
        });
        if !has_question && !must_show_life && line.places == self.places {
            return None;
        }
        let Self { clock, members, places } = &mut line;
        members.retain(|member| member.id != writer.id);
        members.iter_mut().for_each(|member| member.is_asked |= has_question);
        let LineWriter { id, lease, beat, .. } = writer;
        members.push(Member { id, lease, wrote_at: *clock, beat, is_asked: false });
        members
            .retain(|member| places.iter().any(|place| place.holder.is_some_and(|(id, _)| id == member.id)));
        Some(line)
    }

    /// The beats of the other members. A write can only follow the one that its writer read, so if one
    /// of these changes after `writer` wrote this line, that member was alive after the question was asked.
    pub(crate) fn beats(&self, writer: u64) -> Beats {
        Beats(
            self.members
                .iter()
                .filter(|member| member.id != writer)
                .map(|member| (member.id, member.beat))
                .collect(),
        )
    }

    /// `None` while the request must wait: a purchase before it may have lost its owner.
    pub(crate) fn assignment(&self, writer: u64, ticket: u64, request: &LineRequest) -> Option<Assignment> {
        let Intent::Ask(Some(Beats(beats))) = &request.intent else { return None };
        match self.places.iter().find(|place| place.holder == Some((writer, ticket))) {
            Some(place) if place.purchase != request.own => {
                Some(Assignment::HandOver(place.offer(self.clock)))
            }
            _ if self.members.iter().any(|member| beats.contains(&(member.id, member.beat))) => None,
            place => Some(Assignment::Own { has_place: place.is_some() }),
        }
    }

    fn abandon_for_dead_members(&mut self, writer: Option<u64>) {
        for place in &mut self.places {
            let Some((id, _)) = place.holder.filter(|(id, _)| Some(*id) != writer) else { continue };
            let member = self.members.iter().find(|member| member.id == id);
            let lapsed_at = member.map_or(self.clock, |member| member.wrote_at.saturating_add(member.lease));
            if lapsed_at <= self.clock {
                place.abandon(lapsed_at);
            }
        }
    }

    fn apply_departures(&mut self, writer: u64, requests: &LineRequests) {
        self.places.retain_mut(|place| {
            let Some((_, ticket)) = place.holder.filter(|(id, _)| *id == writer) else { return true };
            match requests.get(&ticket).map(|request| (&request.intent, request)) {
                Some((Intent::Ask(_) | Intent::Stay(_), _)) => return true,
                Some((Intent::Leave(Departure::Done), _)) => return false,
                Some((Intent::Leave(Departure::Void(offer)), _))
                    if offer.abandoned_at == place.abandoned_at =>
                {
                    return false;
                }
                Some((Intent::Leave(Departure::TurnedAway), request)) if place.is_of(request) => {
                    return false;
                }
                Some((Intent::Leave(Departure::TurnedAway), _)) => place.is_reserved = true,
                Some((Intent::Leave(Departure::Withdraw), request))
                    if request.own == place.purchase && place.is_fresh() =>
                {
                    return false;
                }
                Some((Intent::Leave(Departure::Abandon { was_shown: true }), _)) => {
                    place.showings = place.showings.saturating_add(1);
                }
                _ => {}
            }
            place.abandon(self.clock);
            true
        });
    }

    /// Gives a request the place that another attempt at its own purchase has left. That attempt may be the later one,
    /// and paid, if this request lost its claim while it was held up.
    fn adopt(&mut self, writer: u64, ticket: u64, request: &LineRequest) {
        let holder = Some((writer, ticket));
        if matches!(request.intent, Intent::Ask(_))
            && self.places.iter().all(|place| place.holder != holder)
            && let Some(place) = self.places.iter_mut().find(|place| place.purchase == request.own)
        {
            *place = Place { abandoned_at: Some(self.clock), ..Place::new(holder, request) };
        }
    }

    fn hand_over(&mut self, writer: u64, ticket: u64, request: &LineRequest, takes_any: bool) {
        let (holder, places) = (Some((writer, ticket)), &mut self.places);
        let is_for_request = |place: &Place| match request.intent {
            Intent::Ask(_) => {
                (place.is_of(request) || (takes_any && !place.is_reserved))
                    && place.purchase != request.own
                    && !request.passed_over.contains(&place.purchase)
            }
            // Its writer was taken for dead, and nobody has come for the purchase yet.
            Intent::Stay(purchase) => place.purchase == purchase,
            Intent::Leave(_) => false,
        };
        let held = places.iter().position(|place| place.holder == holder);
        if held.is_some_and(|held| places[held].purchase != request.own) {
            return;
        }
        if let Some(abandoned) =
            places.iter_mut().find(|place| place.holder.is_none() && is_for_request(place))
        {
            abandoned.holder = holder;
            match held {
                Some(own) if places[own].is_fresh() => _ = places.remove(own),
                Some(own) => places[own].holder = None,
                None => {}
            }
        }
    }

    fn add_place(&mut self, writer: LineWriter, ticket: u64, request: &LineRequest) {
        let holder = Some((writer.id, ticket));
        if matches!(request.intent, Intent::Ask(_))
            && self.places.len() < writer.rules.max_places
            && self.places.iter().all(|place| place.holder != holder)
        {
            self.places.push(Place::new(holder, request));
        }
    }
}

impl Place {
    fn new(holder: Option<(u64, u64)>, request: &LineRequest) -> Self {
        let LineRequest { own: purchase, price, caller, .. } = *request;
        Self {
            purchase,
            price,
            holder,
            abandoned_at: None,
            showings: 0,
            caller: Some(caller),
            is_reserved: false,
        }
    }

    /// Whether only its holder has had it, and so knows whether anything was paid.
    fn is_fresh(&self) -> bool {
        self.abandoned_at.is_none()
    }

    fn is_of(&self, request: &LineRequest) -> bool {
        self.caller.is_none_or(|caller| caller == request.caller)
    }

    fn offer(&self, now: Duration) -> Offer {
        let Self { purchase, price, showings, abandoned_at, .. } = *self;
        Offer {
            purchase,
            price,
            showings,
            idle: now.saturating_sub(abandoned_at.unwrap_or(now)),
            abandoned_at,
        }
    }

    fn abandon(&mut self, at: Duration) {
        (self.holder, self.abandoned_at) = (None, Some(at));
    }
}
