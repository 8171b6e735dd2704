// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

struct TokenAmount {
    address token;
    uint256 amount;
}

struct Permit {
    TokenAmount permitted;
    uint256 nonce;
    uint256 deadline;
}

struct Payout {
    address to;
    uint256 amount;
}

/// An EIP-2612 approval. The stand-in proxies accept one and ignore it: test wallets approve Permit2 beforehand.
struct Approval {
    uint256 value;
    uint256 deadline;
    bytes32 r;
    bytes32 s;
    uint8 v;
}

/// The one function of Permit2 that the proxies call.
interface IPermit2 {
    function permitWitnessTransferFrom(
        Permit calldata permit,
        Payout calldata payout,
        address owner,
        bytes32 witness,
        string calldata witnessType,
        bytes calldata signature
    ) external;
}
