//! Labels: the keys and values, such as `team = payments`, by which the config selects services.

use std::collections::BTreeMap;

use serde::de::{Deserializer, Error};
use serde_json::Value;

use super::invalid::Invalid;
use super::{lenient, limits};

/// The labels of a service, by key. Keys and values are compared exactly.
pub type Labels = BTreeMap<String, String>;

/// Reads labels. Numbers and booleans become text, surrounding space is removed, and a label whose
/// value is `null` or blank is dropped.
pub(crate) fn read_labels<'de, D: Deserializer<'de>>(from: D) -> Result<Labels, D::Error> {
    let mut labels = Labels::new();
    for (key, value) in lenient::map::<_, String, Value>(from)? {
        let text = match value {
            Value::String(text) => text.trim().to_owned(),
            Value::Number(_) | Value::Bool(_) => value.to_string(),
            _ => {
                return Err(D::Error::custom(format!(
                    "the label {key:?} is not text; put a key that has a dot in quotes"
                )));
            }
        };
        if !text.is_empty() {
            labels.insert(key.trim().to_owned(), text);
        }
    }
    Ok(labels)
}

/// Rejects too many labels, an empty key, and a key or a value that is too long or has a control
/// character.
pub(crate) fn check_labels(labels: &Labels) -> Result<(), Invalid> {
    limits::at_most("labels", labels.len(), limits::LABELS)?;
    let check = |text: &str| {
        limits::at_most("bytes", text.len(), limits::NAME_BYTES)?;
        if text.is_empty() || text.contains(char::is_control) {
            return Err(Invalid::new(format!("{text:?} is empty or has a control character")));
        }
        Ok(())
    };
    let mut texts = labels.iter().flat_map(|(key, value)| [key, value]);
    texts.try_for_each(|text| check(text).map_err(|error| error.at("labels")))
}
