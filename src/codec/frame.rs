//! Distinguishes JSON from Avro, and finds the schema that a record was written with.
//!
//! In the Confluent framing, an Avro value starts with a zero byte and a 4-byte schema id. A
//! producer may instead name the schema in a record header. JSON may have the same five bytes before
//! it, and is read without its schema.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use rdkafka::Message;
use rdkafka::message::Headers;
use rustc_hash::FxHashMap;

use super::cache::MAX_SCHEMAS;
use super::datum::Datum;
use super::resolver::Resolver;
use super::schema_key::SchemaKey;
use super::writer_schema::WriterSchema;
use crate::events::{Invalid, Topic, behind_schema_id};

const HEADER: &str = "__value_schema_id";

/// What the framing of a Kafka record says about its value.
#[derive(Debug)]
pub enum Frame<'a> {
    /// The value is not Avro, so it goes to the JSON parser.
    Json(&'a [u8]),
    Avro(Datum<'a>),
    /// The registry has not answered yet. Read the record again once
    /// `Registry::should_read_again` is true.
    Pending(SchemaKey),
    Invalid(Invalid),
}

pub struct Decoder {
    resolver: Arc<Resolver>,
    /// The schemas seen so far. Each `Arc` is private to this decoder, so that threads do not
    /// contend for its reference count.
    known: FxHashMap<SchemaKey, Arc<WriterSchema>>,
}

impl Decoder {
    pub(super) fn new(resolver: Arc<Resolver>) -> Self {
        Self { resolver, known: FxHashMap::default() }
    }

    #[inline]
    pub fn frame<'a>(&mut self, topic: Topic, record: &'a impl Message) -> Frame<'a> {
        self.parse_frame(topic, header(record), record.payload().unwrap_or_default())
    }

    /// Finds the schema key and the body. The header has priority, since a value without a prefix
    /// may also start with a zero.
    #[inline]
    pub(super) fn parse_frame<'a>(
        &mut self,
        topic: Topic,
        header: Option<&[u8]>,
        value: &'a [u8],
    ) -> Frame<'a> {
        // The topic is part of the key, because each context of a registry has its own ids.
        let id = |bytes| SchemaKey::Id(u32::from_be_bytes(bytes), topic);
        let (key, body) = match (header, value) {
            (None, _) if let Some(json) = behind_schema_id(value) => return Frame::Json(json),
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
            None => self.resolve_new_schema(key, body),
        }
    }

    #[cold]
    fn resolve_new_schema<'a>(&mut self, key: SchemaKey, body: &'a [u8]) -> Frame<'a> {
        // Registries answer an id above `i32::MAX` like a wrong URL path. That looks like an
        // outage, and would leave the record pending for ever.
        if matches!(key, SchemaKey::Id(id, _) if i32::try_from(id).is_err()) {
            return invalid(format!("{key}: no registry gives out an id above {}", i32::MAX));
        }
        match self.resolver.look_up(key) {
            None => Frame::Pending(key),
            Some(Err(cause)) => Frame::Invalid(cause),
            Some(Ok(writer)) => {
                if self.known.len() >= MAX_SCHEMAS {
                    self.known.clear();
                }
                let writer = Arc::new(writer);
                self.known.insert(key, writer.clone());
                Frame::Avro(Datum::new(writer, body))
            }
        }
    }
}

/// Returns whether a record is framed as Avro, without asking for its schema.
pub fn is_avro(record: &impl Message) -> bool {
    let value = record.payload().unwrap_or_default();
    (value.starts_with(&[0]) && behind_schema_id(value).is_none()) || header(record).is_some()
}

fn invalid(cause: String) -> Frame<'static> {
    Frame::Invalid(Invalid::new(cause))
}

/// Returns the last schema header, as Confluent's Java client does.
#[inline]
fn header(record: &impl Message) -> Option<&[u8]> {
    // A value that is plainly JSON skips the search, because librdkafka allocates for it even where
    // there are no headers.
    if let [b'{', b'"', .., b'}'] | [b'[', b'{', b'"', .., b'}', b']'] =
        record.payload().unwrap_or_default().trim_ascii_end()
    {
        return None;
    }
    let headers = record.headers()?;
    (0..headers.count())
        .rev()
        // rdkafka panics on a header whose name is not UTF-8.
        .filter_map(|index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok()?)
        .find(|header| header.key == HEADER)?
        .value
}
