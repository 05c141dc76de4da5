//! Stores *views*, the copies of Weir's state that the API serves. They are in the memory of the
//! node that owns the state, and in Redis for every node.
//!
//! Each table is one Redis hash from a name to JSON, and `fenced_table.rs` is the only code that
//! writes one. Small tables are copied from a snapshot in memory (`table_writer.rs`). Those of dead
//! letters and alarms are too large to hold twice, and are read in pages (`sorted_table.rs`).

mod address;
mod check_time;
mod connection;
mod fenced_table;
mod handle;
mod health;
mod history;
mod rollups;
mod server;
mod shard_tables;
mod sorted_table;
mod table_writer;
#[cfg(test)]
mod tests;
mod write_progress;

pub use check_time::next_check;
pub use connection::RedisConnection;
pub use handle::{Chunk, Store, Unavailable};
pub use health::HealthReporter;
pub use rollups::WriteRollups;
pub use shard_tables::ShardTables;
pub use sorted_table::SortedTable;
pub use write_progress::WriteProgress;
