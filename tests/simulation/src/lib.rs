//! A seeded simulation of the real layer and guard, through their public API, on a virtual clock.
//!
//! A seed draws a plan: the replicas, their paywall and settings, the buyers, and how often each
//! fault strikes. Faults strike during a storm. Then they stop, the buyers that are left finish,
//! and an auditor holds what was seen against the ledger.
//!
//! | Module | Plays |
//! |---|---|
//! | `world` | the clock, the dice, the chain and the store's contents |
//! | `seller` | replicas of the product, and all that they call |
//! | `buyer` | buyers, and the server that carries their requests |
//! | `audit` | the auditor, which reads the `history` and knows nothing of the product's records |

mod audit;
mod buyer;
mod campaign;
mod coverage;
mod fault;
mod history;
mod plan;
mod run;
mod scenario;
mod seller;
mod wire;
mod world;

pub use self::{
    audit::{Promise, Violation},
    campaign::{Campaign, Findings},
    coverage::Tally,
    fault::{Blow, Sabotage},
    run::{Report, Run},
};
