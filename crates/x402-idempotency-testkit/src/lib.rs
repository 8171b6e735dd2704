//! Mock facilitator, test buyer and store conformance suite for x402-idempotency.
