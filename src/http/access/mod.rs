//! Decides who may call which route, and which events a service's token may publish.

mod browsers;
pub mod control;
pub mod ownership;
mod permissions;
pub mod scoped;
