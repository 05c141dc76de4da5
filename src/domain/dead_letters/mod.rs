//! Dead letters: failed calls and records, each of which is retried until it has an outcome.
//!
//! Weir validates a letter from a service and writes it once, as an [`Arrival`] on `weir.payloads`,
//! the *payloads topic*. Services are divided among *shards*, each with a state machine of its own.
//! The shard of the letter's service reads that record, keeps only a small [`Letter`] in memory,
//! and fetches the payload again shortly before each attempt.
//!
//! A letter is *waiting* for an attempt, *running* one, *parked* until an operator replays or
//! discards it, or *settled* for good. [`Letters`] is the state machine, and the place to start
//! reading.

mod adoption;
mod arrival;
mod backfill;
mod breakers;
mod budget;
mod bulk;
mod calls;
mod canonical;
mod capacity;
mod control_topics;
mod dedup;
mod effect;
mod figures;
mod filter;
mod hold;
mod input;
mod intake;
mod interests;
mod known_services;
mod label_wait;
mod letter;
mod machine;
mod owners;
mod pace;
mod payload_cache;
mod policy;
mod readiness;
mod replacement;
mod results;
mod retry_decision;
mod routes;
mod sampling;
mod scheduler;
mod store;
mod target_budgets;
mod target_limit;
mod targets;
#[cfg(test)]
mod tests;
mod topic_quota;
mod transitions;
mod versions;

pub use adoption::{SourceRecord, adopt, adopt_from_sink, failure_site, sink_site};
pub use arrival::{Arrival, Pointer};
pub use bulk::{BulkOperation, Selection, TopicReaders};
pub use calls::without_credentials;
pub use control_topics::{TopicAccess, TopicFault, TopicRequest};
pub use effect::Effect;
pub use filter::{Candidate, Matcher};
pub use hold::Hold;
pub use input::Input;
pub use letter::{Attempt, Discard, Edit, Key, Kind, Letter, ParkCause, State};
pub use machine::Letters;
pub use owners::Owners;
pub use policy::EffectivePolicy;
pub use store::{BacklogId, LetterStore};
pub use topic_quota::TopicQuota;
