//! Replays and discards, which work through their letters a batch at a time.

mod operation;
mod readers;
mod runner;
mod selection;
mod selector;

pub use operation::BulkOperation;
pub use readers::TopicReaders;
pub use runner::BulkRunner;
pub use selection::Selection;
