// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

import {Approval, Payout, Permit} from "./IPermit2.sol";
import {Proxy} from "./Proxy.sol";

/// Stands in for the proxy of the `exact` scheme: anyone may settle, for the whole amount.
contract ExactProxy is Proxy {
    struct Witness {
        address to;
        uint256 validAfter;
    }

    function settleWithPermit(
        Approval calldata,
        Permit calldata permit,
        address owner,
        Witness calldata witness,
        bytes calldata signature
    ) external {
        settle(permit, owner, witness, signature);
    }

    function settle(Permit calldata permit, address owner, Witness calldata witness, bytes calldata signature) public {
        require(block.timestamp >= witness.validAfter, "too early");
        Payout memory payout = Payout(witness.to, permit.permitted.amount);
        _pay(permit, payout, owner, "Witness(address to,uint256 validAfter)", abi.encode(witness), signature);
    }
}
