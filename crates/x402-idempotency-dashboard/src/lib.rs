#![doc = include_str!("../README.md")]

mod access;
mod dashboard;
mod layout;
mod pages;
mod words;

pub use self::{access::ShortPassword, dashboard::Dashboard};
