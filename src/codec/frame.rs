//! Tells JSON from Avro, and finds the schema that a record was written with.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};
use rustc_hash::FxHashMap;

use super::cache::SCHEMAS;
use super::client::dashed;
use super::writer::Writer;
use super::{Datum, Registry};
use crate::events::Invalid;

const HEADER: &str = "__value_schema_id";

/// How a record names its schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaKey {
    Id(u32),
    Guid([u8; 16]),
}

impl fmt::Display for SchemaKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "schema id {id}"),
            Self::Guid(guid) => write!(f, "schema GUID {}", dashed(*guid)),
        }
    }
}

#[derive(Debug)]
pub enum Frame<'a> {
    /// Not Avro, so it is for the JSON parser to judge.
    Json(&'a [u8]),
    Avro(Datum<'a>),
    /// The registry has not answered. Read the record again once [`Registry::has_answer`].
    Held(SchemaKey),
    Invalid(Invalid),
}

pub struct Decoder {
    registry: Arc<Registry>,
    /// Each `Arc` is this decoder's own, so that threads do not contend for its count.
    known: FxHashMap<SchemaKey, Arc<Writer>>,
}

impl Decoder {
    pub(super) fn new(registry: Arc<Registry>) -> Self {
        Self { registry, known: FxHashMap::default() }
    }

    #[inline]
    pub fn frame<'a>(&mut self, record: &'a BorrowedMessage<'_>) -> Frame<'a> {
        let value = record.payload().unwrap_or_default();
        match value.trim_ascii_end() {
            // librdkafka allocates to look for headers, even where there are none.
            [b'{', b'"', .., b'}'] | [b'[', b'{', b'"', .., b'}', b']'] => Frame::Json(value),
            _ => self.unwrap(header(record), value),
        }
    }

    /// The header comes first: a value without a prefix may well start with a zero.
    pub(super) fn unwrap<'a>(&mut self, header: Option<&[u8]>, value: &'a [u8]) -> Frame<'a> {
        let id = |bytes| SchemaKey::Id(u32::from_be_bytes(bytes));
        let (key, body) = match (header, value) {
            (Some(&[0, a, b, c, d]), body) => (id([a, b, c, d]), body),
            (None, &[0, a, b, c, d, ref body @ ..]) => (id([a, b, c, d]), body),
            (Some([1, guid @ ..]), body) if let Ok(guid) = guid.try_into() => {
                (SchemaKey::Guid(guid), body)
            }
            (Some(_), _) => {
                return invalid(format!(
                    "the header {HEADER} is neither 0x00 and a 4-byte id nor 0x01 and a 16-byte GUID"
                ));
            }
            (None, [0, ..]) => return invalid("the Avro record ends within its schema id".into()),
            (None, _) => return Frame::Json(value),
        };
        match self.known.get(&key) {
            Some(writer) => Frame::Avro(Datum::new(writer.clone(), body)),
            None => self.learn(key, body),
        }
    }

    #[cold]
    fn learn<'a>(&mut self, key: SchemaKey, body: &'a [u8]) -> Frame<'a> {
        // Registries answer such an id as they answer a wrong path, which would hold it for ever.
        if matches!(key, SchemaKey::Id(id) if i32::try_from(id).is_err()) {
            return invalid(format!("{key}: no registry gives out an id above {}", i32::MAX));
        }
        match self.registry.look_up(key) {
            None => Frame::Held(key),
            Some(Err(cause)) => Frame::Invalid(cause),
            Some(Ok(writer)) => {
                if self.known.len() >= SCHEMAS {
                    self.known.clear();
                }
                let writer = Arc::new(writer);
                self.known.insert(key, writer.clone());
                Frame::Avro(Datum::new(writer, body))
            }
        }
    }
}

fn invalid(cause: String) -> Frame<'static> {
    Frame::Invalid(Invalid::new(cause))
}

/// The last such header, as in Confluent's Java client.
fn header<'a>(record: &'a BorrowedMessage<'_>) -> Option<&'a [u8]> {
    let headers = record.headers()?;
    (0..headers.count())
        .rev()
        // rdkafka panics on a header whose name is not UTF-8.
        .filter_map(|index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok()?)
        .find(|header| header.key == HEADER)?
        .value
}
