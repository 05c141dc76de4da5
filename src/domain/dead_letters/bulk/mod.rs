//! Bulk operations: replays and discards of dead letters, which run a batch at a time.

mod operation;
mod readers;
mod runner;
mod selection;
mod selector;

pub use operation::BulkOperation;
pub use readers::TopicReaders;
pub use runner::BulkRunner;
pub use selection::Selection;
