//! Whether a transaction that landed paid what was required. On a plain route nobody has checked that.

use x402_idempotency::{Authorization, solana::Message};

use crate::{
    associated::is_associated,
    rpc::{Balance, Balances, from_base58},
};

/// Whether the message itself shows the required transfer.
pub(crate) fn are_in_message(authorization: &Authorization, message: &Message) -> bool {
    let Some(transfer) = message.transfer else { return false };
    let (Some(mint), Some(destination)) = (transfer.mint, transfer.destination) else { return false };
    let is_paid = |owner| is_associated(&destination, &owner, &transfer.program, &mint);
    authorization.asset().and_then(from_base58) == Some(mint)
        && amount(authorization).is_some_and(|amount| transfer.amount >= amount)
        // A v1 payment on a plain route names no recipient but the one in its message.
        && authorization.recipient().is_none_or(|recipient| from_base58(recipient).is_some_and(is_paid))
}

/// Whether the recipient's balance rose by the amount. That shows a smart wallet's transfer too.
pub(crate) fn are_in_balances(authorization: &Authorization, balances: &Balances) -> bool {
    let (Some(asset), Some(recipient)) = (authorization.asset(), authorization.recipient()) else {
        return false;
    };
    let total = |balances: &[Balance]| -> Option<u128> {
        // An account with no owner named may be the recipient's.
        let of_asset = balances.iter().filter(|balance| balance.mint == asset);
        let held = |it: &Balance| match it.owner.as_deref()? == recipient {
            true => it.ui_token_amount.amount.parse::<u64>().ok().map(u128::from),
            false => Some(0),
        };
        of_asset.map(held).sum()
    };
    let totals = total(&balances.post_token_balances).zip(total(&balances.pre_token_balances));
    let gain = totals.and_then(|(after, before)| after.checked_sub(before));
    gain.zip(amount(authorization)).is_some_and(|(gain, amount)| gain >= amount.into())
}

fn amount(authorization: &Authorization) -> Option<u64> {
    authorization.charge().or(authorization.amount())?.parse().ok()
}
