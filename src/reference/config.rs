//! Lists the keys of the config file, from the types that it is parsed into.
//!
//! Names, types and doc comments come from the derived schemas. The defaults are those that the
//! parser fills into a file with nothing but required keys.

use serde_json::Value;
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

use super::markdown::{definition, sentences};
use super::schemas::{Schemas, description};
use crate::config::File;
use crate::domain::delivery::Secret;
use crate::domain::rules::Condition;

const REQUIRED_KEYS_ONLY: &str = include_str!("required_keys.toml");
/// The text that `required_keys.toml` gives to a key that needs some value. It is never a default.
const PLACEHOLDER: &str = "x";

pub fn render() -> Vec<String> {
    let mut named = Vec::new();
    File::schemas(&mut named);
    let mut schemas = Value::Null;
    for (name, schema) in named {
        let schema = serde_json::to_value(schema).unwrap();
        let is_unique = schemas.get(&name).is_none_or(|known| *known == schema);
        assert!(is_unique, "two types are named {name}; rename one");
        schemas[name] = schema;
    }

    let file: File = toml::from_str(REQUIRED_KEYS_ONLY).unwrap();
    let root = Table {
        path: String::new(),
        schema: &serde_json::to_value(File::schema()).unwrap(),
        defaults: &serde_json::to_value(file).unwrap(),
    };
    let mut paragraphs = vec!["### Top-level keys".to_owned()];
    root.render(&Schemas(schemas), &mut paragraphs);
    paragraphs
}

/// One table of the file, such as `[lag]` or `[[alarms.route]]`.
struct Table<'a> {
    /// The dotted name, which is empty for the top level.
    path: String,
    schema: &'a Value,
    defaults: &'a Value,
}

impl<'a> Table<'a> {
    /// Appends the table's own keys, the required ones first, and then the tables within it.
    fn render(&self, schemas: &'a Schemas, paragraphs: &mut Vec<String>) {
        assert!(self.defaults.is_object(), "add {} to required_keys.toml", self.path);
        let mut fields = Vec::from_iter(self.schema["properties"].as_object().unwrap());
        fields.sort_by_key(|(key, _)| (!self.requires(key), key.as_str()));

        let (mut keys, mut inner_tables) = (Vec::new(), Vec::new());
        for (key, field) in fields {
            assert!(!description(field).is_empty(), "{}.{key} has no doc comment", self.path);
            if let Some((header, table)) = self.inner_table(schemas, key, field) {
                inner_tables.extend([format!("### `{header}`"), sentences(description(field))]);
                table.render(schemas, &mut inner_tables);
            } else {
                keys.push(self.render_key(schemas, key, field));
            }
        }
        paragraphs.push(keys.join("\n"));
        paragraphs.append(&mut inner_tables);
    }

    fn requires(&self, key: &str) -> bool {
        self.schema["required"].as_array().is_some_and(|keys| keys.contains(&key.into()))
    }

    fn render_key(&self, schemas: &Schemas, key: &str, field: &Value) -> String {
        let mut facts = vec![schemas.type_name(field)];
        match &self.defaults[key] {
            _ if self.requires(key) => facts.push("required".into()),
            Value::Null | Value::Array(_) | Value::Object(_) => {}
            Value::String(text) if text == PLACEHOLDER => {}
            default => facts.push(format!("default `{default}`")),
        }
        definition(key, &facts, description(field))
    }

    /// Returns the TOML header and the contents of a field that is a table, a list of tables, or
    /// a map of named tables. Returns `None` for a plain value.
    fn inner_table(
        &self,
        schemas: &'a Schemas,
        key: &str,
        field: &'a Value,
    ) -> Option<(String, Self)> {
        let path = if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) };
        let (schema, defaults) = (schemas.resolve(field), &self.defaults[key]);
        // In required_keys.toml, each map of named tables has an entry called `NAME`.
        let forms = [
            (format!("[{path}]"), schema, defaults),
            (format!("[[{path}]]"), &schema["items"], &defaults[0]),
            (format!("[{path}.NAME]"), &schema["additionalProperties"], &defaults["NAME"]),
        ];
        forms.into_iter().find_map(|(header, schema, defaults)| {
            let table = Self { path: path.clone(), schema: schemas.resolve(schema), defaults };
            table.schema.get("properties").map(|_| (header, table))
        })
    }
}

// These two values have parsers of their own, so their schemas cannot be derived.

impl PartialSchema for Secret {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new().schema_type(Type::String).into()
    }
}

impl ToSchema for Secret {}

impl PartialSchema for Condition {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new().schema_type(Type::String).into()
    }
}

impl ToSchema for Condition {}
