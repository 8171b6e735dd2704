//! The official TypeScript and Python clients buy, restart and buy again, on a real chain.

mod restart;
mod stock;
