//! Decides who may call which route, and which events a service's token may publish.

mod browsers;
pub mod control;
pub mod ownership;
pub mod permissions;
pub mod scoped;
