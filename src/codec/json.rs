//! Converts an Avro value to the JSON that its producer could have sent instead.

use std::cell::Cell;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// The most values in one event. A value may take a byte or less in Avro, and far more in memory.
const MAX_VALUES: usize = 128 * 1024;

/// Limits the size of the JSON that one event expands to.
pub struct Budget {
    limit: usize,
    /// The size so far, counting one for each value and one for each byte of text.
    bytes: Cell<usize>,
    values: Cell<usize>,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, bytes: Cell::new(0), values: Cell::new(0) }
    }

    fn spend<E: Error>(&self, bytes: usize, values: usize) -> Result<(), E> {
        self.bytes.update(|spent| spent + bytes);
        self.values.update(|spent| spent + values);
        let (what, limit) = match (self.bytes.get() > self.limit, self.values.get() > MAX_VALUES) {
            (true, _) => ("bytes", self.limit),
            (_, true) => ("values", MAX_VALUES),
            _ => return Ok(()),
        };
        Err(E::custom(format!("too many {what} in one event as JSON: the limit is {limit}")))
    }
}

/// Where in an event a value is. That decides how its bytes and nulls are converted.
#[derive(Clone, Copy, PartialEq)]
pub enum Location {
    /// Any place without a rule of its own. Bytes are text, and a null field is left out.
    Plain,
    /// The top level of a dead letter.
    Letter,
    /// A dead letter's failed HTTP request.
    Request,
    /// A dead letter's failed Kafka record.
    Record,
    /// The headers of that Kafka record.
    Headers,
    /// A body or a payload. Its bytes must be text, since none may be lost.
    Content,
    /// In the service's own data, bytes become base64 and nulls are kept.
    Opaque,
}

impl Location {
    /// Returns the location of this value's field `name`.
    fn field(self, name: &str) -> Self {
        match (self, name.to_ascii_lowercase().as_str()) {
            (Self::Letter, "request") => Self::Request,
            (Self::Letter, "record") => Self::Record,
            (Self::Record, "headers") => Self::Headers,
            (Self::Letter, "payload") | (Self::Request, "body") => Self::Content,
            (Self::Record, "key" | "value")
            | (Self::Headers, "value")
            | (Self::Request, "bodybase64" | "body_base64")
            | (Self::Content | Self::Opaque, _) => Self::Opaque,
            _ => Self::Plain,
        }
    }

    /// Returns the location of this array's items.
    fn item(self) -> Self {
        if self == Self::Content { Self::Opaque } else { self }
    }
}

/// Builds JSON for as long as the budget lasts.
#[derive(Clone, Copy)]
pub struct AsJson<'b> {
    pub budget: &'b Budget,
    pub location: Location,
}

impl<'de> DeserializeSeed<'de> for AsJson<'_> {
    type Value = Value;
    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        self.budget.spend(1, 1)?;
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
        self.budget.spend(text.len(), 0).map(|()| text.into())
    }
    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Value, E> {
        match self.location {
            Location::Opaque => self.visit_str(&BASE64_STANDARD.encode(bytes)),
            Location::Content => self.visit_str(str::from_utf8(bytes).map_err(|_| {
                E::custom(
                    "a body or payload must be UTF-8; other bytes go in bodyBase64 or a record",
                )
            })?),
            _ => self.visit_str(&String::from_utf8_lossy(bytes)),
        }
    }
    fn visit_seq<A: SeqAccess<'de>>(self, mut from: A) -> Result<Value, A::Error> {
        let item = Self { location: self.location.item(), ..self };
        std::iter::from_fn(|| from.next_element_seed(item).transpose()).collect()
    }
    fn visit_map<A: MapAccess<'de>>(self, mut from: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(name) = from.next_key::<String>()? {
            self.budget.spend(name.len(), 0)?;
            let value =
                from.next_value_seed(Self { location: self.location.field(&name), ..self })?;
            if !value.is_null() || matches!(self.location, Location::Content | Location::Opaque) {
                fields.insert(name, value);
            }
        }
        Ok(fields.into())
    }
}
