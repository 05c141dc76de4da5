//! The fleet, driven as a shard drives it.

mod commands;
mod following;
mod health;
mod limits;
mod overrides;
mod random;
mod restore;
mod rig;
mod rules;
