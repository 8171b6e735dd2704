//! The x402-idempotency guard for x402-axum.
