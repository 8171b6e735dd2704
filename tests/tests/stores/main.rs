//! The stores, on real servers.

mod any_buyer;
mod bodies;
mod broken;
mod conformance;
mod crashes;
mod failover;
mod ledger;
mod load;
mod one_call;
mod postgres_failover;
mod postgres_pooler;
mod postgres_stalls;
mod postgres_urls;
mod redis_acknowledgement;
mod redis_behaviour;
mod redis_format;
mod redis_probe;
mod redis_start;
mod replay_load;
mod sizing;
mod sql_behaviour;
mod sql_format;
mod sql_groups;
mod sql_start;
mod support;
mod waiter_load;
