//! Avro in the Confluent framing, beside JSON, and the schema registry behind it.
//!
//! A record is rejected only for what it is, or on the registry's own word. While the registry
//! gives no answer, the record is held.

mod cache;
mod client;
mod datum;
mod frame;
mod json;
mod nesting;
mod options;
mod output;
mod registry;
mod schemas;
#[cfg(test)]
mod tests;
mod writer;

pub use datum::Datum;
pub use frame::{Decoder, Frame, SchemaKey};
pub use options::RegistryOptions;
pub use registry::Registry;
