//! The poller on the real broker, with its samples fed to the pure code.

mod limits;
mod outage;
mod rig;
mod seed;
mod situations;
mod watching;
