//! `[kafka]`: the properties that are passed to librdkafka.

use std::collections::BTreeMap;

use anyhow::Result;
use toml::{Spanned, Value};

use super::lines::Lines;
use crate::kafka::check_property;

/// Checks each property, and returns them all as librdkafka names them.
pub fn read(
    section: &BTreeMap<Spanned<String>, Value>,
    lines: Lines,
) -> Result<BTreeMap<String, String>> {
    let mut properties = BTreeMap::new();
    for (key, value) in section {
        add(key.get_ref(), value, &mut properties)
            .map_err(|error| lines.error_at(key.span().start, error))?;
    }
    Ok(properties)
}

/// Checks and adds one property. TOML reads `sasl.username = "x"` as a table within a table, so
/// this joins the keys again.
fn add(key: &str, value: &Value, properties: &mut BTreeMap<String, String>) -> Result<()> {
    let value = match value {
        Value::Table(table) => {
            return table
                .iter()
                .try_for_each(|(part, value)| add(&format!("{key}.{part}"), value, properties));
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    check_property(key, &value)?;
    properties.insert(key.to_owned(), value);
    Ok(())
}
