//! What was made for one caller is shown to no other.

use super::Audit;
use crate::history::Exchange;

/// Somebody who read a payment off the chain is another caller, whatever headers it has.
pub(super) fn bytes_of_others(audit: &Audit<'_>) -> Vec<String> {
    let history = audit.history;
    let check = |(index, exchange): (usize, &Exchange)| {
        let run = exchange.offered.map(|offer| offer.run).or(exchange.reply.as_ref()?.run)?;
        let made_for = history.runs[run].exchange;
        let maker = &history.exchanges[made_for];
        let is_another = maker.caller != exchange.caller || maker.is_stranger || exchange.is_stranger;
        (made_for != index && is_another).then(|| format!("e{index} was shown what was made for e{made_for}"))
    };
    history.exchanges.iter().enumerate().filter_map(check).collect()
}

/// Once the request that a response was made for has had it, no other caller gets one, unless a replica could not
/// record that.
pub(super) fn second_responses(audit: &Audit<'_>) -> Vec<String> {
    let arrivals: Vec<_> =
        audit.arrivals().filter(|(_, exchange, _)| !audit.may_be_a_copy(exchange)).collect();
    let mut found = Vec::new();
    for (first, earlier, one) in &arrivals {
        for (second, later, _) in
            arrivals.iter().filter(|(.., other)| other.receipt == one.receipt && other.at > one.at)
        {
            let had_trouble =
                [earlier, later].iter().any(|it| audit.troubles_of(it, one.receipt).next().is_some());
            if earlier.caller != later.caller && !had_trouble {
                found.push(format!(
                    "e{first} and e{second}, of two callers, were both served for one payment"
                ));
            }
        }
    }
    found
}

pub(super) fn served_guessers(audit: &Audit<'_>) -> Vec<String> {
    let served = audit.replies().filter(|(_, exchange, reply)| {
        exchange.is_stranger && (reply.run.is_some() || reply.receipt.is_some())
    });
    served
        .map(|(index, ..)| format!("e{index} only guessed an identifier, and got goods or a receipt"))
        .collect()
}
