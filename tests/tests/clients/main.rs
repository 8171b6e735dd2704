//! The official TypeScript and Python clients buy, restart and buy again, on a real chain.

mod mcp;
mod restart;
mod stock;
