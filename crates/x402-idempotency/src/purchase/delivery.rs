//! The changes to a paid record: what became of its response.

use std::time::Duration;

use http::StatusCode;

use super::{
    fingerprint::Mark,
    record::{Delivery, FreeRuns, Kind, Paid, Record, SecondChance, State},
    transitions::WrongState,
};

/// How much of the goods a connection took while its buyer was there, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Showing {
    #[default]
    Nothing,
    Part,
    /// The last byte of a response that is a [delivery](is_delivery).
    Whole,
}

/// What became of one response.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sending {
    pub(crate) showing: Showing,
    pub(crate) is_stored: bool,
    /// Whether the route gives a second chance for a response that is not stored.
    pub(crate) offers_rerun: bool,
}

/// What an owner that knows of a payment does on finding that somebody else wrote its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Late {
    Overwrite,
    Yield,
    /// The record is not about this payment.
    Orphan,
}

/// The record that such an owner finds.
pub(crate) struct Successor<'a> {
    pub(crate) record: &'a Record,
    pub(crate) age: Duration,
    pub(crate) has_response: bool,
}

/// Whether a response of this status can be what was paid for. The others tell their buyer to try again.
pub(crate) fn is_delivery(status: StatusCode) -> bool {
    !matches!(status.as_u16(), 402 | 408 | 425 | 429 | 500..)
}

impl Record {
    pub(crate) fn is_owed(&self) -> bool {
        self.paid().is_some_and(|paid| paid.delivery == Delivery::Owed)
    }

    /// Whether it is paid, and no response has ever reached its buyer.
    pub(crate) fn is_undelivered(&self) -> bool {
        self.is_owed() && self.runs().second_chance != SecondChance::Taken
    }

    /// Whether a response is on its way with no lease, so that nobody may have another yet.
    pub(crate) fn is_being_sent(&self, age: Duration) -> bool {
        self.paid().and_then(|paid| paid.sending).is_some_and(|period| age < period)
    }

    /// Says that a response is about to go to `caller`. Without a lease, that holds for `period` after each write.
    pub(crate) fn begin_sending(&mut self, caller: Mark, period: Duration) {
        self.caller = Some(caller);
        let sending = (self.is_owed() && !self.sends_under_lease()).then_some(period);
        self.change_paid(|paid| paid.sending = sending);
    }

    /// Says that the response is on no way after all.
    pub(crate) fn call_off_sending(&mut self) {
        self.change_paid(|paid| paid.sending = None);
    }

    /// Says again that the response is on its way, if this record is still as `sender` found it.
    pub(crate) fn go_on_sending(&mut self, sender: &Self, age: Duration) -> bool {
        self.change_paid(|paid| paid.sending = sender.paid().and_then(|theirs| theirs.sending));
        self.is_owed()
            && !self.has_owner(age)
            && !self.sends_under_lease()
            && (self.payment(), self.caller) == (sender.payment(), sender.caller)
    }

    /// Whether its response goes to one request at a time. With no identifier, a stranger must find nothing
    /// owed. And a free run must be counted before another can start.
    pub(crate) fn sends_under_lease(&self) -> bool {
        (self.kind == Kind::Unidentified && self.is_owed()) || self.is_unseen_free_run()
    }

    /// Whether its latest response is of a free run that has shown nothing yet.
    pub(crate) fn is_unseen_free_run(&self) -> bool {
        self.runs().is_uncounted
    }

    /// Says what became of the response, where that is known before it is sent.
    pub(crate) fn set_delivery(&mut self, delivery: Delivery) -> Result<(), WrongState> {
        match &mut self.state {
            State::Paid(paid) => paid.delivery = delivery,
            State::Unproven(_) => {}
            State::Running | State::Settling(_) => return Err(WrongState("deliver")),
        }
        Ok(())
    }

    /// Nothing is counted yet, so a crash or a lost lease from here on costs the buyer nothing.
    pub(crate) fn start_free_run(&mut self) -> Result<(), WrongState> {
        let paid = self.paid_mut().ok_or(WrongState("run for free"))?;
        if paid.runs.second_chance == SecondChance::Open {
            (paid.delivery, paid.runs.second_chance) = (Delivery::Owed, SecondChance::Taken);
        }
        // The last run may have been stored, and seen by nobody.
        paid.runs.give_back_uncounted();
        paid.sending = None;
        Ok(())
    }

    /// The free run has a response, which counts once any of it is shown.
    pub(crate) fn accept_free_run(&mut self) {
        self.change_paid(|paid| paid.runs.is_uncounted = true);
    }

    /// Uses up the one answer for whoever sends the purchase's payment again.
    pub(crate) fn note_resent(&mut self) {
        self.change_paid(|paid| paid.runs.was_resent = true);
    }

    /// Returns whether that changed anything.
    pub(crate) fn note_sending(&mut self, Sending { showing, is_stored, offers_rerun }: Sending) -> bool {
        let Some(Paid { delivery, runs, sending, .. }) = self.paid_mut() else { return false };
        let before = (*delivery, *runs, *sending);
        // Another request may be sending the stored response too, and needs a moment to say so again.
        let may_go_on = is_stored && showing != Showing::Whole;
        *sending = sending.filter(|_| may_go_on).map(|period| period / 4);
        if showing == Showing::Whole {
            *delivery = if is_stored { Delivery::Stored } else { Delivery::NotKept };
            let is_open = offers_rerun && !is_stored && runs.second_chance != SecondChance::Taken;
            runs.second_chance = if is_open { SecondChance::Open } else { SecondChance::None };
        }
        if showing != Showing::Nothing {
            runs.shown = runs.shown.saturating_add(runs.is_uncounted.into());
            (runs.is_uncounted, runs.fruitless) = (false, 0);
        } else if !is_stored {
            runs.give_back_uncounted();
        }
        before != (*delivery, *runs, *sending)
    }

    /// Weighs this view, of an owner that lost its lease, against the record in the store. One that
    /// is to overwrite it takes over what that has counted.
    pub(crate) fn reconcile(&mut self, has_response: bool, theirs: &Successor<'_>) -> Late {
        if self.paid().is_none() || theirs.record.payment() != self.payment() {
            return Late::Orphan;
        }
        self.keep_books_of(theirs.record);
        let (State::Paid(ours), Some(paid)) = (&mut self.state, theirs.record.paid()) else {
            return Late::Overwrite;
        };
        let is_unserved = paid.delivery == Delivery::Owed && !theirs.record.has_owner(theirs.age);
        let has_shown = ours.delivery != Delivery::Owed || ours.runs.shown > paid.runs.shown;
        let knows_better = match (has_response, theirs.has_response) {
            (true, true) => false,
            // With no identifier, whoever was served meanwhile may be another buyer.
            (true, false) if self.kind == Kind::Unidentified => is_unserved,
            (true, false) => paid.delivery != Delivery::Stored,
            (false, true) => is_unserved && has_shown,
            (false, false) => is_unserved,
        };
        if !knows_better {
            return Late::Yield;
        }
        ours.runs.shown = ours.runs.shown.max(paid.runs.shown);
        ours.runs.was_resent |= paid.runs.was_resent;
        if ours.delivery == Delivery::Owed {
            (ours.delivery, ours.runs.second_chance) = (paid.delivery, paid.runs.second_chance);
            if paid.delivery != Delivery::Owed {
                self.caller = theirs.record.caller;
            }
        }
        Late::Overwrite
    }

    fn change_paid(&mut self, change: impl FnMut(&mut Paid)) {
        self.paid_mut().into_iter().for_each(change);
    }
}

impl FreeRuns {
    /// A run that showed nothing does not count, and the next waits.
    fn give_back_uncounted(&mut self) {
        self.fruitless = self.fruitless.saturating_add(std::mem::take(&mut self.is_uncounted).into());
    }
}
