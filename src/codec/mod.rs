//! Reads and writes Avro in the Confluent framing, with the help of a schema registry.
//!
//! A record is rejected only if it is malformed, or if the registry says that its schema is
//! unusable. While the registry does not answer, the record is *pending*: its partition waits, and
//! it is read again later.

mod cache;
mod client;
mod datum;
mod encoder;
mod foreign;
mod frame;
mod json;
mod nesting;
mod options;
mod registry;
mod resolver;
mod schema_key;
mod schemas;
#[cfg(test)]
mod tests;
mod transport;
mod writer_schema;

pub use datum::Datum;
pub use foreign::ForeignDecoder;
pub use frame::{Decoder, Frame, is_avro};
pub use options::RegistryOptions;
pub use registry::Registry;
pub use schema_key::SchemaKey;
