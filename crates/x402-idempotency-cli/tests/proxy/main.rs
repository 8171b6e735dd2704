//! `x402-idempotency proxy`, as a process.

mod credentials;
mod crowds;
mod deploying;
mod facilitators;
mod free_runs;
mod fulfilment;
mod kills;
mod mcp;
mod mcp_typescript;
mod mcp_wire;
mod official;
mod operating;
mod ordinary;
mod parity;
mod passing;
mod purchases;
mod settings;
mod solana;
mod support;
mod unprotected;
mod wiring;
