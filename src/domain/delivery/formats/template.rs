//! Renders a receiver's `template`, which is JSON with Jinja tags, and checks one when the config
//! file is loaded.

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value};

use super::message::{Message, Origin};
use super::sample::samples;
use crate::domain::spelling::nearest;
use crate::events::{Invalid, limits};

const MAX_TEMPLATE_BYTES: usize = 16 * 1024;
const MAX_BODY_BYTES: usize = 512 * 1024;
/// One rendering may take this many of the template engine's instructions.
const FUEL: u64 = 200_000;
/// The fields that only some alarms have, so that a sample lacks them.
const OPTIONAL_FIELDS: [&str; 2] = ["criteriaIndex", "destinationGroup"];

/// Returns the body for a message.
pub fn render(template: &str, message: &Message) -> Result<Vec<u8>, Invalid> {
    let body = engine().render_str(template, Serde(message.fields())).map_err(invalid)?;
    limits::at_most("bytes in the rendered template", body.len(), MAX_BODY_BYTES)?;
    serde_json::from_str::<serde::de::IgnoredAny>(&body).map_err(|error| {
        Invalid::new(format!(
            "the template does not give JSON ({error}); write text as \"{{{{ title }}}}\", and a \
             list or an object as {{{{ alerts | tojson }}}}"
        ))
    })?;
    Ok(body.into_bytes())
}

/// Checks that a template reads only fields that exist, and gives JSON for the start and the end of
/// one alert and of several.
pub fn check(template: &str) -> Result<(), Invalid> {
    limits::at_most("bytes in the template", template.len(), MAX_TEMPLATE_BYTES)?;
    let origin = Origin { console: "http://localhost", installation: "weir", now: 0 };
    let messages = Vec::from_iter([1, 3].into_iter().flat_map(|count| samples(origin, count)));
    let (engine, fields) = (engine(), messages[0].fields());
    let fields = fields.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
    let globals = engine.globals().map(|(name, _)| name);
    let known = Vec::from_iter(fields.chain(OPTIONAL_FIELDS).chain(globals));
    let read = engine.template_from_str(template).map_err(invalid)?.undeclared_variables(false);
    if let Some(name) = read.iter().filter(|name| !known.contains(&name.as_str())).min() {
        let hint = nearest(name, known.iter().copied())
            .map_or(String::new(), |(meant, _)| format!("; the nearest is {meant:?}"));
        return Err(Invalid::new(format!("the template reads {name:?}, which is no field{hint}")));
    }
    messages.iter().try_for_each(|message| render(template, message).map(drop))
}

fn engine<'a>() -> Environment<'a> {
    let mut engine = Environment::new();
    engine.set_fuel(Some(FUEL));
    // An alert about a group has no service. A field that is absent must not cost the message.
    engine.set_undefined_behavior(UndefinedBehavior::Chainable);
    engine.set_auto_escape_callback(|_| AutoEscape::Json);
    // The engine's own escaping adds quotes, so a value could not stand within a longer string.
    engine.set_formatter(|out, _, value| Ok(out.write_str(&escaped(value))?));
    engine
}

/// Returns a value as the inside of a JSON string. The filter `tojson` marks its result as safe.
fn escaped(value: &Value) -> String {
    let text = match value.as_str() {
        Some(text) if value.is_safe() => return text.to_owned(),
        Some(text) => text.to_owned(),
        None if value.is_none() || value.is_undefined() => String::new(),
        None => serde_json::to_string(value).unwrap_or_default(),
    };
    let quoted = serde_json::Value::String(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn invalid(error: minijinja::Error) -> Invalid {
    Invalid::new(format!("template: {error}"))
}
