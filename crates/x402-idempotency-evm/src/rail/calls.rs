//! Which calls of a successful transaction surely took effect.
//!
//! Finding a call's bytes inside a wrapper's calldata proves nothing: the wrapper may ignore them, or run them
//! and swallow the failure.

use alloy_primitives::{Address, address};
use alloy_sol_types::{SolInterface, sol};

use self::Multicall3::Multicall3Calls;
use crate::rpc::{Call, Frame};

const MULTICALL3: Address = address!("0xcA11bde05977b3631167028862bE2a173976CA11");

sol! {
    interface Multicall3 {
        struct Required { address target; bytes data; }
        struct Optional { address target; bool allowFailure; bytes data; }
        function aggregate(Required[] calls);
        function aggregate3(Optional[] calls);
    }
}

/// The transaction's own call, or those in its Multicall3 batch whose failure would have reverted it.
pub(super) fn from_calldata(transaction: Call) -> Vec<Call> {
    if transaction.to != Some(MULTICALL3) {
        return vec![transaction];
    }
    let call = |target, input| Call { to: Some(target), input };
    match Multicall3Calls::abi_decode(&transaction.input) {
        Ok(Multicall3Calls::aggregate(batch)) => {
            batch.calls.into_iter().map(|c| call(c.target, c.data)).collect()
        }
        Ok(Multicall3Calls::aggregate3(batch)) => {
            batch.calls.into_iter().filter(|c| !c.allowFailure).map(|c| call(c.target, c.data)).collect()
        }
        Err(_) => Vec::new(),
    }
}

/// Every call in a trace that neither failed nor was undone by a caller that failed.
pub(super) fn from_trace(root: Frame) -> Vec<Call> {
    let (mut calls, mut frames) = (Vec::new(), vec![root]);
    while let Some(frame) = frames.pop() {
        if frame.error.is_some_and(|error| !error.is_empty()) {
            continue;
        }
        frames.extend(frame.calls.into_iter().flatten());
        // A delegated call runs the proxy's code, but not as the proxy.
        if frame.opcode.eq_ignore_ascii_case("CALL") {
            calls.push(frame.call);
        }
    }
    calls
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn trace_counts_only_plain_calls_that_were_not_undone() {
        let [root, kept, undone, inside_undone, delegated, inside_delegated] =
            [1, 2, 3, 4, 5, 6].map(Address::repeat_byte);
        let trace = json!({ "type": "CALL", "to": root, "calls": [
            { "type": "CALL", "to": kept },
            { "type": "CALL", "to": undone, "error": "reverted", "calls": [{ "type": "CALL", "to": inside_undone }] },
            { "type": "DELEGATECALL", "to": delegated, "calls": [{ "type": "CALL", "to": inside_delegated }] },
        ]});
        let calls = from_trace(serde_json::from_value(trace).unwrap());
        let mut targets: Vec<_> = calls.iter().filter_map(|call| call.to).collect();
        targets.sort();
        assert_eq!(targets, [root, kept, inside_delegated]);
    }
}
