//! Whether a call can be a request's own.
//!
//! A buyer writes both the payment that a request is known by and the one that the paywall passes on, and a
//! paywall rewrites what it passes on. So a call must never be taken on its authorization alone: a cheap
//! request could then pay for a dear one.

use std::cmp::Ordering;

use x402_idempotency::Authorization;

use crate::facilitator::Operation;

/// Names the requests that must take turns. A signature is text, which no paywall spells anew.
pub(crate) fn turn_of(authorization: &Authorization) -> String {
    // Every trial has the same signature, of zeros.
    let is_own = |signature: &&str| !signature.trim_start_matches(['0', 'x']).is_empty();
    match authorization.payload()["signature"]
        .as_str()
        .filter(is_own)
        .filter(|_| authorization.solana_message().is_none())
    {
        Some(signature) => signature.to_ascii_lowercase(),
        None => authorization.digest().to_string(),
    }
}

/// The terms that a request's payment shows, which are those in its purchase's fingerprint.
pub(crate) struct ShownTerms {
    shown: Authorization,
    /// Whether a call may ask for less: once verify has named the full price, or the purchase is paid.
    takes_less: bool,
}

impl ShownTerms {
    pub(crate) fn new(shown: Authorization, is_paid: bool) -> Self {
        Self { shown, takes_less: is_paid }
    }

    pub(crate) fn admits(&mut self, operation: Operation, asked: &Authorization) -> bool {
        let shown = &self.shown;
        // Version 1 does not show every term.
        let agrees = |term: fn(&Authorization) -> Option<&str>| {
            term(shown).is_none_or(|shown| term(asked).is_some_and(|asked| asked.eq_ignore_ascii_case(shown)))
        };
        let number = |of: &Authorization| of.amount()?.parse::<u128>().ok();
        let is_price = match number(asked).zip(number(shown)).map(|(asked, shown)| asked.cmp(&shown)) {
            Some(Ordering::Equal) => true,
            Some(Ordering::Less) => self.takes_less,
            Some(Ordering::Greater) => false,
            None => agrees(Authorization::amount),
        };
        let is_own = is_price
            && (asked.scheme(), asked.network()) == (shown.scheme(), shown.network())
            && agrees(Authorization::asset)
            && agrees(Authorization::recipient);
        self.takes_less |= is_own && operation == Operation::Verify;
        is_own
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{Operation::*, *};

    fn terms() -> Value {
        json!({ "scheme": "upto", "network": "eip155:1", "asset": "0xA1", "payTo": "0xB2", "amount": "10" })
    }

    fn asked(name: &str, value: &str) -> Authorization {
        let mut asked = terms();
        asked[name] = value.into();
        Authorization::new(json!({ "x402Version": 2, "accepted": terms(), "payload": {} }), asked).unwrap()
    }

    #[test]
    fn a_call_is_taken_only_on_the_requests_own_terms() {
        for is_paid in [false, true] {
            for (name, value, expected) in [
                ("amount", "10", true),
                ("amount", "9", is_paid),
                ("amount", "11", false),
                ("amount", "ten", false),
                ("asset", "0xa1", true),
                ("asset", "0xA2", false),
                ("payTo", "0xB3", false),
                ("network", "eip155:2", false),
                ("scheme", "exact", false),
            ] {
                for operation in [Verify, Settle] {
                    let mut shown = ShownTerms::new(asked("amount", "10"), is_paid);
                    assert_eq!(shown.admits(operation, &asked(name, value)), expected, "{name} {value}");
                }
            }
        }
    }

    #[test]
    fn settle_may_charge_less_than_verify_named() {
        let mut shown = ShownTerms::new(asked("amount", "10"), false);
        assert!(shown.admits(Verify, &asked("amount", "10")));
        assert!(shown.admits(Settle, &asked("amount", "0")) && !shown.admits(Settle, &asked("amount", "11")));
    }

    #[test]
    fn spellings_that_a_paywall_makes_one_share_a_turn() {
        let turn = |version: u8, signature: &str, expiry: Value| {
            let payload =
                json!({ "signature": signature, "authorization": { "nonce": "0x1", "validBefore": expiry } });
            let payment = json!({
                "x402Version": version, "scheme": "exact", "network": "solana", "accepted": terms(), "payload": payload,
            });
            turn_of(&Authorization::new(payment, Value::Null).unwrap())
        };
        let usual = turn(2, "0xab", json!("18"));
        assert_eq!(
            [turn(2, "0xAB", json!(18.0)), turn(1, "0xab", json!(18))],
            [usual.clone(), usual.clone()]
        );
        assert_ne!(turn(2, "0xac", json!("18")), usual);
    }
}
