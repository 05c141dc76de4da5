//! A running node: its threads, ingest, the shard loop and their transactions. All I/O of the
//! control loop is here, around the pure machines of `domain`. `node.rs` starts everything.

pub mod backtest;
pub mod batch;
mod checkpoint;
mod context;
mod control;
mod control_topics;
mod deliveries;
pub mod drivers;
mod ingest;
mod letters;
mod membership;
mod node;
mod observers;
mod offsets;
mod outbox;
mod payloads;
mod priority;
mod settings;
mod shard;
mod shared_retries;
mod tail;
mod task;
mod ticker;

pub use context::{Context, Options};
pub use node::run;
pub use payloads::Fetcher;
pub use settings::reload;
pub use tail::Tail;
