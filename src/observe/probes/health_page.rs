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

/// The keys that stand in for `status`: two of MicroProfile 1, and Dropwizard's. Other pages use
/// them for other things, so they count only with a word that Weir knows.
const OTHER_STATUS_KEYS: [&str; 3] = ["outcome", "state", "healthy"];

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
const IGNORED_COMPONENTS: [&str; 5] =
    ["ping", "livenessState", "readinessState", "refreshScope", "deadlocks"];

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
                let word = word_of(&page, has_numbers).or_else(|| {
                    let checks = bare_checks(&page);
                    let fails = checks.iter().any(|(_, check)| healthy_flag(check) == Some(false));
                    fails.then(|| "unhealthy".to_owned())
                });
                let word = word.map(|word| ellipsize(word, MAX_WORD_BYTES));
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

/// Returns the status word of a page or a component. Any `status` gives one, so that a status that
/// Weir cannot read is not taken for none.
fn word_of(node: &Value, has_numbers: bool) -> Option<String> {
    let word = |key: &str| field(node, key).map(|status| as_word(status, has_numbers));
    word("status").or_else(|| {
        OTHER_STATUS_KEYS.into_iter().filter_map(word).find(|word| meaning(word).is_some())
    })
}

/// With `has_numbers`, a status may be the number of ASP.NET's enum, which is how .NET serializes a
/// report by default.
fn as_word(status: &Value, has_numbers: bool) -> String {
    match (status, status.as_u64()) {
        (Value::String(word), _) => word.clone(),
        (_, Some(number @ 0..=2)) if has_numbers => {
            ["Unhealthy", "Degraded", "Healthy"][number as usize].to_owned()
        }
        // The page repeats its HTTP code.
        (_, Some(200..=299)) => "ok".to_owned(),
        // Spring's `Status`, serialized as an object, has its word in `code`.
        (Value::Object(_), _) => match field(status, "code") {
            Some(code) => as_word(code, has_numbers),
            None => word_of(status, has_numbers).unwrap_or_else(|| "{…}".to_owned()),
        },
        (Value::Array(_), _) => "[…]".to_owned(),
        _ => status.to_string(),
    }
}

fn healthy_flag(check: &Value) -> Option<bool> {
    field(check, "healthy")?.as_bool()
}

/// Returns the checks of Dropwizard's page, which has no collection and no status of its own.
fn bare_checks(page: &Value) -> Vec<(&str, &Value)> {
    members(page).into_iter().filter(|(_, check)| healthy_flag(check).is_some()).collect()
}

/// Flattens the nested components. The walk is breadth first, so that the limit on their number
/// drops the deepest ones. A page nests under one key only: where that is `components`, the
/// `details` of a component are free-form data.
fn components(page: &Value, has_numbers: bool) -> BTreeMap<DependencyName, DependencyStatus> {
    let mut found = BTreeMap::new();
    let key = COLLECTIONS.into_iter().find(|key| field(page, key).is_some());
    let mut parents = VecDeque::from([(String::new(), page)]);
    while let Some((prefix, parent)) = parents.pop_front() {
        let checks = match key {
            Some(key) => field(parent, key).map(members).unwrap_or_default(),
            None => bare_checks(parent),
        };
        for (name, node) in checks {
            if !IGNORED_COMPONENTS.iter().any(|ignored| ignored.eq_ignore_ascii_case(name))
                && let Some(word) = word_of(node, has_numbers)
                && let Ok(path) = format!("{prefix}{name}").parse::<DependencyName>()
                && (found.len() < limits::DEPENDENCIES || found.contains_key(&path))
            {
                parents.push_back((format!("{path}/"), node));
                // Of several checks with one name the worst counts, and `up` only if all are up.
                let (status, worst) = (meaning(&word).unwrap_or_default(), found.entry(path));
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
