//! `x402-idempotency proxy`, as a process.

mod checking;
mod credentials;
mod crowds;
mod deploying;
mod facilitators;
mod free_runs;
mod fulfilment;
mod gateway;
mod kills;
mod mcp;
mod mcp_typescript;
mod mcp_wire;
mod mpp;
mod official;
mod one_command;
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
