//! Proves from an EVM chain whether an x402 authorization settled.
