//! Reads one Avro value with its writer's schema.
//!
//! Fields are matched by name, by the same lenient types that read JSON. This module does not use
//! apache-avro, which accepts some truncated records as complete.

use std::fmt::Display;
use std::io::BufRead;
use std::sync::Arc;

use serde::de::DeserializeSeed;
use serde::{Deserialize, Serialize};
use serde_avro_fast::de::read::SliceRead;
use serde_avro_fast::de::{DeserializerConfig, DeserializerState};
use serde_json::Value;
use serde_json::value::RawValue;

use super::json::{AsJson, Budget, Location};
use super::nesting::MAX_DEPTH;
use super::writer_schema::WriterSchema;
use crate::events::limits::{EVENT_BYTES, LETTER_RECORD_BYTES, at_most};
use crate::events::{AnyCase, Invalid, Metric};

/// The most items in one array or map.
const MAX_ITEMS: usize = 10_000;

type State<'s, 'a> = DeserializerState<'s, SliceRead<'a>>;

/// The Avro body of one Kafka record, not yet decoded, and the schema that it was written with.
#[derive(Debug)]
pub struct Datum<'a> {
    writer: Arc<WriterSchema>,
    body: &'a [u8],
}

impl<'a> Datum<'a> {
    pub(super) fn new(writer: Arc<WriterSchema>, body: &'a [u8]) -> Self {
        Self { writer, body }
    }

    /// Reads and validates the value as a business metric.
    pub fn metric(&self) -> Result<Metric<'a>, Invalid> {
        if self.writer.has_zero_size_values {
            // With this schema, a few bytes can stand for very many values, and skipping an unknown
            // field has no limit. So the record is first read as JSON, under a limit on its size.
            self.value(Location::Plain, EVENT_BYTES)?;
        }
        let mut state = self.start(EVENT_BYTES)?;
        let mut metric =
            Metric::deserialize(AnyCase(state.deserializer())).map_err(|e| self.explain(e))?;
        self.finish(state)?;
        // A schema may count time in finer ticks, as `timestamp-micros` does.
        if self.writer.ticks_per_ms > 1 {
            metric.timestamp = metric.timestamp.map(|at| at / self.writer.ticks_per_ms);
        }
        metric.finish()?;
        Ok(metric)
    }

    /// Returns the value as the text of a JSON object, without its null fields. It is not
    /// validated.
    pub fn json(&self) -> Result<String, Invalid> {
        let mut value = self.value(Location::Plain, EVENT_BYTES)?;
        let key = key_in(&value, "timestamp");
        if let Some(at) = value[&key].as_i64() {
            value[&key] = (at / self.writer.ticks_per_ms).into();
        }
        Ok(value.to_string())
    }

    /// Returns a dead letter as JSON. Its bytes become base64. A payload that is text is spliced in
    /// as JSON, so that no digit of a number is lost.
    pub fn letter(&self) -> Result<String, Invalid> {
        #[derive(Serialize)]
        struct Spliced<'a> {
            #[serde(flatten)]
            rest: Value,
            payload: &'a RawValue,
        }
        let mut rest = self.value(Location::Letter, LETTER_RECORD_BYTES)?;
        let key = key_in(&rest, "payload");
        let Some(text) = rest[&key].as_str().map(str::to_owned) else {
            return Ok(rest.to_string());
        };
        rest.as_object_mut().map(|fields| fields.remove(&key));
        serde_json::from_str(&text)
            .and_then(|payload| serde_json::to_string(&Spliced { rest, payload }))
            .map_err(|error| Invalid::new(format!("payload: the text is not JSON: {error}")))
    }

    /// Decodes the whole body as JSON. `max_bytes` limits both the body and the JSON. `location`
    /// chooses how bytes and nulls are converted, since a dead letter has rules of its own.
    fn value(&self, location: Location, max_bytes: usize) -> Result<Value, Invalid> {
        let mut state = self.start(max_bytes)?;
        let value =
            AsJson { budget: &Budget::new(max_bytes), location }.deserialize(state.deserializer());
        let value = value.map_err(|error| self.malformed(error))?;
        self.finish(state)?;
        if value.is_null() {
            return Err(Invalid::new("the Avro record is null"));
        }
        Ok(value)
    }

    fn start(&self, max_bytes: usize) -> Result<State<'_, 'a>, Invalid> {
        at_most("bytes in one event", self.body.len(), max_bytes)?;
        let mut config = DeserializerConfig::new(&self.writer.schema);
        (config.max_seq_size, config.allowed_depth) = (MAX_ITEMS, MAX_DEPTH);
        Ok(DeserializerState::with_config(SliceRead::new(self.body), config))
    }

    /// Fails if any bytes follow the value that was read.
    fn finish(&self, state: State) -> Result<(), Invalid> {
        match state.into_reader().fill_buf().map_or(0, <[u8]>::len) {
            0 => Ok(()),
            bytes => Err(self.malformed(format_args!("{bytes} bytes follow its end"))),
        }
    }

    #[cold]
    fn malformed(&self, cause: impl Display) -> Invalid {
        Invalid::new(format!(
            "the Avro record is cut short, past a limit, or not written with {}: {cause}",
            self.writer.key
        ))
    }

    /// Reads a bad metric again, slowly, to distinguish a broken record from an invalid field.
    #[cold]
    fn explain(&self, first_error: impl Display) -> Invalid {
        let mut state =
            match self.value(Location::Plain, EVENT_BYTES).and_then(|_| self.start(EVENT_BYTES)) {
                Ok(state) => state,
                Err(cause) => return cause,
            };
        let cause = Invalid::new(first_error.to_string());
        match serde_path_to_error::deserialize::<_, Metric>(AnyCase(state.deserializer())) {
            Err(error) if error.path().iter().len() > 0 => cause.at(&error.path().to_string()),
            _ => cause,
        }
    }
}

/// Returns the key `name` in the letter case in which `object` has it.
fn key_in(object: &Value, name: &str) -> String {
    let mut keys = object.as_object().into_iter().flat_map(|fields| fields.keys());
    keys.find(|key| key.eq_ignore_ascii_case(name)).map_or(name, String::as_str).to_owned()
}
