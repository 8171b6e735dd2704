//! The transfers in a receipt, and which of them were authorized as x402 does it.

use std::collections::HashMap;

use x402_idempotency_rpc::reading::Transfer;

use super::spelled;
use crate::rail::{self, AuthorizationUsed, EXACT_PROXY, UPTO_PROXY};
use crate::rpc::Log;

pub(super) fn transfers(logs: &[Log]) -> Vec<Transfer> {
    let (mut transfers, mut nonces) = (Vec::<Transfer>::new(), HashMap::new());
    for log in logs {
        if let Some(used) = log.event::<AuthorizationUsed>() {
            nonces.insert((log.address, used.authorizer), used.nonce);
        } else if let Some(rail::Transfer { from, to, value }) = log.event() {
            // Each use of a nonce owns its payer's next transfer of that token.
            let nonce = nonces.remove(&(log.address, from)).map(|nonce| nonce.to_string());
            transfers.push(Transfer {
                asset: spelled(log.address),
                sender: (!from.is_zero()).then(|| spelled(from)),
                recipient: spelled(to),
                amount: value,
                is_authorized: nonce.is_some(),
                nonce,
            });
        } else if let (EXACT_PROXY | UPTO_PROXY, Some(last)) = (log.address, transfers.last_mut()) {
            // A proxy logs its settlement after the transfer.
            last.is_authorized = true;
        }
    }
    // Some tokens log the use after the transfer.
    for ((token, payer), nonce) in nonces {
        let is_its = |it: &&mut Transfer| {
            !it.is_authorized && it.asset == spelled(token) && it.sender == Some(spelled(payer))
        };
        if let Some(transfer) = transfers.iter_mut().rev().find(is_its) {
            (transfer.is_authorized, transfer.nonce) = (true, Some(nonce.to_string()));
        }
    }
    transfers
}
