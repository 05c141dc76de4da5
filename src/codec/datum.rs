//! Reading one Avro value with its writer's schema.
//!
//! Fields are matched by name, by the same forgiving types that read JSON. apache-avro is not used
//! here, because it takes some truncated records for whole ones.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::io::BufRead;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_avro_fast::de::read::SliceRead;
use serde_avro_fast::de::{DeserializerConfig, DeserializerState};
use serde_json::{Map, Value};

use super::nesting::DEPTH;
use super::writer::Writer;
use crate::events::limits::{EVENT_BYTES, at_most};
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
            self.value()?;
        }
        let mut state = self.start()?;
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
        let mut value = self.value()?;
        if let Some(at) = value["timestamp"].as_i64() {
            value["timestamp"] = (at / self.writer.ticks_per_ms).into();
        }
        Ok(value.to_string())
    }

    fn value(&self) -> Result<Value, Invalid> {
        let mut state = self.start()?;
        let value = AsJson { budget: &Cell::new(EVENT_BYTES) }.deserialize(state.deserializer());
        let value = value.map_err(|error| self.malformed(error))?;
        self.finish(state)?;
        if value.is_null() {
            return Err(Invalid::new("the Avro record is null"));
        }
        Ok(value)
    }

    fn start(&self) -> Result<State<'_, 'a>, Invalid> {
        at_most("bytes in one event", self.body.len(), EVENT_BYTES)?;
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
        let mut state = match self.value().and_then(|_| self.start()) {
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

/// Builds JSON for as long as the budget lasts: one for each value, and one for each byte of text.
#[derive(Clone, Copy)]
struct AsJson<'b> {
    budget: &'b Cell<usize>,
}

impl AsJson<'_> {
    fn spend<E: Error>(self, cost: usize) -> Result<(), E> {
        let left = self.budget.get().checked_sub(cost).ok_or_else(|| {
            E::custom(format!("too many bytes in one event as JSON: the limit is {EVENT_BYTES}"))
        })?;
        self.budget.set(left);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for AsJson<'_> {
    type Value = Value;
    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        self.spend(1)?;
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for AsJson<'_> {
    type Value = Value;
    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an Avro value")
    }
    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }
    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }
    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }
    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }
    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }
    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        self.spend(text.len()).map(|()| text.into())
    }
    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Value, E> {
        self.visit_str(&String::from_utf8_lossy(bytes))
    }
    fn visit_seq<A: SeqAccess<'de>>(self, mut from: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| from.next_element_seed(self).transpose()).collect()
    }
    fn visit_map<A: MapAccess<'de>>(self, mut from: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(name) = from.next_key::<String>()? {
            self.spend(name.len())?;
            match from.next_value_seed(self)? {
                Value::Null => {}
                value => _ = fields.insert(name, value),
            }
        }
        Ok(fields.into())
    }
}
