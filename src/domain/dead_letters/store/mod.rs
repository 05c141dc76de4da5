//! The dead letters that a state machine holds in memory, and the indexes over them.

mod footprint;
mod interner;
mod kinds;
mod letters;
mod ordering;
mod quota;
mod schedule;
mod settled;
mod shares;
mod usage;

pub use kinds::KindEntry;
pub use letters::LetterStore;
pub use schedule::{Backlog, BacklogId, Load};
