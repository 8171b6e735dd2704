//! The calls and signed messages of the contracts on the chain.
//!
//! Written apart from the resolver's own, so that a mistake there does not cancel out here.

#![allow(missing_docs, clippy::too_many_arguments)]

use alloy_sol_types::sol;

sol! {
    event Transfer(address indexed from, address indexed to, uint256 value);
    function mint(address to, uint256 value);
    function approve(address spender, uint256 value);
    function transfer(address to, uint256 value);

    struct TransferWithAuthorization {
        address from; address to; uint256 value; uint256 validAfter; uint256 validBefore; bytes32 nonce;
    }
    struct CancelAuthorization { address authorizer; bytes32 nonce; }
    function transferWithAuthorization(
        address from, address to, uint256 value, uint256 validAfter, uint256 validBefore, bytes32 nonce,
        uint8 v, bytes32 r, bytes32 s
    );
    function cancelAuthorization(address authorizer, bytes32 nonce, uint8 v, bytes32 r, bytes32 s);

    struct TokenPermissions { address token; uint256 amount; }
    struct Permit { TokenPermissions permitted; uint256 nonce; uint256 deadline; }
    #[derive(Default)]
    struct Approval { uint256 value; uint256 deadline; bytes32 r; bytes32 s; uint8 v; }
    function invalidateUnorderedNonces(uint256 word, uint256 mask);

    struct Call3 { address target; bool allowFailure; bytes data; }
    function aggregate3(Call3[] calls);
    struct Call1 { address target; bytes data; }
    function aggregate(Call1[] calls);

    function forward(address target, bytes data, bytes decoy);

    interface Exact {
        struct Witness { address to; uint256 validAfter; }
        struct PermitWitnessTransferFrom {
            TokenPermissions permitted; address spender; uint256 nonce; uint256 deadline; Witness witness;
        }
        function settle(Permit permit, address owner, Witness witness, bytes signature);
        function settleWithPermit(Approval approval, Permit permit, address owner, Witness witness, bytes signature);
    }

    interface Upto {
        struct Witness { address to; address facilitator; uint256 validAfter; }
        struct PermitWitnessTransferFrom {
            TokenPermissions permitted; address spender; uint256 nonce; uint256 deadline; Witness witness;
        }
        function settle(Permit permit, uint256 amount, address owner, Witness witness, bytes signature);
        function settleWithPermit(
            Approval approval, Permit permit, uint256 amount, address owner, Witness witness, bytes signature
        );
    }
}
