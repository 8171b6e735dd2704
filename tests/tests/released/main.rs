//! A program written against release 0.1.0, which uses every public item of every library crate.
//!
//! Never edit it: a change that breaks it breaks our users. Most of it is only compiled.

#![allow(dead_code, deprecated, clippy::all)]

/// Each of the types has these traits, and can be shared between threads.
macro_rules! has {
    ($($subject:ty),+ : $($traits:tt)+) => {
        const _: fn() = || {
            fn check<T: Send + Sync + Unpin + 'static + $($traits)+>() {}
            $(check::<$subject>();)+
        };
    };
}

mod engine;
mod evm;
mod r402;
mod redis;
mod reqwest;
mod sql;
mod store;
mod testkit;
mod x402rs;

/// A value for code that never runs.
fn any<T>() -> T {
    unreachable!()
}

/// The calls in it can be made on a spawned task.
fn spawnable(_: impl Future + Send) {}
