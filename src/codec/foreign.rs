//! Decodes the Avro keys and values of a service's own topics, which may have any schema, so that
//! an operator can read them. It also encodes a value that an operator has edited.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::BufRead;
use std::sync::Arc;
use std::time::Instant;

use serde::de::DeserializeSeed;
use serde_avro_fast::Schema;
use serde_avro_fast::de::read::SliceRead;
use serde_avro_fast::de::{DeserializerConfig, DeserializerState};

use serde_avro_fast::ser::SerializerConfig;
use serde_json::Value;

use super::client::{Failure, SchemaId};
use super::json::{AsJson, Budget, Location};
use super::resolver::Resolver;
use super::writer_schema::parse_graph;

/// The most bytes of JSON that one key or value may expand to.
const MAX_JSON_BYTES: usize = 1 << 20;

/// Decodes the records of one request. It asks the registry once for each schema.
pub struct ForeignDecoder {
    resolver: Arc<Resolver>,
    /// The registry is not waited for beyond this time.
    deadline: Instant,
    schemas: HashMap<(SchemaId, String), Result<Schema, String>>,
}

impl ForeignDecoder {
    pub(super) fn new(resolver: Arc<Resolver>, deadline: Instant) -> Self {
        Self { resolver, deadline, schemas: HashMap::new() }
    }

    /// Returns `bytes` as JSON, or why they cannot be decoded. It is `None` if they name no schema,
    /// neither in their first five bytes nor in `header`. `subject` is such as `orders-value`.
    pub async fn json(
        &mut self,
        subject: String,
        header: Option<&[u8]>,
        bytes: &[u8],
    ) -> Option<Result<String, String>> {
        let (id, schema, body) = self.schema(subject, header, bytes).await?;
        let json = schema.and_then(|schema| decode(schema, body));
        Some(json.map_err(|cause| format!("{id}: {cause}")))
    }

    /// Encodes `json` with the schema and the framing of `old`. The other arguments, and `None`,
    /// are as in [`json`](Self::json).
    pub async fn encode_like(
        &mut self,
        subject: String,
        header: Option<&[u8]>,
        old: &[u8],
        json: &[u8],
    ) -> Option<Result<Vec<u8>, String>> {
        let (id, schema, body) = self.schema(subject, header, old).await?;
        let new = schema.and_then(|schema| encode_like(schema, body, json));
        let framed = new.map(|new| [&old[..old.len() - body.len()], &new[..]].concat());
        Some(framed.map_err(|cause| format!("{id}: {cause}")))
    }

    /// Returns the schema that `bytes` name, and their Avro body.
    async fn schema<'a>(
        &mut self,
        subject: String,
        header: Option<&'a [u8]>,
        bytes: &'a [u8],
    ) -> Option<(SchemaId, Result<&Schema, String>, &'a [u8])> {
        let (prefix, body) = header.map(|it| (it, bytes)).or(bytes.split_at_checked(5))?;
        let id = match prefix {
            // Registries count their ids from 1, so zeros are rather the start of a number.
            &[0, a, b, c, d] if i32::from_be_bytes([a, b, c, d]) > 0 => {
                SchemaId::Id(u32::from_be_bytes([a, b, c, d]))
            }
            [1, guid @ ..] => SchemaId::Guid(guid.try_into().ok()?),
            _ => return None,
        };
        let schema = match self.schemas.entry((id, subject)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let fetched = fetch(&self.resolver, id, &new.key().1);
                let fetched = tokio::time::timeout_at(self.deadline.into(), fetched).await;
                new.insert(
                    fetched.unwrap_or_else(|_| Err("the registry did not answer in time".into())),
                )
            }
        };
        Some((id, schema.as_ref().map_err(String::clone), body))
    }
}

async fn fetch(resolver: &Resolver, id: SchemaId, subject: &str) -> Result<Schema, String> {
    let client = resolver.client().map_err(|error| error.to_string())?;
    let texts = client.texts(id, subject).await.map_err(|failure| match failure {
        Failure::Rejected(cause) => cause.to_string(),
        Failure::Unavailable(cause) => format!("the registry cannot be used: {cause}"),
    })?;
    parse(&texts)
}

fn parse(texts: &[String]) -> Result<Schema, String> {
    parse_graph(texts).map_err(|cause| cause.to_string())?.freeze().map_err(|it| it.to_string())
}

/// Encodes `json` in place of the body `old`. JSON does not tell bytes from text, or one branch of
/// a union from a similar one, so this fails where a field could change unnoticed.
fn encode_like(schema: &Schema, old: &[u8], json: &[u8]) -> Result<Vec<u8>, String> {
    let read = |json: &[u8]| serde_json::from_slice::<Value>(json).map_err(|it| it.to_string());
    let encode = |json: &[u8]| {
        serde_avro_fast::to_datum_vec(&read(json)?, &mut SerializerConfig::new(schema))
            .map_err(|error| format!("the JSON does not fit it: {error}"))
    };
    // The entries of a map may come out in another order.
    let sorted = |mut bytes: Vec<u8>| {
        bytes.sort_unstable();
        bytes
    };
    let new = encode(json)?;
    let is_exact = match decode(schema, old) {
        Ok(old_json) => encode(old_json.as_bytes()).map(sorted) == Ok(sorted(old.to_vec())),
        Err(_) => read(decode(schema, &new)?.as_bytes())? == read(json)?,
    };
    is_exact.then_some(new).ok_or_else(|| "JSON cannot carry this value exactly".into())
}

fn decode(schema: &Schema, body: &[u8]) -> Result<String, String> {
    let mut state =
        DeserializerState::with_config(SliceRead::new(body), DeserializerConfig::new(schema));
    // `Opaque` turns bytes into base64, and keeps nulls.
    let value = AsJson { budget: &Budget::new(MAX_JSON_BYTES), location: Location::Opaque }
        .deserialize(state.deserializer())
        .map_err(|error| format!("the bytes do not fit it: {error}"))?;
    match state.into_reader().fill_buf().map_or(0, <[u8]>::len) {
        0 => Ok(value.to_string()),
        bytes => Err(format!("{bytes} bytes follow the end of the value")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edited_json_is_encoded_unless_it_does_not_fit_or_would_change_another_field() {
        let schema = |kind: &str| {
            let fields = format!(r#"{{"name":"a","type":{kind}}},{{"name":"n","type":"int"}}"#);
            parse(&[format!(r#"{{"type":"record","name":"R","fields":[{fields}]}}"#)]).unwrap()
        };
        let (text, old) = (schema(r#"["null","string"]"#), b"\x02\x02x\x02");
        assert_eq!(encode_like(&text, old, br#"{"n":2,"a":"x"}"#).unwrap(), b"\x02\x02x\x04");
        assert_eq!(encode_like(&text, b"\xff", br#"{"n":2,"a":null}"#).unwrap(), b"\x00\x04");
        for wrong in [r#"{"n":"2","a":null}"#, r#"{"n":2,"a":null,"typo":1}"#, r#"{"a":null}"#] {
            assert!(encode_like(&text, old, wrong.as_bytes()).is_err(), "{wrong}");
        }
        let bytes = schema(r#""bytes""#);
        assert!(encode_like(&bytes, b"\x02\xff\x02", br#"{"a":"/w==","n":2}"#).is_err());
    }

    #[test]
    fn any_schema_is_decoded_and_bytes_that_do_not_fit_are_refused() {
        let json = |schema: &str, body: &[u8]| decode(&parse(&[schema.into()]).unwrap(), body);
        let list = r#"{"type":"record","name":"Node","fields":[
            {"name":"data","type":"bytes"},{"name":"next","type":["null","Node"]}]}"#;
        let price = r#"{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}"#;
        assert_eq!(json(r#""string""#, b"\x04hi").unwrap(), r#""hi""#);
        assert_eq!(json(price, b"\x04\x04\xd2").unwrap(), r#""12.34""#);
        assert_eq!(
            json(list, b"\x02\xff\x02\x00\x00").unwrap(),
            r#"{"data":"/w==","next":{"data":"","next":null}}"#
        );
        assert!(json(list, b"\x02\xff").unwrap_err().contains("do not fit"));
        assert!(json(r#""int""#, b"\x02\x02").unwrap_err().contains("follow the end"));
        // This array claims 2^27 items, which take no bytes.
        assert!(json(r#"{"type":"array","items":"null"}"#, b"\x80\x80\x80\x80\x01\x00").is_err());
    }
}
