//! The x402-idempotency guard for r402-http.
