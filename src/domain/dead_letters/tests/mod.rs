//! Tests of the state machine that retries dead letters, which `rig` runs in virtual time.

mod bulk;
mod commands;
mod intake;
mod isolation;
mod repair;
mod retries;
mod rig;
mod routes;
mod safety;
mod selection;
mod sharing;
