//! Reads the body of a health URL: its status, and its *components*, the systems that the
//! application has checked.
//!
//! Spring Boot, MicroProfile, ASP.NET, NestJS and the IETF's `health+json` draft all write a
//! `status` and a collection of components that have one too. They differ in their words and in the
//! name of that collection, so one reader serves them all. Letter case never matters.

use std::collections::{BTreeMap, VecDeque};

use serde_json::Value;

use crate::events::DependencyStatus::{self, Down, Overloaded, Unknown, Up};
use crate::events::{DependencyName, ellipsize, limits};

/// The status words, in lower case and without `_`, `-` and spaces.
const WORDS: [(DependencyStatus, &str); 4] = [
    (
        Up,
        "up ok okay pass passed passing healthy green alive live ready serving running available \
         online operational success good fine pong imok hello true yes",
    ),
    (Overloaded, "degraded warn warning yellow slow overloaded"),
    (
        Down,
        "down outofservice unhealthy fail failed failing failure error critical fatal red dead \
         shuttingdown stopped notserving notready notok unavailable offline false",
    ),
    (Unknown, "unknown"),
];
/// Longer plain text is a message, and not a status word.
const MAX_WORD_BYTES: usize = 40;

/// The keys under which a page has its components. The first that is present counts.
const COLLECTIONS: [&str; 5] = [
    // Spring Boot from 2.2.
    "components",
    // ASP.NET's UI client.
    "entries",
    // The response writer in ASP.NET's manual.
    "results",
    // MicroProfile, and the IETF draft.
    "checks",
    // NestJS, and Spring Boot 2.0 and 2.1.
    "details",
];
/// These components describe the application itself, and not a dependency.
const IGNORED_COMPONENTS: [&str; 4] = ["ping", "livenessState", "readinessState", "refreshScope"];

#[derive(Debug, Default)]
pub struct HealthPage {
    /// The page's word for its own status. An empty body, HTML and a sentence have none.
    pub word: Option<String>,
    /// The components, by paths such as `db/primary`.
    pub components: BTreeMap<DependencyName, DependencyStatus>,
}

impl HealthPage {
    pub fn read(body: &[u8]) -> Self {
        let body = String::from_utf8_lossy(body);
        let text = body.trim_start_matches('\u{feff}').trim();
        match serde_json::from_str(text) {
            Ok(Value::String(text)) => Self::of_text(&text),
            Ok(page @ Value::Object(_)) => {
                // Only ASP.NET's `entries` show that a number is a status, and no HTTP code.
                let has_numbers = field(&page, "entries").is_some();
                let word = word_of(&page, has_numbers);
                let word = word.map(|word| ellipsize(word.to_owned(), MAX_WORD_BYTES));
                Self { word, components: components(&page, has_numbers) }
            }
            _ => Self::of_text(text),
        }
    }

    fn of_text(text: &str) -> Self {
        let text = text.trim_end_matches(['.', '!']);
        let is_one_word = text.starts_with(char::is_alphabetic)
            && text.chars().all(|it| it.is_alphabetic() || matches!(it, '_' | '-'));
        let is_word = text.len() <= MAX_WORD_BYTES && (is_one_word || meaning(text).is_some());
        Self { word: is_word.then(|| text.to_owned()), ..Self::default() }
    }
}

/// Returns the status that a word stands for, or `None` if Weir does not know the word.
pub fn meaning(word: &str) -> Option<DependencyStatus> {
    let word = word.trim().replace(['_', '-', ' '], "").to_ascii_lowercase();
    let row = WORDS.iter().find(|(_, words)| words.split(' ').any(|known| known == word));
    row.map(|(status, _)| *status)
}

fn field<'a>(node: &'a Value, name: &str) -> Option<&'a Value> {
    let found = node.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
    found.map(|(_, value)| value)
}

/// Returns the status word of a page or a component. With `has_numbers`, it may be the number of
/// ASP.NET's enum, which is how .NET serializes a report by default.
fn word_of(node: &Value, has_numbers: bool) -> Option<&str> {
    match field(node, "status")? {
        Value::String(word) => Some(word.as_str()),
        Value::Bool(is_up) => Some(if *is_up { "true" } else { "false" }),
        Value::Number(number) if has_numbers => {
            ["Unhealthy", "Degraded", "Healthy"].get(number.as_u64()? as usize).copied()
        }
        _ => None,
    }
}

/// Flattens the nested components. The walk is breadth first, so that the limit on their number
/// drops the deepest ones. A page nests under one key only: where that is `components`, the
/// `details` of a component are free-form data.
fn components(page: &Value, has_numbers: bool) -> BTreeMap<DependencyName, DependencyStatus> {
    let mut found = BTreeMap::new();
    let Some(key) = COLLECTIONS.into_iter().find(|key| field(page, key).is_some()) else {
        return found;
    };
    let mut parents = VecDeque::from([(String::new(), page)]);
    while let Some((prefix, parent)) = parents.pop_front() {
        for (name, node) in field(parent, key).map(members).unwrap_or_default() {
            if !IGNORED_COMPONENTS.iter().any(|ignored| ignored.eq_ignore_ascii_case(name))
                && let Some(word) = word_of(node, has_numbers)
                && let Ok(path) = format!("{prefix}{name}").parse::<DependencyName>()
                && (found.len() < limits::DEPENDENCIES || found.contains_key(&path))
            {
                parents.push_back((format!("{path}/"), node));
                // Of several checks with one name the worst counts, and `up` only if all are up.
                let (status, worst) = (meaning(word).unwrap_or_default(), found.entry(path));
                let worst = worst.or_insert(status);
                if *worst == Up || (status != Up && status > *worst) {
                    *worst = status;
                }
            }
        }
    }
    found
}

/// Returns the checks in a collection, each with the name of its component.
fn members(collection: &Value) -> Vec<(&str, &Value)> {
    let mut members = Vec::new();
    // MicroProfile has a list, in which each check has a `name`.
    for check in collection.as_array().into_iter().flatten() {
        members.extend(field(check, "name").and_then(Value::as_str).map(|name| (name, check)));
    }
    for (key, value) in collection.as_object().into_iter().flatten() {
        match value {
            // The IETF draft has a check for each node, under `component:measurement`.
            Value::Array(checks) => {
                let name = key.split_once(':').map_or(key.as_str(), |(component, _)| component);
                members.extend(checks.iter().map(|check| (name, check)));
            }
            check => members.push((key.as_str(), check)),
        }
    }
    members
}
