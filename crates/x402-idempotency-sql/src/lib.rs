//! SQLite and PostgreSQL stores for x402-idempotency.
