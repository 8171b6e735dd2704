// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

/// A wrapper that no resolver knows, as a smart account or a relayer would be.
contract Relay {
    /// Makes one call. `decoy` only rides along in the calldata.
    function forward(address target, bytes calldata data, bytes calldata /* decoy */) external {
        (bool succeeded,) = target.call(data);
        require(succeeded, "call failed");
    }
}
