// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

import {Approval, Payout, Permit} from "./IPermit2.sol";
import {Proxy} from "./Proxy.sol";

/// Stands in for the proxy of the `upto` scheme: the named facilitator picks an amount, and Permit2 caps it.
contract UptoProxy is Proxy {
    struct Witness {
        address to;
        address facilitator;
        uint256 validAfter;
    }

    function settleWithPermit(
        Approval calldata,
        Permit calldata permit,
        uint256 amount,
        address owner,
        Witness calldata witness,
        bytes calldata signature
    ) external {
        settle(permit, amount, owner, witness, signature);
    }

    function settle(
        Permit calldata permit,
        uint256 amount,
        address owner,
        Witness calldata witness,
        bytes calldata signature
    ) public {
        require(block.timestamp >= witness.validAfter, "too early");
        require(msg.sender == witness.facilitator, "not the named facilitator");
        string memory witnessType = "Witness(address to,address facilitator,uint256 validAfter)";
        _pay(permit, Payout(witness.to, amount), owner, witnessType, abi.encode(witness), signature);
    }
}
