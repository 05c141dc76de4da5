//! Carries out *moves*: the overrides `skip` and `seek`, which change a consumer group's committed
//! offsets while Weir keeps the group's consumers stopped.

mod decisions;
mod machine;
mod state;

pub use machine::{Moves, Surroundings};
pub use state::Move;
