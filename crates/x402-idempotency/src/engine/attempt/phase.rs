//! The guard's decisions about money, by how far an attempt has got. Nothing here does I/O.

use crate::{
    base::Key,
    engine::guard::GuardError,
    purchase::{Problem, Refusal},
};

#[derive(Clone, Debug)]
pub(super) enum Phase {
    /// The payment has no identifier, and the route lets it through as it is.
    Unwatched,
    Unverified,
    /// The facilitator gave no answer to verify. The paywall may ask again.
    Unreachable,
    /// The facilitator found valid the authorization that spends this, and it is bound.
    Verified(Key),
    /// The guard stopped the attempt before it presented anything. The buyer gets this answer.
    Stopped(Problem),
    /// The payment was presented, and money may have moved.
    InDoubt {
        may_repeat: bool,
    },
    /// The payment was presented once, and surely never sent to the chain.
    Refused,
    Settled,
    /// The payment settled, and a successor is already serving the purchase.
    Overtaken,
    /// The paywall has answered.
    Closed,
}

/// What the guard does with a paywall's call to settle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Settle {
    Refuse,
    VerifyFirst,
    Present,
    /// Present the pinned request once more, and no other.
    PresentAgain,
}

/// How the paywall's run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// A response with a receipt of success, or with any receipt if the guard was never called.
    Receipt,
    /// A response with no such receipt that is known to be the handler's, as one with a status under 400 is.
    Success,
    /// Any other response, a panic or the deadline.
    Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Conclusion {
    /// The paywall's response goes out, and its receipt is recorded.
    Deliver,
    /// The guard settled nothing, so the receipt is judged by the plain layer's rules.
    JudgeAsPlain,
    /// The paywall's response goes out, with the guard's receipt.
    DeliverWithReceipt,
    /// The paywall lost the response after the money moved. A staged one goes out, or else one is owed.
    DeliverStaged,
    LeaveToSuccessor,
    LeaveUnresolved,
    Release,
    /// The authorization was never pinned, so it may buy another purchase.
    ReleaseAndUnbind,
    /// Release without making the buyer wait for a store that has just failed.
    ReleaseLater,
}

impl Phase {
    pub(super) fn may_verify(&self) -> bool {
        matches!(self, Self::Unwatched | Self::Unverified | Self::Unreachable | Self::Verified(_))
    }

    pub(super) fn may_run_handler(&self) -> bool {
        self.may_verify() || matches!(self, Self::Settled)
    }

    /// `spends` is what the payment in the call spends, if that can be read.
    pub(super) fn on_settle(&self, spends: Option<Key>) -> Settle {
        match self {
            Self::Unwatched => Settle::Present,
            Self::Verified(verified) if spends == Some(*verified) => Settle::Present,
            // Junk and spent authorizations must not get as far as being pinned.
            Self::Unverified | Self::Unreachable | Self::Verified(_) => Settle::VerifyFirst,
            Self::InDoubt { may_repeat: true } => Settle::PresentAgain,
            Self::InDoubt { may_repeat: false }
            | Self::Stopped(_)
            | Self::Refused
            | Self::Settled
            | Self::Overtaken
            | Self::Closed => Settle::Refuse,
        }
    }

    /// Refuses all later calls. What is known of the money stays known.
    pub(super) fn stop(&mut self, problem: Problem) -> GuardError {
        match self {
            Self::InDoubt { may_repeat } => *may_repeat = false,
            phase if phase.may_verify() => *phase = Self::Stopped(problem),
            _ => {}
        }
        GuardError::Refused
    }

    pub(super) fn conclude(&self, ending: Ending) -> Conclusion {
        match (self, ending) {
            (Self::Overtaken, _) => Conclusion::LeaveToSuccessor,
            (Self::InDoubt { .. } | Self::Closed, _) => Conclusion::LeaveUnresolved,
            (Self::Settled, Ending::Receipt) => Conclusion::Deliver,
            (Self::Settled, Ending::Success) => Conclusion::DeliverWithReceipt,
            (Self::Settled, Ending::Failure) => Conclusion::DeliverStaged,
            (_, Ending::Receipt) => Conclusion::JudgeAsPlain,
            (Self::Stopped(problem), _) if problem.refusal == Refusal::StoreUnavailable => {
                Conclusion::ReleaseLater
            }
            (Self::Verified(_), _) => Conclusion::ReleaseAndUnbind,
            (
                Self::Unwatched | Self::Unverified | Self::Unreachable | Self::Stopped(_) | Self::Refused,
                _,
            ) => Conclusion::Release,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Conclusion::*, Settle::*, *};
    use crate::{purchase::Charged, store::StoreError};

    const BOUND: Key = Key::from_bytes([1; 32]);
    const OTHER: Key = Key::from_bytes([2; 32]);

    fn stopped() -> Phase {
        Phase::Stopped(Problem::authorization_reused(Charged::None))
    }

    #[test]
    fn settle_is_called_only_for_a_bound_payment_and_never_after_a_definite_answer() {
        for (phase, bound, other, may_verify, may_run_handler) in [
            (Phase::Unwatched, Present, Present, true, true),
            (Phase::Unverified, VerifyFirst, VerifyFirst, true, true),
            (Phase::Unreachable, VerifyFirst, VerifyFirst, true, true),
            (Phase::Verified(BOUND), Present, VerifyFirst, true, true),
            (stopped(), Refuse, Refuse, false, false),
            (Phase::InDoubt { may_repeat: true }, PresentAgain, PresentAgain, false, false),
            (Phase::InDoubt { may_repeat: false }, Refuse, Refuse, false, false),
            (Phase::Refused, Refuse, Refuse, false, false),
            (Phase::Settled, Refuse, Refuse, false, true),
            (Phase::Overtaken, Refuse, Refuse, false, false),
            (Phase::Closed, Refuse, Refuse, false, false),
        ] {
            let steps = [Some(BOUND), Some(OTHER), None].map(|spends| phase.on_settle(spends));
            assert_eq!(steps, [bound, other, other], "{phase:?}");
            assert_eq!(
                (phase.may_verify(), phase.may_run_handler()),
                (may_verify, may_run_handler),
                "{phase:?}"
            );
        }
    }

    #[test]
    fn a_purchase_is_released_only_where_no_money_can_have_moved() {
        let store_failed = Phase::Stopped(StoreError::unavailable("down").into());
        for (phase, expected) in [
            (Phase::Unverified, [JudgeAsPlain, Release, Release]),
            (Phase::Unreachable, [JudgeAsPlain, Release, Release]),
            (Phase::Verified(BOUND), [JudgeAsPlain, ReleaseAndUnbind, ReleaseAndUnbind]),
            (stopped(), [JudgeAsPlain, Release, Release]),
            (store_failed, [JudgeAsPlain, ReleaseLater, ReleaseLater]),
            (Phase::InDoubt { may_repeat: true }, [LeaveUnresolved; 3]),
            (Phase::Refused, [JudgeAsPlain, Release, Release]),
            (Phase::Settled, [Deliver, DeliverWithReceipt, DeliverStaged]),
            (Phase::Overtaken, [LeaveToSuccessor; 3]),
            (Phase::Closed, [LeaveUnresolved; 3]),
        ] {
            let endings = [Ending::Receipt, Ending::Success, Ending::Failure];
            assert_eq!(endings.map(|ending| phase.conclude(ending)), expected, "{phase:?}");
        }
    }

    #[test]
    fn stopping_never_forgets_that_money_may_have_moved() {
        for (mut phase, expected) in [
            (Phase::Verified(BOUND), Release),
            (Phase::InDoubt { may_repeat: true }, LeaveUnresolved),
            (Phase::Settled, DeliverStaged),
        ] {
            phase.stop(Problem::authorization_reused(Charged::None));
            assert_eq!((phase.on_settle(Some(BOUND)), phase.conclude(Ending::Failure)), (Refuse, expected));
        }
    }
}
