//! Weir is a control plane for services that consume from Kafka.
//!
//! | Feature | Gives |
//! |---|---|
//! | none | [`events`], the records on Weir's topics |
//! | `client` | `client`, with which a service registers, sends heartbeats and obeys commands |
//! | `server` (default) | the `weir` binary, and `policy` for decisions of your own |
//! | `msk-iam` | signing in to Amazon MSK with IAM |
//! | `kerberos` | signing in to Kafka with Kerberos; it links Cyrus SASL |

#[macro_use]
pub mod events;

#[cfg(feature = "client")]
pub mod client;
#[cfg(feature = "client")]
mod kafka;
#[cfg(feature = "client")]
mod text_file;

#[cfg(feature = "server")]
mod api;
#[cfg(feature = "server")]
mod cli;
#[cfg(feature = "server")]
mod codec;
#[cfg(feature = "server")]
mod config;
#[cfg(feature = "server")]
mod connection_status;
#[cfg(feature = "server")]
mod dispatch;
#[cfg(feature = "server")]
mod domain;
#[cfg(feature = "server")]
mod http;
#[cfg(feature = "server")]
mod observe;
#[cfg(feature = "server")]
mod runtime;
#[cfg(feature = "server")]
mod store;
#[cfg(feature = "server")]
mod tls_files;

#[cfg(feature = "server")]
pub use {cli::main_with, domain::fleet::policy};

#[cfg(all(test, feature = "server"))]
mod layers;
#[cfg(all(test, feature = "server"))]
mod reference;
#[cfg(all(test, feature = "server"))]
mod simulation;
