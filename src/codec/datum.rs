//! Reading one Avro value with its writer's schema.
//!
//! Fields are matched by name, by the same forgiving types that read JSON. apache-avro is not used
//! here, because it takes some truncated records for whole ones.

use std::fmt::Display;
use std::io::BufRead;
use std::sync::Arc;

use serde::de::DeserializeSeed;
use serde::{Deserialize, Serialize};
use serde_avro_fast::de::read::SliceRead;
use serde_avro_fast::de::{DeserializerConfig, DeserializerState};
use serde_json::Value;
use serde_json::value::RawValue;

use super::json::{AsJson, Budget, Part};
use super::nesting::DEPTH;
use super::writer::Writer;
use crate::events::limits::{EVENT_BYTES, LETTER_RECORD_BYTES, at_most};
use crate::events::{Invalid, Metric};

/// Items in one array or map.
const ITEMS: usize = 10_000;

type State<'s, 'a> = DeserializerState<'s, SliceRead<'a>>;

#[derive(Debug)]
pub struct Datum<'a> {
    writer: Arc<Writer>,
    body: &'a [u8],
}

impl<'a> Datum<'a> {
    pub(super) fn new(writer: Arc<Writer>, body: &'a [u8]) -> Self {
        Self { writer, body }
    }

    /// The value as a valid business metric.
    pub fn metric(&self) -> Result<Metric<'a>, Invalid> {
        if self.writer.has_free_values {
            // Skipping a field has no budget, and only here can it cost more than its bytes.
            self.value(Part::Plain, EVENT_BYTES)?;
        }
        let mut state = self.start(EVENT_BYTES)?;
        let mut metric = Metric::deserialize(state.deserializer()).map_err(|e| self.explain(e))?;
        self.finish(state)?;
        if self.writer.ticks_per_ms > 1 {
            metric.timestamp = metric.timestamp.map(|at| at / self.writer.ticks_per_ms);
        }
        metric.validate()?;
        Ok(metric)
    }

    /// The value as the text of a JSON object, without its null fields. It is not validated.
    pub fn json(&self) -> Result<String, Invalid> {
        let mut value = self.value(Part::Plain, EVENT_BYTES)?;
        if let Some(at) = value["timestamp"].as_i64() {
            value["timestamp"] = (at / self.writer.ticks_per_ms).into();
        }
        Ok(value.to_string())
    }

    /// Like [`json`](Self::json), for a dead letter: its bytes become base64, and a payload that is
    /// text is the JSON itself, to the last digit.
    pub fn letter(&self) -> Result<String, Invalid> {
        #[derive(Serialize)]
        struct Spliced<'a> {
            #[serde(flatten)]
            rest: Value,
            payload: &'a RawValue,
        }
        let mut rest = self.value(Part::Letter, LETTER_RECORD_BYTES)?;
        let Some(text) = rest["payload"].as_str().map(str::to_owned) else {
            return Ok(rest.to_string());
        };
        rest.as_object_mut().map(|fields| fields.remove("payload"));
        serde_json::from_str(&text)
            .and_then(|payload| serde_json::to_string(&Spliced { rest, payload }))
            .map_err(|error| Invalid::new(format!("payload: the text is not JSON: {error}")))
    }

    fn value(&self, part: Part, bytes: usize) -> Result<Value, Invalid> {
        let mut state = self.start(bytes)?;
        let value = AsJson { budget: &Budget::new(bytes), part }.deserialize(state.deserializer());
        let value = value.map_err(|error| self.malformed(error))?;
        self.finish(state)?;
        if value.is_null() {
            return Err(Invalid::new("the Avro record is null"));
        }
        Ok(value)
    }

    fn start(&self, bytes: usize) -> Result<State<'_, 'a>, Invalid> {
        at_most("bytes in one event", self.body.len(), bytes)?;
        let mut config = DeserializerConfig::new(&self.writer.schema);
        (config.max_seq_size, config.allowed_depth) = (ITEMS, DEPTH);
        Ok(DeserializerState::with_config(SliceRead::new(self.body), config))
    }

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

    /// Reads a bad metric again, slowly, to tell a broken record from a field at fault.
    #[cold]
    fn explain(&self, first: impl Display) -> Invalid {
        let mut state =
            match self.value(Part::Plain, EVENT_BYTES).and_then(|_| self.start(EVENT_BYTES)) {
                Ok(state) => state,
                Err(cause) => return cause,
            };
        let cause = Invalid::new(first.to_string());
        match serde_path_to_error::deserialize::<_, Metric>(state.deserializer()) {
            Err(error) if error.path().iter().len() > 0 => cause.at(&error.path().to_string()),
            _ => cause,
        }
    }
}
