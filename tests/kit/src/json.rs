//! Matching JSON values against patterns, and building events from a template.

use serde_json::Value;

/// Returns whether `value` has everything that `pattern` has. An object may have more fields, an
/// array must have the same length, and `null` matches an absent field.
pub fn includes(value: &Value, pattern: &Value) -> bool {
    match (value, pattern) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(key, part)| includes(&value[key], part))
        }
        (Value::Array(values), Value::Array(parts)) => {
            values.len() == parts.len()
                && values.iter().zip(parts).all(|(value, part)| includes(value, part))
        }
        (Value::Number(value), Value::Number(part)) => value.as_f64() == part.as_f64(),
        _ => value == pattern,
    }
}

/// Returns `object` with each of `fields` added or replaced.
pub fn with_fields(mut object: Value, fields: Value) -> Value {
    let Value::Object(fields) = fields else { panic!("{fields} is not an object") };
    object.as_object_mut().unwrap().extend(fields);
    object
}
