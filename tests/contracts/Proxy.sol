// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

import {IPermit2, Payout, Permit} from "./IPermit2.sol";

/// What the stand-ins for x402's two Permit2 proxies share. The real ones are in no package, so these
/// offer the same ABI and accept the same signatures.
abstract contract Proxy {
    IPermit2 public constant PERMIT2 = IPermit2(0x000000000022D473030F116dDEE9F6B43aC78BA3);

    event Settled();

    function _pay(
        Permit calldata permit,
        Payout memory payout,
        address owner,
        string memory witnessType,
        bytes memory witnessFields,
        bytes calldata signature
    ) internal {
        require(payout.amount > 0, "nothing to pay");
        bytes32 witness = keccak256(bytes.concat(keccak256(bytes(witnessType)), witnessFields));
        string memory types =
            string.concat("Witness witness)TokenPermissions(address token,uint256 amount)", witnessType);
        PERMIT2.permitWitnessTransferFrom(permit, payout, owner, witness, types, signature);
        emit Settled();
    }
}
