//! A producer's Avro schema, prepared once for reading many records.

use std::fmt::Display;
use std::sync::Arc;

use serde_avro_fast::Schema;
use serde_avro_fast::schema::{RegularType, SchemaMut, SchemaNode};

use super::nesting;
use super::schema_key::SchemaKey;
use crate::events::Invalid;

#[derive(Clone, Debug)]
pub struct WriterSchema {
    /// The id or GUID by which records name this schema.
    pub key: SchemaKey,
    pub schema: Arc<Schema>,
    /// How many units of the event's `timestamp` field make a millisecond, such as 1,000 for
    /// `timestamp-micros`. It is noted here because Serde does not expose logical types.
    pub ticks_per_ms: i64,
    /// Whether a field or an array item can take zero bytes, so that a short record can contain
    /// very many values.
    pub has_zero_size_values: bool,
}

impl WriterSchema {
    /// Parses a schema. `texts` is the schema followed by those that it refers to.
    pub fn parse(key: SchemaKey, texts: &[String]) -> Result<Self, Invalid> {
        let graph = parse_graph(texts)?;
        let mut units = Vec::new();
        for root in alternatives(&graph, graph.root()) {
            let RegularType::Record(record) = &root.type_ else {
                return Err(Invalid::new("an event is an Avro record, and this schema is none"));
            };
            for field in
                record.fields.iter().filter(|field| field.name.eq_ignore_ascii_case("timestamp"))
            {
                units.extend(alternatives(&graph, &graph[field.type_]).map(ticks_per_ms));
            }
        }
        units.dedup();
        let has_zero_size_values = graph.nodes().iter().any(|node| match &node.type_ {
            RegularType::Array(array) => has_zero_size(&graph[array.items]),
            RegularType::Record(record) => {
                record.fields.iter().any(|f| has_zero_size(&graph[f.type_]))
            }
            _ => false,
        });
        Ok(Self {
            key,
            schema: Arc::new(graph.freeze().map_err(invalid_schema)?),
            ticks_per_ms: if let [unit] = units[..] { unit } else { 1 },
            has_zero_size_values,
        })
    }
}

/// Parses a schema of any type, which is followed in `texts` by those that it refers to.
pub fn parse_graph(texts: &[String]) -> Result<SchemaMut, Invalid> {
    let documents: Result<Vec<_>, _> = texts.iter().map(|t| serde_json::from_str(t)).collect();
    // This comes first, because a deeply nested schema could take hours to parse.
    nesting::check(&documents.map_err(invalid_schema)?)?;
    SchemaMut::from_schemata(&texts[0], &texts[1..]).map_err(invalid_schema)
}

fn invalid_schema(cause: impl Display) -> Invalid {
    Invalid::new(format!("not a valid Avro schema: {cause}"))
}

/// Returns the branches of a union, or else the type itself, leaving out `null`.
fn alternatives<'a>(
    graph: &'a SchemaMut,
    node: &'a SchemaNode,
) -> impl Iterator<Item = &'a SchemaNode> {
    let all = match &node.type_ {
        RegularType::Union(union) => union.variants.iter().map(|&key| &graph[key]).collect(),
        _ => vec![node],
    };
    all.into_iter().filter(|node| !matches!(node.type_, RegularType::Null))
}

fn ticks_per_ms(node: &SchemaNode) -> i64 {
    match node.logical_type.as_ref().map(|logical| logical.as_str()) {
        Some("timestamp-micros" | "local-timestamp-micros") => 1_000,
        Some("timestamp-nanos" | "local-timestamp-nanos") => 1_000_000,
        _ => 1,
    }
}

fn has_zero_size(node: &SchemaNode) -> bool {
    match &node.type_ {
        RegularType::Null => true,
        RegularType::Fixed(fixed) => fixed.size == 0,
        RegularType::Record(record) => record.fields.is_empty(),
        _ => false,
    }
}
