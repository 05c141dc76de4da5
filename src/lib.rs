//! Weir is a control plane for services that consume from Kafka.
//!
//! | Feature | Gives |
//! |---|---|
//! | none | [`events`], the records on Weir's topics |
//! | `client` | `client`, with which a service registers, beats and obeys |
//! | `server` (default) | the `weir` binary, and `policy` for decisions of your own |

#[cfg(feature = "client")]
pub mod client;
pub mod events;

#[cfg(feature = "client")]
mod kafka;

#[cfg(feature = "server")]
mod domain;
#[cfg(feature = "server")]
mod observe;

#[cfg(all(test, feature = "server"))]
#[path = "../tests/support/mod.rs"]
mod support;
