//! Reads the JSON schemas that utoipa derives for the API and for the config file.

use serde_json::Value;
use utoipa::ToSchema;

use super::markdown::code_list;
use crate::domain::delivery::Secret;
use crate::domain::selector::Patterns;
use crate::events::Span;

/// The named schemas that a `$ref` can point to, as a JSON object.
pub struct Schemas(pub Value);

/// Returns the schema inside an optional value, which utoipa writes as a choice with null.
fn without_null(schema: &Value) -> &Value {
    let mut choices = schema["oneOf"].as_array().into_iter().flatten();
    choices.find(|choice| choice["type"] != "null").unwrap_or(schema)
}

/// Returns the name of the schema that this one refers to.
pub fn referenced_name(schema: &Value) -> Option<&str> {
    without_null(schema)["$ref"].as_str()?.rsplit('/').next()
}

/// Returns the doc comment of a field, or empty text if it has none.
pub fn description(schema: &Value) -> &str {
    [schema, without_null(schema)]
        .into_iter()
        .find_map(|layer| layer["description"].as_str())
        .unwrap_or_default()
}

impl Schemas {
    /// Returns the schema itself, or the one that it refers to.
    pub fn resolve<'a>(&'a self, schema: &'a Value) -> &'a Value {
        referenced_name(schema).map_or(without_null(schema), |name| &self.0[name])
    }

    /// Names a type for a reader, such as "duration" or "list of text".
    pub fn type_name(&self, schema: &Value) -> String {
        match referenced_name(schema) {
            Some(name) if name == Span::name() => return "duration".into(),
            Some(name) if name == Secret::name() => return "secret".into(),
            Some(name) if name == Patterns::name() => return "patterns".into(),
            _ => {}
        }
        let schema = self.resolve(schema);
        if let Some(words) = schema["enum"].as_array() {
            return format!("one of {}", code_list(words.iter().filter_map(Value::as_str)));
        }
        // The type of an optional value is a list, such as `["string", "null"]`.
        let kind = schema["type"].as_str().or(schema["type"][0].as_str());
        let values = &schema["additionalProperties"];
        match kind {
            Some("array") => format!("list of {}", self.type_name(&schema["items"])),
            Some("object") if values.is_object() => format!("table of {}", self.type_name(values)),
            Some("object") => "table".into(),
            Some("string") | None => "text".into(),
            Some(other) => other.into(),
        }
    }
}
