//! The buyer's journal, against real paywalls. Settlements are counted at the facilitator.

mod answers;
mod by_hand;
mod crashes;
mod docs;
mod journal;
mod lookup;
mod middleware;
mod redirects;
mod secrets;
mod sellers;
mod support;
