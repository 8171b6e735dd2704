//! What both rails have in common.

use std::ops::Range;

use alloy_primitives::{Address, U256};
use alloy_sol_types::sol;

sol! {
    #[derive(PartialEq)]
    event Transfer(address indexed from, address indexed to, uint256 value);
}

/// What one transaction shows about the pinned authorization.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Evidence {
    /// It spent the nonce on the pinned transfer.
    Transferred,
    /// It spent the nonce on something else, or cancelled it.
    SpentOtherwise,
    /// It did not make the pinned transfer, and shows nothing about the nonce.
    Unrelated,
}

/// What a signature allows, on either rail.
pub(super) struct Signed {
    pub token: Address,
    pub recipient: Address,
    pub amount: U256,
    pub validity: Range<U256>,
}
