//! Carries out a *peek*, which reads the records at a consumer group's commits. It neither joins
//! the group nor commits. `partitions` chooses where to read, and `records` reads there.

mod partitions;
mod records;

pub use partitions::{Failure, Selection, choose};
pub use records::{decode, read};
