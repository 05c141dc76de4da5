//! The read models, the queries over them, and the sentences that people read.

pub mod digest;
pub mod follow;
pub mod history;
pub mod logbook;
pub mod overview;
pub mod view;
