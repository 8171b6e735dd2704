//! The buyer's journal, against real paywalls. Settlements are counted at the facilitator.

mod answers;
mod by_hand;
mod chain;
mod crashes;
mod docs;
mod fleet;
mod journal;
mod lookup;
mod middleware;
mod offers;
mod redirects;
mod secrets;
mod sellers;
mod support;
