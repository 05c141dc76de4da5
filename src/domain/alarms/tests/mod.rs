//! Tests of the state machine that delivers alarms, which `rig` runs in virtual time.

mod delivery;
mod history;
mod isolation;
mod notifications;
mod rig;
