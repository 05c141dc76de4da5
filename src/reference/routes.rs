//! Generates the manual's list of HTTP routes, from the OpenAPI spec that the API serves.

use std::collections::BTreeMap;

use serde_json::Value;

use super::markdown::{definition, sentences};
use super::schemas::Schemas;

pub fn render() -> Vec<String> {
    let spec = serde_json::to_value(crate::http::openapi()).unwrap();
    let schemas = Schemas(spec["components"]["schemas"].clone());
    let mut by_tag: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (path, methods) in spec["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            let parameters = Vec::from_iter(parameters.map(|one| describe(&schemas, one)));
            by_tag.entry(text(&operation["tags"][0])).or_default().extend([
                format!("### `{} {path}`", method.to_uppercase()),
                sentences(text(&operation["summary"])),
                sentences(text(&operation["description"])),
                parameters.join("\n"),
            ]);
        }
    }

    let mut paragraphs = Vec::new();
    for (tag, routes) in by_tag {
        let (initial, rest) = tag.split_at(1);
        paragraphs.push(format!("## {}{rest}", initial.to_uppercase()));
        paragraphs.extend(routes);
    }
    paragraphs
}

fn describe(schemas: &Schemas, parameter: &Value) -> String {
    let mut facts = vec![schemas.type_name(&parameter["schema"])];
    if parameter["in"] == "path" {
        facts.push("in the path".into());
    } else if parameter["required"] == true {
        facts.push("required".into());
    }
    definition(text(&parameter["name"]), &facts, text(&parameter["description"]))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
