//! Redis and Valkey store for x402-idempotency.
