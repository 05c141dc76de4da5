//! The lag poller. It reads commits and offsets from the broker and reports them as samples, which
//! `domain::lag` turns into measurements. A *sweep* is one pass over all watched groups.

mod batches;
mod group_types;
mod groups;
mod hanging;
mod idle;
mod keepalive;
mod oldest_records;
mod pace;
mod patterns;
mod run;
mod schedule;
mod shares;
mod sweep;
#[cfg(test)]
mod tests;
mod topics;

pub use run::run;
pub use schedule::SLOW_REFRESH_SWEEPS;
