//! One payer's identical purchases that are not yet delivered, and who is waiting for each.
//!
//! A line only finds purchases and shares them out. Their records say what is paid and delivered.

use std::{collections::BTreeMap, time::Duration};

use crate::base::Key;

/// A purchase that was shown this often is handed over no more.
const MAX_SHOWINGS: u8 = 3;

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
    pub(super) first_abandoned_at: Option<Duration>,
    pub(super) showings: u8,
}

/// The writer of a line.
#[derive(Clone, Copy)]
pub(crate) struct Keeper {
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

/// A keeper's requests, by ticket, in the order in which they came.
pub(crate) type Guests = BTreeMap<u64, Guest>;

#[derive(Clone, Debug)]
pub(crate) struct Guest {
    /// The purchase that its payment makes if it takes over no other.
    pub(crate) own: Key,
    pub(crate) price: u128,
    /// Abandoned purchases that are of no use to it.
    pub(crate) passed_over: Vec<Key>,
    pub(crate) wish: Wish,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Wish {
    /// It wants its turn. Once the line has its question, it has the beats that must change first.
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
    Abandon {
        was_shown: bool,
    },
    /// It never got its turn.
    Withdraw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    /// Its payment makes a purchase of its own, which has a place unless the line is full.
    Own {
        has_place: bool,
    },
    Heir {
        purchase: Key,
        pays_more: bool,
    },
}

impl Line {
    pub(crate) fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// How long it matters if nobody writes it again.
    pub(crate) fn ttl(&self, rules: LineRules) -> Duration {
        rules.window.saturating_add(self.members.iter().map(|member| member.lease).max().unwrap_or_default())
    }

    /// The line as `keeper` would write it, `age` after it was written, or `None` if there is no need.
    /// Doing it twice changes nothing more, so a write whose answer was lost can be worked out again.
    pub(crate) fn updated(&self, age: Duration, keeper: Keeper, guests: &Guests) -> Option<Self> {
        let mut line = Self { clock: self.clock.saturating_add(age), ..self.clone() };
        line.bury_the_silent(keeper.id);
        line.see_off(keeper.id, guests);
        let Self { clock, places, .. } = &mut line;
        places.retain(|place| {
            let is_late =
                place.first_abandoned_at.is_some_and(|at| clock.saturating_sub(at) >= keeper.rules.window);
            place.holder.is_some() || !(is_late || place.showings >= MAX_SHOWINGS)
        });
        // Before anybody is seated, or a guest could lose the place that it was just given.
        for (ticket, guest) in guests {
            line.adopt(keeper.id, *ticket, guest);
        }
        for (ticket, guest) in guests {
            line.seat(keeper, *ticket, guest);
        }

        let has_question = guests.values().any(|guest| guest.wish == Wish::Ask(None));
        let must_show_life = line.members.iter().any(|member| {
            member.id == keeper.id
                && (member.is_asked || line.clock.saturating_sub(member.wrote_at) >= keeper.lease / 3)
        });
        if !has_question && !must_show_life && line.places == self.places {
            return None;
        }
        let Self { clock, members, places } = &mut line;
        members.retain(|member| member.id != keeper.id);
        members.iter_mut().for_each(|member| member.is_asked |= has_question);
        let Keeper { id, lease, beat, .. } = keeper;
        members.push(Member { id, lease, wrote_at: *clock, beat, is_asked: false });
        members
            .retain(|member| places.iter().any(|place| place.holder.is_some_and(|(id, _)| id == member.id)));
        Some(line)
    }

    /// The beats of the other members. A write can only follow the one that its writer read, so if one
    /// of these changes after `keeper` wrote this line, that member was alive after the question was asked.
    pub(crate) fn beats(&self, keeper: u64) -> Beats {
        Beats(
            self.members
                .iter()
                .filter(|member| member.id != keeper)
                .map(|member| (member.id, member.beat))
                .collect(),
        )
    }

    /// `None` while the guest must wait: a purchase before it may have lost its owner.
    pub(crate) fn turn(&self, keeper: u64, ticket: u64, guest: &Guest) -> Option<Turn> {
        let Wish::Ask(Some(Beats(beats))) = &guest.wish else { return None };
        match self.places.iter().find(|place| place.holder == Some((keeper, ticket))) {
            Some(place) if place.purchase != guest.own => {
                Some(Turn::Heir { purchase: place.purchase, pays_more: guest.price > place.price })
            }
            _ if self.members.iter().any(|member| beats.contains(&(member.id, member.beat))) => None,
            place => Some(Turn::Own { has_place: place.is_some() }),
        }
    }

    fn bury_the_silent(&mut self, keeper: u64) {
        for place in &mut self.places {
            let Some((id, _)) = place.holder.filter(|(id, _)| *id != keeper) else { continue };
            let member = self.members.iter().find(|member| member.id == id);
            let lapsed_at = member.map_or(self.clock, |member| member.wrote_at.saturating_add(member.lease));
            if lapsed_at <= self.clock {
                place.abandon(lapsed_at);
            }
        }
    }

    fn see_off(&mut self, keeper: u64, guests: &Guests) {
        self.places.retain_mut(|place| {
            let Some((_, ticket)) = place.holder.filter(|(id, _)| *id == keeper) else { return true };
            match guests.get(&ticket).map(|guest| (&guest.wish, guest.own == place.purchase)) {
                Some((Wish::Ask(_) | Wish::Stay(_), _)) => return true,
                Some((Wish::Leave(Departure::Done), _)) => return false,
                Some((Wish::Leave(Departure::Withdraw), true)) if place.is_fresh() => return false,
                Some((Wish::Leave(Departure::Abandon { was_shown: true }), _)) => {
                    place.showings = place.showings.saturating_add(1);
                }
                _ => {}
            }
            place.abandon(self.clock);
            true
        });
    }

    /// Gives a guest the place that another attempt at its own purchase has left. That attempt may be the later one,
    /// and paid, if this guest lost its claim while it was held up.
    fn adopt(&mut self, keeper: u64, ticket: u64, guest: &Guest) {
        let holder = Some((keeper, ticket));
        if matches!(guest.wish, Wish::Ask(_))
            && self.places.iter().all(|place| place.holder != holder)
            && let Some(place) = self.places.iter_mut().find(|place| place.purchase == guest.own)
        {
            *place = Place { holder, first_abandoned_at: Some(self.clock), showings: 0, ..*place };
        }
    }

    fn seat(&mut self, keeper: Keeper, ticket: u64, guest: &Guest) {
        let (holder, places) = (Some((keeper.id, ticket)), &mut self.places);
        let is_for_guest = |place: &Place| match guest.wish {
            Wish::Ask(_) => place.purchase != guest.own && !guest.passed_over.contains(&place.purchase),
            // Its keeper was taken for dead, and nobody has come for the purchase yet.
            Wish::Stay(purchase) => place.purchase == purchase,
            Wish::Leave(_) => false,
        };
        let held = places.iter().position(|place| place.holder == holder);
        if held.is_some_and(|held| places[held].purchase != guest.own) {
            return;
        }
        if let Some(abandoned) = places.iter_mut().find(|place| place.holder.is_none() && is_for_guest(place))
        {
            abandoned.holder = holder;
            match held {
                Some(own) if places[own].is_fresh() => _ = places.remove(own),
                Some(own) => places[own].holder = None,
                None => {}
            }
        } else if matches!(guest.wish, Wish::Ask(_))
            && held.is_none()
            && places.len() < keeper.rules.max_places
        {
            places.push(Place {
                purchase: guest.own,
                price: guest.price,
                holder,
                first_abandoned_at: None,
                showings: 0,
            });
        }
    }
}

impl Place {
    /// Whether only its holder has had it, and so knows whether anything was paid.
    fn is_fresh(&self) -> bool {
        self.first_abandoned_at.is_none()
    }

    fn abandon(&mut self, at: Duration) {
        self.holder = None;
        self.first_abandoned_at.get_or_insert(at);
    }
}
