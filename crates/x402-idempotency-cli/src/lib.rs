//! The operator's command for x402-idempotency stores.
