//! The fleet, driven as a shard drives it.

mod alerts;
mod commands;
mod evidence;
mod following;
mod health;
mod limits;
mod overrides;
mod random;
mod restore;
mod rig;
mod rules;
mod undoing;
